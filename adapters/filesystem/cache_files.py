"""Disposable cache files: a format version and a dict of fields, serialized with `marshal`."""

import marshal
from contextlib import suppress
from pathlib import Path
from typing import Any

_CACHE_FORMAT_VERSION = 4


def save_cache(path: Path, fields: dict[str, Any]) -> None:
    """Write `fields` to `path` without flushing: a lost cache costs only time. The caller holds a lock."""
    temporary_path = path.with_suffix(".new")
    temporary_path.write_bytes(marshal.dumps((_CACHE_FORMAT_VERSION, fields)))
    # Renaming over an existing file would make ext4 start writeback.
    path.unlink(missing_ok=True)
    temporary_path.rename(path)


def load_cache(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, EOFError, ValueError, TypeError):
        version, fields = marshal.loads(path.read_bytes())
        if version == _CACHE_FORMAT_VERSION:
            return dict(fields)
    return None
