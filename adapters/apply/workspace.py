"""Workspace file access that opens one path component at a time, and so never follows a symlink."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from sealrun.adapters.apply.attributes import Attributes, read_attributes
from sealrun.adapters.apply.steps import FileVersion
from sealrun.adapters.filesystem import syscalls
from sealrun.adapters.filesystem.descriptors import iter_descriptor_chunks
from sealrun.adapters.filesystem.fsync import sync_file_system
from sealrun.adapters.filesystem.hashes import digest_chunks
from sealrun.adapters.filesystem.locks import unlock_and_close, wait_for_lock
from sealrun.adapters.filesystem.paths import ROOT_PATH, join_path
from sealrun.contracts.change import SYMLINK_MODE
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError

LOCK_TIMEOUT_SECONDS = 120
_MAX_OPEN_DIRECTORIES = 8
_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class FileState(NamedTuple):
    """A directory or special file has a `stat_result` but no `version`. A missing path has neither."""

    version: FileVersion | None = None
    stat_result: os.stat_result | None = None
    attributes: Attributes | None = None


class Workspace:
    def __init__(self, root: str) -> None:
        try:
            self.fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise SealrunError("STALE", f"cannot open the directory {root}: {error.strerror}") from None
        self.root = root
        self._is_locked = False
        self._directory_fds: dict[bytes, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear_directory_cache()
        if self._is_locked:
            unlock_and_close(self.fd)
        else:
            os.close(self.fd)

    def lock(self) -> None:
        """Take an exclusive flock on the root directory. It needs no lock file and is released on exit."""
        self._is_locked = wait_for_lock(self.fd, LOCK_TIMEOUT_SECONDS)
        if not self._is_locked:
            message = f"another process is still writing to {self.root}; try again when it is done"
            raise SealrunError("TRANSIENT", message)

    def get_directory_fd(self, path: bytes) -> int:
        """Return a cached descriptor. Do not close it: it is evicted after _MAX_OPEN_DIRECTORIES others."""
        if path == ROOT_PATH:
            return self.fd
        fd = self._directory_fds.pop(path, None)
        if fd is None:
            fd = self._open_directory(path)
            if len(self._directory_fds) >= _MAX_OPEN_DIRECTORIES:
                os.close(self._directory_fds.pop(next(iter(self._directory_fds))))
        self._directory_fds[path] = fd
        return fd

    def _open_directory(self, path: bytes) -> int:
        fd = self.fd
        for name in path.split(b"/"):
            parent_fd = fd
            try:
                fd = os.open(name, _DIRECTORY_FLAGS, dir_fd=parent_fd)
            finally:
                if parent_fd != self.fd:
                    os.close(parent_fd)
        return fd

    def clear_directory_cache(self) -> None:
        """Close the cached descriptors, so that paths are resolved again in case a directory has moved."""
        while self._directory_fds:
            os.close(self._directory_fds.popitem()[1])

    def resolve_entry(self, path: bytes) -> syscalls.DirectoryEntry:
        directory, _, name = path.rpartition(b"/")
        return self.get_directory_fd(directory or ROOT_PATH), name

    def lstat(self, path: bytes) -> os.stat_result | None:
        try:
            parent_fd, name = self.resolve_entry(path)
            return os.stat(name, dir_fd=parent_fd, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def is_directory(self, path: bytes) -> bool:
        stat_result = self.lstat(path)
        return stat_result is not None and stat.S_ISDIR(stat_result.st_mode)

    def read_state(self, path: bytes, on_chunk: Callable[[bytes], object] | None = None) -> FileState:
        """Hash the file at `path`. With `on_chunk`, also pass it each hashed chunk and read attributes."""
        try:
            parent_fd, name = self.resolve_entry(path)
            fd = os.open(name, _FILE_FLAGS, dir_fd=parent_fd)
        except (FileNotFoundError, NotADirectoryError):
            return FileState()
        except OSError as error:
            error.filename = path
            return self._read_non_regular_state(path, on_chunk, error)
        try:
            stat_result = os.fstat(fd)
            if not stat.S_ISREG(stat_result.st_mode):
                return FileState(None, stat_result)
            digest = digest_chunks(iter_descriptor_chunks(fd, stat_result.st_size), on_chunk)
            version = FileVersion(digest, f"100{stat_result.st_mode & 0o777:03o}")
            return FileState(version, stat_result, read_attributes(stat_result, fd) if on_chunk else None)
        finally:
            os.close(fd)

    def _read_non_regular_state(
        self, path: bytes, on_chunk: Callable[[bytes], object] | None, error: OSError
    ) -> FileState:
        stat_result = self.lstat(path)
        if stat_result and stat.S_ISREG(stat_result.st_mode):
            raise error
        if not stat_result or not stat.S_ISLNK(stat_result.st_mode):
            return FileState(None, stat_result)
        parent_fd, name = self.resolve_entry(path)
        target = os.readlink(name, dir_fd=parent_fd)
        if on_chunk:
            on_chunk(target)
        return FileState(
            FileVersion(digest_bytes(target), SYMLINK_MODE), stat_result, read_attributes(stat_result, None)
        )

    def walk(self, directory: bytes) -> Iterator[tuple[bytes, bool]]:
        """Yield (path, is_directory) for each entry under `directory`, parents before their children."""
        pending = [directory]
        while pending:
            current = pending.pop()
            with os.scandir(self.get_directory_fd(current)) as entries:
                children = [
                    (os.fsencode(entry.name), entry.is_dir(follow_symlinks=False)) for entry in entries
                ]
            for name, is_directory in children:
                yield join_path(current, name), is_directory
                if is_directory:
                    pending.append(join_path(current, name))

    def rename_no_replace(self, source: bytes, target: bytes) -> None:
        syscalls.rename_no_replace(self.resolve_entry(source), self.resolve_entry(target))

    def exchange(self, first: bytes, second: bytes) -> bool:
        return syscalls.exchange_entries(self.resolve_entry(first), self.resolve_entry(second))

    def rename(self, source: bytes, target: bytes) -> None:
        """Rename `source` to `target`, which may be replaced and so must be one of the temporary paths."""
        (source_fd, name), (target_fd, new_name) = self.resolve_entry(source), self.resolve_entry(target)
        os.rename(name, new_name, src_dir_fd=source_fd, dst_dir_fd=target_fd)

    def unlink(self, path: bytes) -> None:
        parent_fd, name = self.resolve_entry(path)
        os.unlink(name, dir_fd=parent_fd)

    def remove_directory(self, path: bytes) -> None:
        parent_fd, name = self.resolve_entry(path)
        os.rmdir(name, dir_fd=parent_fd)
        self.clear_directory_cache()

    def sync(self, directories: Iterable[bytes], *, use_syncfs: bool) -> None:
        """Fsync the root and `directories`, or with `use_syncfs` each file system that contains them."""
        devices = set()
        for path in (ROOT_PATH, *directories):
            if path != ROOT_PATH and not self.is_directory(path):
                continue
            fd = self.get_directory_fd(path)
            if not use_syncfs:
                os.fsync(fd)
            elif (device := os.fstat(fd).st_dev) not in devices:
                devices.add(device)
                sync_file_system(fd)
