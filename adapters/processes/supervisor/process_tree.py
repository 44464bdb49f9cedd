"""Process tree operations: forking, and listing, signalling and reaping descendants."""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

KILL_TIMEOUT_SECONDS = 1.0
"""A process that is still running this long after SIGKILL is reported as a survivor."""
KILL_RETRY_SECONDS = 0.01


class ProcessStat(NamedTuple):
    pid: int
    start_ticks: int
    name: str
    parent_pid: int
    group_id: int
    is_zombie: bool

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def list_descendants(root_pid: int, excluded_pids: Collection[int] = ()) -> list[ProcessStat]:
    """Return the descendants of `root_pid`, parents first, omitting the subtrees of `excluded_pids`."""
    children: dict[int, list[ProcessStat]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (process := _read_process_stat(int(name))) and process.pid not in excluded_pids:
            children.setdefault(process.parent_pid, []).append(process)
    processes = children.pop(root_pid, [])
    for process in processes:
        processes += children.pop(process.pid, [])
    return processes


def signal_processes(processes: Iterable[ProcessStat], signal_number: int) -> None:
    for process in processes:
        current = _read_process_stat(process.pid)
        if current and current.start_ticks == process.start_ticks:
            with suppress(OSError):
                os.kill(process.pid, signal_number)


def kill_processes(processes: Collection[ProcessStat], excluded_group_id: int) -> None:
    # killpg is atomic, so it also reaches a process that forks faster than /proc can be scanned.
    # Each tree has a separate session, so its process groups contain no unrelated process.
    for group_id in {process.group_id for process in processes} - {excluded_group_id, os.getpgrp()}:
        if group_id > 1:
            with suppress(OSError):
                os.killpg(group_id, signal.SIGKILL)
    signal_processes(processes, signal.SIGKILL)


def kill_descendants(excluded_pids: Collection[int] = ()) -> list[ProcessStat]:
    """Kill and reap all descendants except the subtrees of `excluded_pids`. Return the survivors."""
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    while (remaining := list_descendants(os.getpid(), excluded_pids)) and time.monotonic() < deadline:
        kill_processes(remaining, os.getpgrp())
        time.sleep(KILL_RETRY_SECONDS)
        for process in remaining:
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
    return remaining


def reap_children() -> dict[int, int]:
    """Return the wait status of each exited child by pid. Send SIGCONT to each stopped child."""
    statuses = {}
    with suppress(ChildProcessError):
        while (wait_result := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if os.WIFSTOPPED(wait_result[1]):
                os.kill(wait_result[0], signal.SIGCONT)
            else:
                statuses[wait_result[0]] = wait_result[1]
    return statuses


def create_sigchld_fd() -> int:
    """Return a file descriptor that becomes readable when a child exits or stops."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    return read_fd


def fork_session(target: Callable[[], None], keep_fds: Collection[int]) -> int:
    """Run `target` in a child with a new session, closing all descriptors except 0 to 2 and `keep_fds`."""
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        os.setsid()
        for name in os.listdir("/dev/fd"):
            if int(name) > 2 and int(name) not in keep_fds:
                with suppress(OSError):
                    os.close(int(name))
        target()
        os._exit(0)
    except ConnectionError:
        pass  # The peer has exited. The parent process cleans up.
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def read_namespace_pid(pid: int) -> int | None:
    """Return the id of process `pid` in its innermost PID namespace, or None if it has exited."""
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        return next((int(line.split()[-1]) for line in file if line.startswith(b"NSpid:")), pid)
    return None


def _read_process_stat(pid: int) -> ProcessStat | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(2048).rpartition(b") ")
    except OSError:
        return None
    if not (fields := tail.split()):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    return ProcessStat(pid, int(fields[19]), name, int(fields[1]), int(fields[2]), fields[0] == b"Z")
