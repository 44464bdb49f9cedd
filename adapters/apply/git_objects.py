"""Git object helpers: tree listings, blob ids, file modes and path quoting."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from sealrun.adapters.filesystem.hashes import hash_git_blob
from sealrun.adapters.git import run_git
from sealrun.contracts.change import SYMLINK_MODE

_NEEDS_QUOTES = re.compile(rb'[^\x21-\x7e]|["\\]')


GitFiles = dict[bytes, tuple[str, str]]
"""Maps a path relative to the repository root to (object id, git mode)."""


class BlobReader(Protocol):
    def get_size(self, digest: str) -> int: ...

    def iter_chunks(self, digest: str) -> Iterator[bytes]: ...


def list_git_files(directory: Path, tree: str | None) -> GitFiles:
    listing = run_git(["ls-tree", "-r", "-z", "--full-tree", tree], cwd=directory).stdout if tree else b""
    files = {}
    for entry in listing.split(b"\0")[:-1]:
        metadata, _, path = entry.partition(b"\t")
        mode, _, blob_id = metadata.decode().split()
        files[path] = blob_id, mode
    return files


def to_git_mode(mode: str) -> str:
    if mode == SYMLINK_MODE:
        return mode
    return "100755" if int(mode, 8) & 0o100 else "100644"


def compute_object_id(store: BlobReader, digest: str, object_format: str = "sha1") -> str:
    return hash_git_blob(store.get_size(digest), store.iter_chunks(digest), object_format)


def quote_path(path: bytes) -> bytes:
    if not _NEEDS_QUOTES.search(path):
        return path
    return b'"%s"' % _NEEDS_QUOTES.sub(lambda m: m[0] if m[0] == b" " else b"\\%03o" % m[0][0], path)
