"""Reads a directory's files into the store, or hashes them."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

from sealrun.adapters.filesystem.descriptors import CHUNK_BYTES, iter_file_chunks
from sealrun.adapters.filesystem.hashes import digest_chunks
from sealrun.adapters.filesystem.open_files import is_open_for_writing
from sealrun.adapters.filesystem.stat_signature import OPEN_FOR_WRITING, encode_stable_signature
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.objects import Entry
from sealrun.contracts.change import SYMLINK_MODE, decode_path
from sealrun.contracts.failures import SealrunError


class CapturedFile(NamedTuple):
    entry: Entry
    stat_signature: bytes


@cache
def to_entry_mode(mode: int) -> str:
    return SYMLINK_MODE if stat.S_ISLNK(mode) else f"100{mode & 0o777:03o}"


def is_storable(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISLNK(mode)


def capture_files(
    store: Store, root_fd: int, paths: Iterable[bytes], errors: dict[bytes, str] | None = None
) -> dict[bytes, CapturedFile]:
    """Store the files at `paths`. Omit a path that no longer exists, or is neither a file nor a symlink.

    An unreadable path raises BAD_INPUT, unless `errors` is provided to collect the reason.
    """
    file_metadata: list[tuple[bytes, str, bytes]] = []

    def iter_sources() -> Iterator[bytes | BinaryIO]:
        for path in paths:
            try:
                stat_result = os.lstat(path, dir_fd=root_fd)
                if is_storable(stat_result.st_mode):
                    signature = encode_stable_signature(stat_result)
                    if stat.S_ISREG(stat_result.st_mode) and is_open_for_writing(path, stat_result, root_fd):
                        signature = OPEN_FOR_WRITING
                    for source in open_contents(root_fd, path, stat_result):
                        file_metadata.append((path, to_entry_mode(stat_result.st_mode), signature))
                        yield source
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                if errors is None:
                    raise build_read_error(path, describe_read_error(error)) from None
                errors[path] = describe_read_error(error)

    digests = store.put_many(iter_sources())
    return {
        path: CapturedFile((digest, mode), signature)
        for (path, mode, signature), digest in zip(file_metadata, digests, strict=True)
    }


def open_contents(root_fd: int, path: bytes, stat_result: os.stat_result) -> Iterator[bytes | BinaryIO]:
    """Yield one item: the bytes of a symlink or small file, or a large file, open until the next `next()`."""
    if stat.S_ISLNK(stat_result.st_mode):
        yield os.readlink(path, dir_fd=root_fd)
        return
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=root_fd)
    try:
        if (
            stat_result.st_size <= CHUNK_BYTES
            and len(data := os.pread(fd, stat_result.st_size + 1, 0)) == stat_result.st_size
        ):
            yield data
        else:
            with open(fd, "rb", buffering=0, closefd=False) as file:
                yield file
    finally:
        os.close(fd)


def hash_file(root_fd: int, path: bytes) -> Entry | None:
    """Return the entry of `path` without storing it, or None if it is neither a file nor a symlink."""
    stat_result = os.lstat(path, dir_fd=root_fd)
    if not is_storable(stat_result.st_mode):
        return None
    for source in open_contents(root_fd, path, stat_result):
        digest = digest_chunks([source] if isinstance(source, bytes) else iter_file_chunks(source))
    return digest, to_entry_mode(stat_result.st_mode)


def describe_read_error(error: OSError) -> str:
    return f"({error.strerror}): make it readable, or have git ignore it"


def build_read_error(path: bytes, reason: str) -> SealrunError:
    return SealrunError("BAD_INPUT", f"cannot read {decode_path(path)[:500]} {reason}")
