"""Streaming hashes. A digest is `sha256:` and 64 hex digits."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Protocol

ChunkCallback = Callable[[bytes], object]


class _Hasher(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def hexdigest(self) -> str: ...


class DigestMismatchError(ValueError):
    pass


def digest_chunks(chunks: Iterable[bytes], on_chunk: ChunkCallback | None = None) -> str:
    """Return the digest of the concatenated `chunks`, and pass each to `on_chunk`."""
    return "sha256:" + _hash_chunks(hashlib.sha256(), chunks, on_chunk)


def hash_git_blob(
    size: int, chunks: Iterable[bytes], object_format: str, on_chunk: ChunkCallback | None = None
) -> str:
    """Return the git object id of `size` bytes of content. `on_chunk` also receives the object's header."""
    hasher = hashlib.new(object_format, usedforsecurity=False)
    return _hash_chunks(hasher, chain([b"blob %d\0" % size], chunks), on_chunk)


def iter_verified_chunks(chunks: Iterable[bytes], digest: str) -> Iterator[bytes]:
    """Yield `chunks`. After the last one, raise DigestMismatchError unless they hash to `digest`."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
        yield chunk
    if "sha256:" + hasher.hexdigest() != digest:
        raise DigestMismatchError("content does not match its SHA-256 digest")


def _hash_chunks(hasher: _Hasher, chunks: Iterable[bytes], on_chunk: ChunkCallback | None) -> str:
    for chunk in chunks:
        hasher.update(chunk)
        if on_chunk:
            on_chunk(chunk)
    return hasher.hexdigest()
