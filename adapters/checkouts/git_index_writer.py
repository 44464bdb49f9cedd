"""Builds the index of a private repository, without a git process."""

import hashlib
import os
import struct
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping

from sealrun.adapters.checkouts.git_index_reader import EXTENDED_FLAG, STAT_BYTES, UINT32_MASK
from sealrun.adapters.filesystem.paths import collect_parents

EncodedEntries = list[tuple[bytes, bytes]]
"""Each path with its complete encoded entry, in index order."""

GITLINK_MODE = 0o160000
_SKIP_WORKTREE = b"\x40\x00"
_pack_stat = struct.Struct(">10I").pack


def parse_listing(listing: bytes) -> Iterator[tuple[bytes, int, bytes, int, bool]]:
    """Parse `git ls-files --stage -t -z` into path, mode, object id, stage and the skip-worktree bit."""
    for record in listing.split(b"\0")[:-1]:
        fields, _, path = record.partition(b"\t")
        tag, mode, object_id, stage = fields.split()
        yield path, int(mode, 8), bytes.fromhex(object_id.decode()), int(stage), tag == b"S"


def encode_listing(
    listing: bytes, get_clean_stat: Callable[[bytes, bytes], os.stat_result | None]
) -> EncodedEntries:
    """`get_clean_stat(path, object_id)` returns a file's `lstat` if git need not hash it, or else None."""
    entries = []
    for path, mode, object_id, stage, skip_worktree in parse_listing(listing):
        fields = _encode_stat(mode, get_clean_stat(path, object_id)) + object_id
        entries.append((path, encode_entry(path, fields, stage, skip_worktree)))
    return entries


def encode_entry(path: bytes, fields: bytes, stage: int = 0, skip_worktree: bool = False) -> bytes:
    """`fields` is the stat data followed by the object id."""
    flags = (skip_worktree << 14 | stage << 12 | min(len(path), 0xFFF)).to_bytes(2)
    entry = b"".join((fields, flags, _SKIP_WORKTREE if skip_worktree else b"", path))
    return entry + bytes(8 - len(entry) % 8)


def edit_entries(
    entries: EncodedEntries, added: Mapping[bytes, tuple[int, bytes]], deleted: Collection[bytes]
) -> EncodedEntries:
    """`added` has each new path's mode and object id. It replaces the entries that conflict with it."""
    removed = {*deleted, *collect_parents(added)}
    for path in added:
        # "0" is the character after "/", so this slice is the entries below `path`.
        descendants = entries[bisect_left(entries, (path + b"/",)) : bisect_left(entries, (path + b"0",))]
        removed.update(name for name, _ in descendants)
    result = [entry for entry in entries if entry[0] not in removed]
    for path, (mode, object_id) in added.items():
        result.append((path, encode_entry(path, _encode_stat(mode, None) + object_id)))
    return sorted(result, key=lambda entry: entry[0])


def contains_path(entries: EncodedEntries, path: bytes) -> bool:
    position = bisect_left(entries, (path,))
    return position < len(entries) and entries[position][0] == path


def encode_index(entries: EncodedEntries, object_format: str) -> bytes:
    flags_offset = STAT_BYTES + hashlib.new(object_format, usedforsecurity=False).digest_size
    version = 3 if any(entry[flags_offset] & EXTENDED_FLAG for _, entry in entries) else 2
    data = struct.pack(">4sII", b"DIRC", version, len(entries)) + b"".join([entry for _, entry in entries])
    return data + hashlib.new(object_format, data, usedforsecurity=False).digest()


def _encode_stat(mode: int, stat_result: os.stat_result | None) -> bytes:
    if stat_result is None:
        return _pack_stat(0, 0, 0, 0, 0, 0, mode, 0, 0, 0)
    ctime_seconds, ctime_ns = divmod(stat_result.st_ctime_ns, 10**9)
    mtime_seconds, mtime_ns = divmod(stat_result.st_mtime_ns, 10**9)
    times = ctime_seconds & UINT32_MASK, ctime_ns, mtime_seconds & UINT32_MASK, mtime_ns
    device, inode = stat_result.st_dev & UINT32_MASK, stat_result.st_ino & UINT32_MASK
    size = stat_result.st_size & UINT32_MASK
    return _pack_stat(*times, device, inode, mode, stat_result.st_uid, stat_result.st_gid, size)
