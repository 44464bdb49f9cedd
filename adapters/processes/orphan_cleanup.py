"""Fallback cleanup of orphans: kills processes that have the attempt's id in their environment."""

import os
import time
from contextlib import suppress

import psutil

from sealrun.adapters.processes.supervisor.process_tree import KILL_RETRY_SECONDS, KILL_TIMEOUT_SECONDS

ATTEMPT_ID_VARIABLE = "OBVERSA_ATTEMPT_ID"


def kill_marked_processes(attempt_id: str) -> tuple[int, tuple[str, ...]]:
    """Kill each process marked with `attempt_id`, and its descendants. Return their count and any survivors.

    Blocks, and scans every process. Use it only when no supervisor has confirmed that the tree exited.
    """
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    killed: dict[psutil.Process, str] = {}
    while remaining := _find_marked_processes(attempt_id) | set(filter(_is_alive, killed)):
        if killed and time.monotonic() > deadline:
            return len(killed), tuple(killed.get(process, f"pid {process.pid}") for process in remaining)
        for process in remaining:
            with suppress(psutil.Error):
                killed[process] = f"{process.name()} (pid {process.pid})"
                process.kill()  # psutil checks the start time, so a reused pid is safe.
        time.sleep(KILL_RETRY_SECONDS)
    return len(killed), ()


def _find_marked_processes(attempt_id: str) -> set[psutil.Process]:
    matches: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process not in matches and process.environ().get(ATTEMPT_ID_VARIABLE) == attempt_id:
                matches.update([process, *process.children(recursive=True)])
    return {process for process in matches if process.pid != os.getpid() and _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
