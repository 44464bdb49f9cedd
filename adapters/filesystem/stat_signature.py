"""Stat signatures, which detect from `lstat` alone that a file was modified.

A signature includes the inode number and the ctime, which no program can set, so it also detects an edit
that restores the size and mtime.
"""

import os
import struct
import time
from collections.abc import Collection, Mapping
from functools import partial
from itertools import compress, starmap
from operator import attrgetter, ne
from pathlib import Path

ABSENT = b""
UNTRUSTED = b"?"
OPEN_FOR_WRITING = b"w"
"""Also untrusted: a write through an existing memory mapping may not update the change time."""

_get_signature_fields = attrgetter("st_ino", "st_ctime_ns", "st_size", "st_mode")
SIGNATURE_LAYOUT = struct.Struct("QqqI")
_pack_signature = SIGNATURE_LAYOUT.pack
SECOND_NS = 1_000_000_000
CLOCK_TICK_NS = 20_000_000
"""The maximum lag of a file system's clock behind the system clock."""


def encode_stat_signature(stat_result: os.stat_result) -> bytes:
    return _pack_signature(*_get_signature_fields(stat_result))


def differs_only_in_change_time(signature: bytes, stat_result: os.stat_result) -> bool:
    current = encode_stat_signature(stat_result)
    return (signature[:8], signature[16:]) == (current[:8], current[16:])


def read_stat_signature(root_fd: int | None, path: bytes) -> bytes:
    try:
        return encode_stat_signature(os.lstat(path, dir_fd=root_fd))
    except OSError:
        return ABSENT


def encode_stable_signature(stat_result: os.stat_result) -> bytes:
    """Return UNTRUSTED if the ctime is within one clock tick of now: a second edit could keep it equal."""
    tick_ns = CLOCK_TICK_NS if stat_result.st_ctime_ns % SECOND_NS else 2 * SECOND_NS
    is_stable = stat_result.st_ctime_ns + tick_ns < time.time_ns()
    return encode_stat_signature(stat_result) if is_stable else UNTRUSTED


def find_modified_paths(root_fd: int | None, signatures: Mapping[bytes, bytes]) -> list[bytes]:
    """Return the paths whose current stat signatures differ from `signatures`."""
    current_signatures = _read_stat_signatures(root_fd, signatures)
    return list(compress(signatures, map(ne, current_signatures, signatures.values())))


def _read_stat_signatures(root_fd: int | None, paths: Collection[bytes]) -> list[bytes]:
    # The hot loop of every snapshot and attempt: it runs no Python code for a file that exists.
    signatures: list[bytes] = []
    stat_results = map(partial(os.lstat, dir_fd=root_fd), paths)
    while len(signatures) < len(paths):
        try:
            signatures.extend(starmap(_pack_signature, map(_get_signature_fields, stat_results)))
        except OSError:
            signatures.append(ABSENT)
    return signatures


def wait_for_clock_tick(probe_path: Path) -> None:
    """Block until any further edit on the file system of `probe_path` is guaranteed a new ctime."""
    os.stat(probe_path)
    os.utime(probe_path)
    start_ns = os.stat(probe_path).st_ctime_ns
    os.utime(probe_path)
    while os.stat(probe_path).st_ctime_ns == start_ns:
        time.sleep(0.0005)
        os.utime(probe_path)
