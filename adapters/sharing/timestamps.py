"""Sets the mtimes of a checkout's files, so that a build reuses shared output only if it is up to date.

A file with the content that the output was built from gets its mtime from that build. Any other file becomes
newer than all output.
"""

import os
import time
from collections.abc import Collection, Iterable

from sealrun.adapters.filesystem.file_copy import try_lstat
from sealrun.adapters.filesystem.stat_signature import SECOND_NS
from sealrun.adapters.sharing.plan import SourceState


def align_timestamps(
    checkout_root: bytes,
    paths: Iterable[bytes],
    source_states: Collection[SourceState],
    forced_paths: Collection[bytes],
) -> list[bytes]:
    """Return the paths whose mtimes were set. Treat `forced_paths` as modified even with equal content."""
    now_ns, updated_paths = time.time_ns(), []
    for path in paths:
        if not (stat_result := try_lstat(checkout_root + b"/" + path)):
            continue
        mtimes = [state.get_mtime(path) for state in source_states]
        latest_ns = max(filter(None, mtimes), default=0)
        is_differing = None in mtimes or any(path in state.differing_paths for state in source_states)
        target_ns = now_ns if is_differing or path in forced_paths else latest_ns
        if is_differing and latest_ns // SECOND_NS == now_ns // SECOND_NS:
            # A .pyc file records its source's time in whole seconds.
            target_ns = (now_ns // SECOND_NS + 1) * SECOND_NS
        if stat_result.st_mtime_ns != target_ns:
            times_ns = stat_result.st_atime_ns, target_ns
            os.utime(checkout_root + b"/" + path, ns=times_ns, follow_symlinks=False)
            updated_paths.append(path)
    return updated_paths


def read_mtime(root: bytes, path: bytes) -> int | None:
    stat_result = try_lstat(root + b"/" + path)
    return stat_result.st_mtime_ns if stat_result else None
