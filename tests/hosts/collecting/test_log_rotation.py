import os
from datetime import UTC, datetime

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.collecting.sweeper import MAX_WORKER_LOG_BYTES, Sweeper
from sealrun.hosts.embedded import control


def test_line_logged_while_tail_is_flushed_is_retained(tmp_path, monkeypatch):
    state_directory = StateDirectory(tmp_path)
    path = control.get_log_path(state_directory)
    path.write_bytes(b"old\n" * (MAX_WORKER_LOG_BYTES // 4) + b"last\n")
    with path.open("ab", buffering=0) as log:
        lines = iter([b"concurrent\n"])
        monkeypatch.setattr(os, "fsync", lambda fd: log.write(next(lines, b"")))
        Sweeper(state_directory, datetime.now(UTC), dry_run=False).rotate_worker_log()
    assert path.read_bytes() == b"concurrent\n"
    assert path.with_suffix(".log.1").read_bytes().endswith(b"old\nlast\n")
