"""File locks (flock), which exclude other threads and processes, and are released when the holder exits."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_POLL_INTERVAL_SECONDS = 0.01


@contextmanager
def lock_path(
    path: str | Path, *, shared: bool = False, blocking: bool = True, create: bool = False
) -> Iterator[int]:
    """Hold a lock on the file or directory `path`, and yield its descriptor.

    Unless `blocking`, raise BlockingIOError if it is locked. With `create`, `path` is a private lock file.
    """
    fd = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o600)
    try:
        _acquire_lock(fd, shared=shared, blocking=blocking)
        yield fd
    finally:
        unlock_and_close(fd)


def is_locked(path: str | Path) -> bool:
    """Return whether `path` exists and is locked exclusively."""
    try:
        with lock_path(path, shared=True, blocking=False):
            return False
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True


def try_lock(fd: int) -> bool:
    """Lock `fd` exclusively. Return False at once if it is locked."""
    try:
        _acquire_lock(fd, shared=False, blocking=False)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(fd: int, timeout: float) -> bool:
    """Lock `fd` exclusively. Return False if it stays locked for `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (is_acquired := try_lock(fd)) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)
    return is_acquired


async def wait_for_lock_async(fd: int, timeout: float) -> bool:
    """Like `wait_for_lock`, without blocking the event loop."""
    import asyncio  # Every command imports this module, and asyncio is slow to import.

    deadline = time.monotonic() + timeout
    while not (is_acquired := try_lock(fd)) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return is_acquired


def unlock_and_close(fd: int) -> None:
    try:
        fcntl.flock(fd, fcntl.LOCK_UN)  # close() does not unlock while a forked child shares the descriptor.
    finally:
        os.close(fd)


def _acquire_lock(fd: int, *, shared: bool, blocking: bool) -> None:
    fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if blocking else fcntl.LOCK_NB))
