"""Start, find and stop the `temporal server start-dev` process, and reserve its ports."""

import contextlib
import json
import socket
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.state_directory import SERVER_RECORD_NAME
from sealrun.contracts.failures import SealrunError

START_TIMEOUT_SECONDS = 30
STOP_TIMEOUT_SECONDS = 30
DYNAMIC_CONFIG = {
    "system.enableActivityEagerExecution": "true",
    "matching.numTaskqueueReadPartitions": "1",
    "matching.numTaskqueueWritePartitions": "1",
    "history.transferProcessorMaxPollRPS": "1000",
}


@dataclass(frozen=True)
class ServerProcess:
    pid: int
    database: str
    port: int
    ui_port: int
    codec_port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def find_process(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if {"start-dev", self.database} <= set(process.cmdline()):  # Else the pid was reused.
                return process
        return None

    def list_ports(self) -> frozenset[int]:
        """Return every listening port, including the random ones of the server's internal services."""
        with contextlib.suppress(psutil.Error):
            if process := self.find_process():
                return frozenset(c.laddr.port for c in process.net_connections("tcp") if c.status == "LISTEN")
        return frozenset()


def build_server_arguments(database: Path, port: int) -> list[str]:
    config_arguments = [
        argument
        for key, value in DYNAMIC_CONFIG.items()
        for argument in ("--dynamic-config-value", f"{key}={value}")
    ]
    return [
        *("server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), "--log-level", "error"),
        *("--db-filename", str(database), "--sqlite-pragma", "journal_mode=WAL", *config_arguments),
    ]


def start_server(binary: Path, directory: Path) -> ServerProcess:
    """Start the server without waiting, or return the one still running. Reuse the previous ports if free."""
    previous = read_server_record(directory)
    if previous and previous.find_process():
        return previous
    preferred_ports = (previous.port, previous.ui_port, previous.codec_port) if previous else (0, 0, 0)
    port, ui_port, codec_port = reserve_ports(*preferred_ports)
    database = directory / "temporal.db"
    with (directory / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [binary, *build_server_arguments(database, port), "--ui-port", str(ui_port)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            umask=0o077,
            start_new_session=True,
        )
    (directory / "server.log").chmod(0o600)
    server = ServerProcess(process.pid, str(database), port, ui_port, codec_port)
    write_private_file(directory / SERVER_RECORD_NAME, json.dumps(asdict(server)).encode())
    return server


def wait_for_server(server: ServerProcess, directory: Path) -> frozenset[int]:
    """Wait until `server` listens on all its ports, and return them. It opens the UI port last."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while server.find_process() and time.monotonic() < deadline:
        if {server.port, server.ui_port} <= (ports := server.list_ports()):
            return ports
        time.sleep(0.02)
    lines = (directory / "server.log").read_text(errors="replace").strip().splitlines() or ["no output"]
    # The last lines of a panic are its stack trace, so prefer the first error line.
    cause = next((line for line in lines if "error" in line.lower()), lines[-1])
    raise SealrunError("INVALID_CONFIG", f"the Temporal server did not start: {cause[:300]}")


def stop_server(directory: Path) -> bool:
    """Kill the server, or return False if none runs.

    SQLite's journal makes SIGKILL safe, and a graceful shutdown takes seconds.
    """
    server = read_server_record(directory)
    process = server and server.find_process()
    if not server or not process:
        return False
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        while not _has_exited(process) and time.monotonic() < deadline:
            time.sleep(0.005)
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0)
    return True


def _has_exited(process: psutil.Process) -> bool:
    # The main thread becomes a zombie before the other threads have released the ports.
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def reserve_ports(*preferred_ports: int) -> list[int]:
    """Reserve one loopback port for each preferred port: that port if it is free, else any. 0 means any."""
    with contextlib.ExitStack() as listeners:
        ports = []
        for port in preferred_ports:
            try:
                listener = socket.create_server(("127.0.0.1", port))
            except OSError:
                listener = socket.create_server(("127.0.0.1", 0))
            ports.append(listeners.enter_context(listener).getsockname()[1])
            _leave_in_time_wait(listener)
        return ports


def _leave_in_time_wait(listener: socket.socket) -> None:
    """Close one connection to `listener` from the server side, which leaves its port in TIME_WAIT.

    The kernel then excludes the port from automatic allocation for a minute, while an explicit bind with
    SO_REUSEADDR succeeds. Otherwise an internal Temporal service can be allocated the server's `--port`.
    """
    with socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()


def read_server_record(directory: Path) -> ServerProcess | None:
    try:
        return ServerProcess(**json.loads((directory / SERVER_RECORD_NAME).read_bytes()))
    except FileNotFoundError:
        return None
