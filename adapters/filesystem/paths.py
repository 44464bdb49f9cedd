"""Path operations. A `bytes` path is relative to a root directory, `b"."`. A `str` path is absolute."""

import os
from bisect import bisect
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate

from sealrun.contracts.change import decode_path
from sealrun.contracts.display import escape_unprintable

ROOT_PATH = b"."
MAX_SUMMARY_PATHS = 50
_MAX_PATH_LIST_BYTES = 200_000
"""A message must fit in a Temporal payload."""


def get_parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0] or ROOT_PATH


def get_basename(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def join_path(directory: bytes, name: bytes) -> bytes:
    return name if directory == ROOT_PATH else directory + b"/" + name


def iter_parents(path: bytes) -> Iterator[bytes]:
    """Yield the parent directories of `path`, nearest first, excluding the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


def collect_parents(paths: Iterable[bytes]) -> set[bytes]:
    direct_parents = {path.rpartition(b"/")[0] for path in paths} - {b""}
    return direct_parents.union(*map(iter_parents, direct_parents))


def is_within(path: bytes, roots: Container[bytes]) -> bool:
    return path in roots or any(directory in roots for directory in iter_parents(path))


def is_git_name(name: bytes) -> bool:
    return name.lower() == b".git"


def format_paths(paths: Iterable[bytes], max_count: int | None = None) -> str:
    """Join the sorted `paths` for a message, truncated to `max_count` paths and _MAX_PATH_LIST_BYTES."""
    sorted_paths = sorted(set(paths))
    names = [escape_unprintable(decode_path(path)) for path in sorted_paths[:max_count]]
    included_count = bisect(list(accumulate(len(name.encode()) + 2 for name in names)), _MAX_PATH_LIST_BYTES)
    omitted_count = len(sorted_paths) - included_count
    return ", ".join(names[:included_count]) + (f" and {omitted_count:,} more" if omitted_count else "")


def is_within_directory(path: str, directory: str) -> bool:
    """Return whether the normalized absolute `path` is `directory` or one of its descendants."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def resolve_paths(paths: Iterable[str | os.PathLike[str] | None]) -> list[str]:
    return [os.path.realpath(path) for path in paths if path]
