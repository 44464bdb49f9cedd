import errno
import os

import pytest

from sealrun.adapters.filesystem.atomic_write import open_atomic
from sealrun.adapters.filesystem.private_files import read_or_create_file, write_private_file


@pytest.mark.parametrize("write", [write_private_file, read_or_create_file])
def test_file_is_flushed_before_its_name_and_directory_after(write, tmp_path, monkeypatch):
    path, flushes = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda fd: flushes.append((os.fstat(fd).st_ino, path.exists())))
    write(path, b"content")
    assert flushes == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"content", 0o600)
    assert os.listdir(tmp_path) == ["file"]


def test_full_disk_keeps_old_content_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(fd):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        write_private_file(tmp_path / "file", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_write_once_keeps_file_of_concurrent_writer(tmp_path):
    with pytest.raises(FileExistsError), open_atomic(tmp_path / "file", write_once=True) as file:
        file.write(b"second")
        (tmp_path / "file").write_bytes(b"first")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"first"}


@pytest.mark.parametrize(("write_once", "error_type"), [(False, IsADirectoryError), (True, FileExistsError)])
def test_rename_error_names_full_target_path(tmp_path, write_once, error_type):
    path = tmp_path / "directory"
    path.mkdir()
    with pytest.raises(error_type) as raised, open_atomic(path, write_once=write_once):
        pass
    assert raised.value.filename == str(path)


def test_creation_error_names_full_target_path(tmp_path, monkeypatch):
    def open_on_full_disk(name, flags, **options):
        if flags & os.O_CREAT:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), name)
        return original_open(name, flags, **options)

    original_open = os.open
    monkeypatch.setattr(os, "open", open_on_full_disk)
    with pytest.raises(OSError, match="No space left") as raised:
        write_private_file(tmp_path / "file", b"new")
    assert raised.value.filename == str(tmp_path / "file")


def test_error_for_other_file_keeps_its_path(tmp_path):
    with pytest.raises(FileNotFoundError) as raised, open_atomic(tmp_path / "file"):
        (tmp_path / "missing").read_bytes()
    assert raised.value.filename == str(tmp_path / "missing")
