"""Unbuffered I/O on file descriptors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

CHUNK_BYTES = 1 << 20


@contextmanager
def open_directory(directory: Path) -> Iterator[int]:
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield fd
    finally:
        os.close(fd)


def write_all(fd: int, data: bytes) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])


def iter_descriptor_chunks(fd: int, expected_size: int) -> Iterator[bytes]:
    """Read the regular file `fd` to its end, even if its size is no longer `expected_size`."""
    # Requesting one more byte detects the end of a small file without a second read.
    read_size = min(expected_size + 1, CHUNK_BYTES)
    while chunk := os.read(fd, read_size):
        yield chunk
        if len(chunk) == expected_size < read_size:
            return
        expected_size, read_size = -1, CHUNK_BYTES


def iter_file_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")
