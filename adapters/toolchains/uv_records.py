"""Keeps uv from rebuilding an editable install merely because the project's files are copies.

uv records the change time of the project's manifests and the creation time of `src`. No copy preserves these.
A record in another format is left as it is, and uv then rebuilds.
"""

import ctypes
import json
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

_KEY_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _STATX_BTIME_OFFSET = -100, 0x800, 256, 80


def update_records(
    environment: Path,
    copy: Path,
    checkout: Path,
    mount_point: Path,
    get_original_mtime: Callable[[bytes], int | None],
) -> None:
    """Write each current record of the virtual `environment` to `copy`, with the times of `checkout`.

    `get_original_mtime` returns a file's mtime in the project of `environment`: 0 if both it and `checkout`
    lack the file, None if their files differ. `mount_point` is the path at which uv sees `checkout`.
    """
    for record in environment.glob("lib/python*/site-packages/*.dist-info/uv_cache.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            url = json.loads(record.with_name("direct_url.json").read_bytes())
            project = Path(unquote(url["url"].removeprefix("file://"))).relative_to(mount_point)
            mtimes = [get_original_mtime(bytes(project / name)) for name in _KEY_FILES]
            is_current = all(mtime is not None and mtime <= record.stat().st_mtime_ns for mtime in mtimes)
            if url["dir_info"]["editable"] and is_current and ".." not in project.parts:
                content = _update_record(json.loads(record.read_bytes()), checkout / project)
                target, stat_result = copy / record.relative_to(environment), record.stat()
                if content != record.read_bytes() and target.resolve().is_relative_to(checkout.resolve()):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content)
                    os.utime(target, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))


def _update_record(record: dict[str, object], project: Path) -> bytes:
    """Raise ValueError unless `record` has the default `cache-keys`, and still describes `project`."""
    directories, source = record["directories"], project / "src"
    if not isinstance(directories, dict) or b"cache-keys" in (project / _KEY_FILES[0]).read_bytes():
        raise ValueError(f"{project} has its own cache keys")
    if bool(directories["src"]) != source.is_dir():
        raise ValueError(f"{source} was added or removed")
    change_time = max(path.stat().st_ctime_ns for name in _KEY_FILES if (path := project / name).exists())
    record["timestamp"] = _encode_time(*divmod(change_time, 10**9))
    if source.is_dir():
        directories["src"] = _encode_time(*_read_creation_time(source))
    return json.dumps(record).encode()


def _encode_time(seconds: int, nanoseconds: int) -> dict[str, int]:
    return {"secs_since_epoch": seconds, "nanos_since_epoch": nanoseconds}


def _read_creation_time(path: Path) -> tuple[int, int]:
    buffer = ctypes.create_string_buffer(_STATX_SIZE)
    if sys.platform != "linux" or ctypes.CDLL(None).statx(_AT_FDCWD, bytes(path), 0, _STATX_BTIME, buffer):
        raise ValueError(f"the creation time of {path} is unknown")
    return struct.unpack_from("qI", buffer, _STATX_BTIME_OFFSET)
