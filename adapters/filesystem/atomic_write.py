"""Atomic, durable file writes: a temporary file, fsync, rename, and an fsync of the directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

_TEMPORARY_PREFIX = ".sealrun-"


@contextmanager
def open_atomic(path: Path, *, write_once: bool = False) -> Iterator[BinaryIO]:
    """Yield a new file with mode 0600, which durably replaces `path` if the block succeeds.

    A reader sees the old or the new content. With `write_once`, raise FileExistsError if `path` exists.
    """
    directory_fd = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with open_atomic_at(directory_fd, path.name, write_once=write_once) as file:
            yield file
    except OSError as error:
        # A name relative to `directory_fd` would not tell the user which directory has the problem.
        name = os.fsdecode(error.filename or "")
        if name == path.name or name.startswith(_TEMPORARY_PREFIX):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        os.close(directory_fd)


@contextmanager
def open_atomic_at(
    directory_fd: int, name: str, *, write_once: bool = False, durable: bool = True
) -> Iterator[BinaryIO]:
    """Like `open_atomic`, for the entry `name` of an open directory. Flush to disk only if `durable`."""
    temporary_name = _TEMPORARY_PREFIX + os.urandom(8).hex()
    try:
        with open(temporary_name, "xb", opener=partial(os.open, mode=0o600, dir_fd=directory_fd)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if write_once:
            from sealrun.adapters.filesystem import syscalls  # It imports ctypes, which is slow to import.

            syscalls.rename_no_replace(
                (directory_fd, temporary_name.encode()), (directory_fd, os.fsencode(name))
            )
        else:
            os.rename(temporary_name, name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary_name, dir_fd=directory_fd)
        raise
    if durable:
        os.fsync(directory_fd)
