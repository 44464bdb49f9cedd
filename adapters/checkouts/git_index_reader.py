"""Reads a git index file as untrusted input. No git process is involved, so no configuration applies."""

import hashlib
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

MAX_INDEX_BYTES = 256 << 20
_MAX_PATH_BYTES = 4096
STAT_BYTES = 40
EXTENDED_FLAG = 0x40
UINT32_MASK = 0xFFFFFFFF

IndexEntries = list[tuple[bytes, bytes]]
"""Each path with its stat data and object id, as they are encoded in the file."""


def read_index(root: Path, git_directory: bytes, object_format: str) -> IndexEntries:
    """Read the index in `git_directory`, which is relative to `root`. No symlink below `root` is followed.

    Return no entries for an index that is missing, corrupt, too large or not a regular file.
    """
    hash_size = hashlib.new(object_format, usedforsecurity=False).digest_size
    try:
        entries, link = _parse_index(_read_file(root, git_directory, b"index"), hash_size)
        if not any(link[:hash_size]):
            return entries
        shared_name = b"sharedindex." + link[:hash_size].hex().encode()
        shared, _ = _parse_index(_read_file(root, git_directory, shared_name), hash_size)
        return _merge_split_index(entries, shared, link[hash_size:])
    except (OSError, ValueError, IndexError, struct.error):
        return []


def _read_file(root: Path, directory: bytes, name: bytes) -> bytes:
    with ExitStack() as stack:
        fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, fd)
        for component in filter(None, directory.split(b"/")):
            fd = os.open(component, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            stack.callback(os.close, fd)
        stat_result = os.lstat(name, dir_fd=fd)
        if not stat.S_ISREG(stat_result.st_mode) or stat_result.st_size > MAX_INDEX_BYTES:
            raise ValueError(f"not a regular file of at most {MAX_INDEX_BYTES} bytes")
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd), "rb") as file:
            return file.read(stat_result.st_size)


def _parse_index(data: bytes, hash_size: int) -> tuple[IndexEntries, bytes]:
    """Return the entries, and the `link` extension of a split index."""
    signature, version, entry_count = struct.unpack_from(">4sII", data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not a git index of version 2, 3 or 4")
    entries: IndexEntries = []
    offset, path, remaining_bytes = 12, b"", MAX_INDEX_BYTES
    for _ in range(entry_count):
        flags_offset = offset + STAT_BYTES + hash_size
        start = flags_offset + (4 if data[flags_offset] & EXTENDED_FLAG else 2)
        if version == 4:
            strip_count, start = _parse_varint(data, start)
            end = data.index(0, start, start + _MAX_PATH_BYTES)
            path, next_offset = path[: max(len(path) - strip_count, 0)] + data[start:end], end + 1
        else:
            end = data.index(0, start, start + _MAX_PATH_BYTES)
            path, next_offset = data[start:end], offset + ((end - offset + 8) & ~7)
        # Prefix compression lets a small file expand to any size.
        remaining_bytes -= len(path) + STAT_BYTES
        if remaining_bytes < 0 or not any(data[flags_offset - hash_size : flags_offset]):
            raise ValueError("the index is too large, or has a null object id")
        entries.append((path, data[offset:flags_offset]))
        offset = next_offset
    return entries, _find_link_extension(data, offset, len(data) - hash_size)


def _parse_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = -1
    for position in range(offset, offset + 4):
        value = (value + 1) << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    raise ValueError("the prefix length is too large")


def _find_link_extension(data: bytes, offset: int, end: int) -> bytes:
    while offset + 8 <= end:
        signature, size = struct.unpack_from(">4sI", data, offset)
        if signature == b"link":
            return data[offset + 8 : offset + 8 + size]
        if not signature.isalpha():
            raise ValueError("the extension signature is invalid")
        offset += 8 + size
    return b""


def _merge_split_index(entries: IndexEntries, shared: IndexEntries, bitmaps: bytes) -> IndexEntries:
    """`bitmaps` marks the deleted and then the replaced shared entries. `entries` starts with the latter."""
    if not bitmaps:
        return shared + entries
    deleted = set(_iter_set_bits(bitmaps, len(shared)))
    second_bitmap = bitmaps[12 + 8 * int.from_bytes(bitmaps[4:8]) :]
    replaced = list(_iter_set_bits(second_bitmap, len(shared)))
    for index, (_, fields) in zip(replaced, entries, strict=False):
        shared[index] = shared[index][0], fields
    return [entry for index, entry in enumerate(shared) if index not in deleted] + entries[len(replaced) :]


def _iter_set_bits(bitmap: bytes, bit_limit: int) -> Iterator[int]:
    """Decode an EWAH bitmap: each marker word encodes a run of equal words and a count of literal words."""
    words = (word for (word,) in struct.iter_unpack(">Q", bitmap[8 : 8 + 8 * int.from_bytes(bitmap[4:8])]))
    position = literal_count = 0
    for word in words:
        if position >= bit_limit:
            return
        if literal_count:
            yield from (position + bit for bit in range(64) if word >> bit & 1)
            position, literal_count = position + 64, literal_count - 1
            continue
        run_end, literal_count = position + 64 * (word >> 1 & 0xFFFFFFFF), word >> 33
        if word & 1:
            yield from range(position, min(run_end, bit_limit))
        position = run_end
