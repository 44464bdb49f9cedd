"""File reads, copies with reflink support, and directory searches by size and modification time."""

import fcntl
import mmap
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sealrun.adapters.filesystem.descriptors import write_all

MAX_BUFFERED_BYTES = 1 << 20
_FICLONE = 0x40049409


def try_lstat(path: bytes) -> os.stat_result | None:
    """Return the `lstat` result, or None if `path` is absent or inaccessible."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def read_file(path: bytes) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        return file.readall()


def copy_file(
    source: bytes, destination: bytes, stat_result: os.stat_result, content: bytes | None = None
) -> None:
    """Create `destination` from `content`, or else `source`, with the mode and times in `stat_result`."""
    if content is None and stat_result.st_size <= MAX_BUFFERED_BYTES:
        content = read_file(source)
    fd = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if content is not None:
            write_all(fd, content)
        elif not _clone_file(source, fd):
            shutil.copyfile(source, destination)
        os.fchmod(fd, stat_result.st_mode & 0o777)
        os.utime(fd, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    finally:
        os.close(fd)


def _clone_file(source: bytes, destination_fd: int) -> bool:
    """Return False unless the file system supports reflinks, as XFS and Btrfs do."""
    with open(source, "rb", buffering=0) as file, suppress(OSError):
        fcntl.ioctl(destination_fd, _FICLONE, file.fileno())
        return True
    return False


def contains_bytes(path: bytes, needle: bytes) -> bool:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size <= MAX_BUFFERED_BYTES:
            return needle in file.readall()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(needle) >= 0


def find_entry(
    root: bytes,
    predicate: Callable[[bytes, os.stat_result], bool],
    is_leaf: Callable[[bytes], bool] = lambda path: False,
) -> bytes | None:
    """Return the first path at or below `root` that matches `predicate`. `is_leaf` prunes the traversal."""
    pending = [root]
    while pending:
        if stat_result := try_lstat(path := pending.pop()):
            if predicate(path, stat_result):
                return path
            if stat.S_ISDIR(stat_result.st_mode) and not is_leaf(path):
                with suppress(OSError):
                    pending += [path + b"/" + name for name in os.listdir(path)]
    return None


def exceeds_size(
    root: bytes, max_entries: float, max_bytes: float, is_leaf: Callable[[bytes], bool] = lambda path: False
) -> bool:
    entry_count = byte_count = 0

    def add_entry(path: bytes, stat_result: os.stat_result) -> bool:
        nonlocal entry_count, byte_count
        entry_count, byte_count = entry_count + 1, byte_count + stat_result.st_size
        return entry_count > max_entries or byte_count > max_bytes

    return find_entry(root, add_entry, is_leaf) is not None


def is_modified_since(root: bytes, time_ns: int) -> bool:
    return find_entry(root, lambda path, stat_result: stat_result.st_mtime_ns >= time_ns) is not None


def compute_total_size(path: Path) -> int:
    """Return the bytes of the files at or below `path`. Skip what is missing or inaccessible."""
    total_bytes = 0

    def add_entry(entry_path: bytes, stat_result: os.stat_result) -> bool:
        nonlocal total_bytes
        total_bytes += 0 if stat.S_ISDIR(stat_result.st_mode) else stat_result.st_size
        return False

    find_entry(bytes(path), add_entry)
    return total_bytes
