"""Flush files and directories to disk, with an fsync for each or one syncfs for many."""

import os
import sys
from collections.abc import Collection
from pathlib import Path

_MAX_FSYNC_CALLS = 64


def fsync_path(path: str | Path) -> None:
    """Flush a file's content, or a directory's entries."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def fsync_paths(paths: Collection[str | Path]) -> None:
    """Flush `paths`, which must be on one file system."""
    if not should_use_syncfs(len(paths)):
        for path in paths:
            fsync_path(path)
        return
    fd = os.open(next(iter(paths)), os.O_RDONLY)
    try:
        sync_file_system(fd)
    finally:
        os.close(fd)


def should_use_syncfs(fsync_count: int) -> bool:
    """Return whether one syncfs is cheaper than `fsync_count` fsync calls."""
    return sys.platform == "linux" and fsync_count > _MAX_FSYNC_CALLS


def sync_file_system(fd: int) -> None:
    """Flush the file system that contains `fd`. Linux only."""
    import ctypes  # Every command imports this module, and ctypes is slow to import.

    if ctypes.CDLL(None, use_errno=True).syncfs(fd):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
