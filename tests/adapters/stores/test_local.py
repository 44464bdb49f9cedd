import errno
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.factory import open_store
from sealrun.adapters.stores.local import LocalStore
from sealrun.contracts.failures import SealrunError


@pytest.fixture
def store(tmp_path):
    return LocalStore(tmp_path / "store")


def test_corrupt_object_is_reported_and_repaired_by_put(store):
    digest = store.put(b"good")
    os.chmod(store.get_path(digest), 0o600)
    Path(store.get_path(digest)).write_bytes(b"bad!")
    with pytest.raises(SealrunError, match=f"{digest} is corrupt"):
        store.get(digest)
    assert store.get(store.put(b"good")) == b"good"


def test_repeated_put_protects_old_object_from_gc(store):
    refreshed, old = store.put_many([b"again", b"old"])
    for digest in (refreshed, old):
        os.utime(store.get_path(digest), (1, 1))
    store.put(b"again")
    assert store.collect_garbage(set(), datetime.now(UTC) - timedelta(hours=1)) == (1, 3)
    assert store.get(refreshed) == b"again"


def test_put_fsyncs_before_and_after_rename(store, monkeypatch):
    store.put(b"first")
    calls = []
    for name in ("fsync", "rename"):
        original = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *args, name=name, original=original: calls.append(name) or original(*args)
        )
    store.put(b"second")
    assert calls[:3] == ["fsync", "rename", "fsync"]


def test_full_disk_is_reported_and_leaves_no_files(store, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(SealrunError, match="No space left"):
        patch.setattr(os, "write", raise_disk_full)
        store.put(b"data")
    assert not [path for path in store.root.rglob("*") if path.is_file()]


def test_default_store_is_private_and_in_state_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("SEALRUN_STORE", raising=False)
    store = open_store(StateDirectory(tmp_path))
    assert store.root == tmp_path / "store"
    assert os.stat(store.get_path(store.put(b"x"))).st_mode & 0o077 == 0


@pytest.mark.parametrize("setting", ["gs://bucket", "s3://", "s3:///prefix"])
def test_open_store_rejects_invalid_url(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("SEALRUN_STORE", setting)
    with pytest.raises(SealrunError, match="SEALRUN_STORE must be"):
        open_store(StateDirectory(tmp_path))


def test_store_factory_does_not_import_botocore():
    program = "import sys, sealrun.adapters.stores.factory; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_put_many_stores_multiple_batches_and_repairs_corrupt_objects(store):
    _, corrupt_path = (store.get_path(digest) for digest in store.put_many([b"3000", b"4000"]))
    os.chmod(corrupt_path, 0o600)
    Path(corrupt_path).write_bytes(b"bad!")
    contents = [b"%d" % (n % 4500) for n in range(5000)]
    digests = store.put_many(contents)

    assert [store.get(digest) for digest in digests] == contents
    assert not list(store.root.glob("v1/tmp/*"))


def test_rename_failure_in_one_batch_fails_put_many(store, monkeypatch):
    rename, errors = os.rename, [OSError(errno.EIO, os.strerror(errno.EIO))]

    def fail_once(*paths):
        if errors:
            raise errors.pop()
        rename(*paths)

    monkeypatch.setattr(os, "rename", fail_once)
    with pytest.raises(SealrunError, match="Input/output error"):
        store.put_many(b"%d" % n for n in range(2500))
    assert not list(store.root.glob("v1/tmp/*"))
