"""Probes whether a file system updates a file's ctime on a write through `mmap`. tmpfs does not."""

import mmap
import os
import tempfile
from functools import cache
from pathlib import Path

from sealrun.adapters.filesystem.stat_signature import wait_for_clock_tick


@cache
def detects_mapped_writes(directory: Path) -> bool:
    with tempfile.NamedTemporaryFile(dir=directory, prefix="probe-", buffering=0) as file:
        file.write(b"0")
        with mmap.mmap(file.fileno(), 1) as mapping:
            content = mapping[:1]  # On tmpfs, reading a page already maps it as writable.
            before_ns = os.fstat(file.fileno()).st_ctime_ns
            wait_for_clock_tick(directory)
            mapping[:1] = content
        return os.fstat(file.fileno()).st_ctime_ns != before_ns
