"""The local store: `v1/objects/ab/abcd…` holds an object, and its mtime is the time of the last put."""

import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO, cast

from sealrun.adapters.filesystem.descriptors import (
    CHUNK_BYTES,
    iter_descriptor_chunks,
    iter_file_chunks,
    write_all,
)
from sealrun.adapters.filesystem.fsync import fsync_path, fsync_paths
from sealrun.adapters.filesystem.hashes import DigestMismatchError, digest_chunks, iter_verified_chunks
from sealrun.adapters.filesystem.locks import lock_path
from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.base import ObjectError, ObjectNotFoundError, Store, get_digest_hex
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError

_BATCH_SIZE = 2_000


class LocalStore(Store):
    """Puts and pins take a shared lock, and garbage collection an exclusive one, so it misses none."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._base = f"{root}/v1"

    def get_path(self, digest: str) -> str:
        return _get_object_path(self._base, get_digest_hex(digest))

    def put_many(self, sources: Iterable[bytes | BinaryIO]) -> list[str]:
        try:
            self._create_directories()
            with lock_path(self._base, shared=True), closing(_BatchWriter(self._base)) as writer:
                digests = [writer.add(source) for source in sources]
                writer.publish()
            return digests
        except OSError as error:
            raise self._wrap_os_error(error) from error

    def iter_chunks(self, digest: str) -> Iterator[bytes]:
        try:
            yield from iter_verified_chunks(_read_chunks(self.get_path(digest)), digest)
        except DigestMismatchError:
            raise self._handle_lost_object(digest, ObjectError) from None
        except FileNotFoundError:
            raise self._handle_lost_object(digest, ObjectNotFoundError) from None
        except OSError as error:
            raise self._wrap_os_error(error) from error

    def prefetch(self, digests: Iterable[str]) -> None:
        if sys.platform == "linux":
            for digest in digests:
                with suppress(OSError), open(self.get_path(digest), "rb", buffering=0) as file:
                    os.posix_fadvise(file.fileno(), 0, CHUNK_BYTES, os.POSIX_FADV_WILLNEED)

    def get_size(self, digest: str) -> int:
        try:
            return os.stat(self.get_path(digest)).st_size
        except FileNotFoundError:
            raise ObjectNotFoundError.create(digest, self.root) from None
        except OSError as error:
            raise self._wrap_os_error(error) from error

    def touch_and_verify(self, digest: str) -> bool:
        """Set the object's mtime to now. Return whether it exists and matches its digest."""
        return _touch_and_verify(self.get_path(digest))

    def pin(self, index: str) -> str:
        try:
            self._create_directories()
            with lock_path(self._base, shared=True):
                Path(self._base, "pins", get_digest_hex(index)).touch()
                with suppress(FileExistsError):
                    os.symlink(os.urandom(16).hex(), f"{self._base}/epoch")
                return os.readlink(f"{self._base}/epoch")
        except OSError as error:
            raise self._wrap_os_error(error) from error

    def collect_garbage(self, keep: set[str], older_than: datetime, dry_run: bool = False) -> tuple[int, int]:
        self._create_directories()
        cutoff = older_than.timestamp()
        candidates = [
            f"sha256:{entry.name}"
            for shard in self._list_entries("objects")
            for entry in self._list_entries(f"objects/{shard.name}")
            if f"sha256:{entry.name}" not in keep and _is_older(entry.path, cutoff)
        ]
        with lock_path(self._base):
            pins = {f"sha256:{e.name}" for e in self._list_entries("pins") if not _is_older(e.path, cutoff)}
            pinned = pins | indexes.find_reachable(self, pins)
            paths = (self.get_path(digest) for digest in candidates if digest not in pinned)
            expired_paths = [path for path in paths if _is_older(path, cutoff)]
            freed_bytes = sum(map(os.path.getsize, expired_paths))
            if not dry_run:
                self._delete_expired(expired_paths, cutoff)
        return len(expired_paths), freed_bytes

    def _delete_expired(self, object_paths: list[str], cutoff: float) -> None:
        if object_paths:
            self._invalidate_epoch()
            fsync_path(self._base)
        old_pins = [entry.path for entry in self._list_entries("pins") if _is_older(entry.path, cutoff)]
        # The exclusive lock excludes puts, so every temporary file is left over from a crash.
        for path in (*object_paths, *old_pins, *(entry.path for entry in self._list_entries("tmp"))):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        with os.scandir(f"{self._base}/{directory}") as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]

    def _create_directories(self) -> None:
        if os.path.isdir(f"{self._base}/tmp"):
            return
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("", "objects", "pins", "tmp"):
            Path(self._base, name).mkdir(mode=0o700, exist_ok=True)
        fsync_paths([self._base, self.root])

    def _invalidate_epoch(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._base}/epoch")

    def _handle_lost_object(self, digest: str, error_type: type[ObjectError]) -> ObjectError:
        # In a new epoch, the next snapshot puts every file again, which repairs the object.
        with suppress(OSError):
            self._invalidate_epoch()
        return error_type.create(digest, self.root)

    def _wrap_os_error(self, error: OSError) -> SealrunError:
        return SealrunError("UNKNOWN", f"cannot use the store at {self.root}: {error.strerror or error}")


class _BatchWriter:
    """Writes objects to temporary files, and renames each to its final path only after it is durable.

    A background thread flushes and renames one batch of _BATCH_SIZE objects while the next is written.
    """

    def __init__(self, base: str) -> None:
        self._base = base
        stem = f"{base}/tmp/{os.urandom(8).hex()}"
        self._temporary_names = (f"{stem}-{n}" for n in count())
        self._temporary_paths: set[str] = set()
        self._seen_paths: set[str] = set()
        """Paths whose directory entries `publish` must make durable."""
        self._batch: dict[str, str] = {}
        """Maps each final path in the current batch to its temporary file."""
        self._commit_executor = ThreadPoolExecutor(1)
        self._pending_commit: Future[None] | None = None
        self._should_check_existing = True
        """Cleared if no object of the first batch existed. Replacing an existing object is harmless."""

    def add(self, source: bytes | BinaryIO) -> str:
        temporary_path = None
        if isinstance(source, bytes):
            digest = digest_bytes(source)
        else:
            fd, temporary_path = self._create_temporary()
            try:
                digest = digest_chunks(iter_file_chunks(source), partial(write_all, fd))
            finally:
                os.close(fd)
        path = _get_object_path(self._base, digest.removeprefix("sha256:"))
        if path not in self._seen_paths and not (self._should_check_existing and _touch_and_verify(path)):
            self._batch[path] = temporary_path or self._write_temporary(cast(bytes, source))
        elif temporary_path:
            os.unlink(temporary_path)
            self._temporary_paths.remove(temporary_path)
        self._seen_paths.add(path)
        if len(self._batch) >= _BATCH_SIZE:
            self._should_check_existing &= len(self._seen_paths) > _BATCH_SIZE
            self._wait_for_commit()
            self._pending_commit = self._commit_executor.submit(self._commit_batch, self._batch)
            self._batch = {}
        return digest

    def publish(self) -> None:
        self._wait_for_commit()
        self._commit_batch(self._batch)
        # Include the directories of existing objects: the process that wrote them may not have flushed yet.
        fsync_paths(_get_parent_directories(self._seen_paths))

    def close(self) -> None:
        self._commit_executor.shutdown()
        for temporary_path in self._temporary_paths:
            with suppress(OSError):
                os.unlink(temporary_path)

    def _wait_for_commit(self) -> None:
        if self._pending_commit:
            self._pending_commit.result()

    def _commit_batch(self, batch: dict[str, str]) -> None:
        fsync_paths(batch.values())
        for directory in _get_parent_directories(batch):
            if not os.path.isdir(directory):
                Path(directory).mkdir(mode=0o700, exist_ok=True)
                self._seen_paths.add(directory)
        for path, temporary_path in batch.items():
            os.rename(temporary_path, path)
        self._temporary_paths.difference_update(batch.values())

    def _write_temporary(self, data: bytes) -> str:
        fd, temporary_path = self._create_temporary()
        try:
            write_all(fd, data)
        finally:
            os.close(fd)
        return temporary_path

    def _create_temporary(self) -> tuple[int, str]:
        temporary_path = next(self._temporary_names)
        fd = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
        self._temporary_paths.add(temporary_path)
        return fd, temporary_path


def _get_parent_directories(paths: Iterable[str]) -> set[str]:
    return {path.rpartition("/")[0] for path in paths}


def _get_object_path(base: str, name: str) -> str:
    return f"{base}/objects/{name[:2]}/{name}"


def _touch_and_verify(path: str) -> bool:
    if not os.access(path, os.F_OK):
        return False
    digest = digest_chunks(_read_chunks(path))
    os.utime(path)
    return path.endswith(digest.removeprefix("sha256:"))


def _read_chunks(path: str) -> Iterator[bytes]:
    fd = os.open(path, os.O_RDONLY)
    try:
        yield from iter_descriptor_chunks(fd, os.fstat(fd).st_size)
    finally:
        os.close(fd)


def _is_older(path: str, cutoff: float) -> bool:
    try:
        return os.stat(path).st_mtime < cutoff
    except FileNotFoundError:
        return False
