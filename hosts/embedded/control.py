"""Start, find and stop the background process. Every command imports this, so keep its imports cheap."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

from sealrun.adapters.filesystem.locks import is_locked, lock_path
from sealrun.adapters.filesystem.state_directory import SERVER_RECORD_NAME, StateDirectory, Subdirectory
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.embedded.installation import Installation

START_TIMEOUT_SECONDS, STOP_TIMEOUT_SECONDS = 60, 20
ALIVE_LOCK = "alive.lock"
"""Held by the background process until it exits, so a reused pid is not mistaken for that process."""
BUSY_LOCK = "busy.lock"
"""Held by the worker while it runs activities, and by a command while it stops an idle worker."""
STARTING_LOCK = "starting.lock"


class WorkerInfo(NamedTuple):
    pid: int
    address: str
    ui: str
    codec: str


def get_server_directory(state_directory: StateDirectory) -> Path:
    return state_directory.ensure_subdirectory(Subdirectory.SERVER)


def get_key_path(state_directory: StateDirectory) -> Path:
    return get_server_directory(state_directory) / "key"


def get_info_path(state_directory: StateDirectory) -> Path:
    """Return the path of the `WorkerInfo` file, which exists from the worker's readiness to `shut_down`."""
    return get_server_directory(state_directory) / "worker.json"


def get_log_path(state_directory: StateDirectory) -> Path:
    return get_server_directory(state_directory) / "worker.log"


def find_worker(state_directory: StateDirectory) -> WorkerInfo | None:
    return _read_worker_info(state_directory) if _is_locked(state_directory, ALIVE_LOCK) else None


def find_current_worker(state_directory: StateDirectory) -> WorkerInfo | None:
    """Return the running worker, or None if there is none, it is being replaced or it is outdated."""
    worker = find_worker(state_directory)
    if not worker or _is_locked(state_directory, STARTING_LOCK) or _is_superseded(state_directory):
        return None
    return worker


def needs_restart(state_directory: StateDirectory) -> bool:
    """Return whether the worker crashed or is being replaced. `ensure_running` then returns its successor."""
    if _is_locked(state_directory, STARTING_LOCK):
        return True
    return _read_worker_info(state_directory) is not None and not _is_locked(state_directory, ALIVE_LOCK)


def is_embedded_address(state_directory: StateDirectory, address: str) -> bool:
    record_path = state_directory.root / Subdirectory.SERVER / SERVER_RECORD_NAME
    try:
        port = json.loads(record_path.read_bytes())["port"]
    except (OSError, ValueError):
        return False
    return address in (f"127.0.0.1:{port}", f"localhost:{port}")


def ensure_running(state_directory: StateDirectory) -> WorkerInfo:
    """Start the worker if needed. Replace an outdated worker if it is idle, and keep the server running."""
    from sealrun.hosts.embedded.binary import ensure_temporal_binary

    with hold_lock(state_directory, "control.lock"):
        if worker := find_current_worker(state_directory):
            return worker
        binary = ensure_temporal_binary()
        with hold_lock(state_directory, STARTING_LOCK):
            if worker := find_worker(state_directory):
                try:
                    with hold_lock(state_directory, BUSY_LOCK, blocking=False):
                        _stop_worker(state_directory, worker)
                except BlockingIOError:
                    return worker
            return _start_worker(state_directory, binary)


def shut_down(state_directory: StateDirectory) -> bool:
    """Stop the worker, and then the server. Return False if neither was running."""
    with hold_lock(state_directory, "control.lock"):
        worker = find_worker(state_directory)
        get_info_path(state_directory).unlink(missing_ok=True)
        if worker:
            _stop_worker(state_directory, worker)
        return _stop_server(state_directory) or worker is not None


def _start_worker(state_directory: StateDirectory, binary: Path) -> WorkerInfo:
    import subprocess

    from sealrun.adapters.filesystem.private_files import write_private_file

    get_info_path(state_directory).unlink(missing_ok=True)
    installation_json = json.dumps(Installation.current()._asdict())
    write_private_file(_get_installation_path(state_directory), installation_json.encode())
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    log_path = get_log_path(state_directory)
    with open(log_path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        log_offset = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sealrun.hosts.daemon.main", str(binary)],
            cwd=get_server_directory(state_directory),
            env=environment | {"SEALRUN_HOME": str(state_directory.root)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if worker := find_worker(state_directory):
            process.returncode = 0  # Suppress Popen's ResourceWarning: the process must keep running.
            return worker
        time.sleep(0.02)
    process.kill()
    process.wait()
    _stop_server(state_directory)
    with log_path.open("rb") as log:
        log.seek(log_offset)
        lines = log.read().decode(errors="replace").strip().splitlines() or ["timed out"]
    raise SealrunError("INVALID_CONFIG", f"the embedded worker did not start: {lines[-1]} (see {log_path})")


def _stop_worker(state_directory: StateDirectory, worker: WorkerInfo) -> None:
    for stop_signal in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker.pid, stop_signal)
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if not _is_locked(state_directory, ALIVE_LOCK):
                return
            time.sleep(0.01)


def hold_lock(
    state_directory: StateDirectory, name: str, *, blocking: bool = True
) -> contextlib.AbstractContextManager[int]:
    return lock_path(get_server_directory(state_directory) / name, blocking=blocking, create=True)


def _is_locked(state_directory: StateDirectory, lock_name: str) -> bool:
    return is_locked(get_server_directory(state_directory) / lock_name)


def _get_installation_path(state_directory: StateDirectory) -> Path:
    return get_server_directory(state_directory) / "installation.json"


def _is_superseded(state_directory: StateDirectory) -> bool:
    try:
        worker_installation = Installation(**json.loads(_get_installation_path(state_directory).read_bytes()))
    except (FileNotFoundError, TypeError):  # Keep a worker whose record is missing or has another format.
        return False
    return Installation.current().supersedes(worker_installation)


def _read_worker_info(state_directory: StateDirectory) -> WorkerInfo | None:
    try:
        return WorkerInfo(**json.loads(get_info_path(state_directory).read_bytes()))
    except FileNotFoundError:
        return None


def _stop_server(state_directory: StateDirectory) -> bool:
    from sealrun.hosts.embedded.server import stop_server

    return stop_server(get_server_directory(state_directory))
