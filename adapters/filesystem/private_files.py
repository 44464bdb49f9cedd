"""Atomic, durable writes of small files with mode 0600."""

from contextlib import suppress
from pathlib import Path

from sealrun.adapters.filesystem.atomic_write import open_atomic


def write_private_file(path: Path, data: bytes) -> None:
    with open_atomic(path) as file:
        file.write(data)


def read_or_create_file(path: Path, data: bytes) -> bytes:
    """Create `path` with `data` unless it exists, and return its content. The first writer wins."""
    if not path.exists():
        with suppress(FileExistsError), open_atomic(path, write_once=True) as file:
            file.write(data)
    return path.read_bytes()
