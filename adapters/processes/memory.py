"""A single polling monitor that enforces the memory limit of every running process tree."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.025, 0.5
_TARGET_CPU_FRACTION = 0.015
_PID_CACHE_TTL_SECONDS = 2
"""A pid is assumed not to be reused within this interval."""


class MemoryMonitor:
    """Caches each process's root, which never changes, so that later polls read only monitored processes."""

    def __init__(self) -> None:
        self._limits_by_root: dict[int, tuple[int, Callable[[], None]]] = {}
        self._new_root_pids: set[int] = set()
        self._last_scan_time = 0.0
        self._root_by_pid: dict[int, int | None] = {}
        self._processes_by_pid: dict[int, psutil.Process] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, root_pid: int, limit_bytes: int, on_limit_exceeded: Callable[[], None]) -> None:
        """Call `on_limit_exceeded` when the descendants of `root_pid` use more than `limit_bytes`."""
        self._limits_by_root[root_pid] = (limit_bytes, on_limit_exceeded)
        self._new_root_pids.add(root_pid)
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_MIN_POLL_SECONDS, self._poll_usage)

    def remove(self, root_pid: int) -> None:
        self._limits_by_root.pop(root_pid, None)

    def _poll_usage(self) -> None:
        self._timer = None
        new_root_pids, self._new_root_pids = self._new_root_pids, set()
        if not self._limits_by_root:
            return
        start_cpu_time = time.thread_time()
        try:
            # Skip the scan if every tree started since the last poll, so short commands never incur one.
            trees = self._scan_trees() if self._limits_by_root.keys() - new_root_pids else {}
            for root_pid, processes in trees.items():
                limit_bytes, on_limit_exceeded = self._limits_by_root[root_pid]
                # RSS counts shared pages once per fork, so confirm an excess with PSS, which is slower.
                if (
                    sum(map(_read_rss_bytes, processes)) > limit_bytes
                    and sum(map(_read_pss_bytes, processes)) > limit_bytes
                ):
                    on_limit_exceeded()
        finally:
            target_delay_seconds = (time.thread_time() - start_cpu_time) / _TARGET_CPU_FRACTION
            delay_seconds = min(max(target_delay_seconds, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(delay_seconds, self._poll_usage)

    def _scan_trees(self) -> dict[int, list[psutil.Process]]:
        if time.monotonic() - self._last_scan_time > _PID_CACHE_TTL_SECONDS:
            self._root_by_pid, self._processes_by_pid = {}, {}
        self._last_scan_time = time.monotonic()
        pids = set(psutil.pids())
        for pid in self._root_by_pid.keys() - pids:
            del self._root_by_pid[pid]
            self._processes_by_pid.pop(pid, None)
        for pid in pids - self._root_by_pid.keys():
            self._resolve_root(pid)
        trees: dict[int, list[psutil.Process]] = {}
        for pid, process in self._processes_by_pid.items():
            if (root_pid := self._root_by_pid[pid]) in self._limits_by_root:
                trees.setdefault(root_pid, []).append(process)
        return trees

    def _resolve_root(self, pid: int) -> None:
        ancestors: dict[int, psutil.Process] = {}
        try:
            while (
                pid
                and pid not in self._limits_by_root
                and pid not in self._root_by_pid
                and pid not in ancestors
            ):
                ancestors[pid] = psutil.Process(pid)
                pid = ancestors[pid].ppid()
        except psutil.NoSuchProcess:
            return  # An ancestor has just exited. The next poll finds the new parent.
        except psutil.AccessDenied:
            pass
        root_pid = pid if pid in self._limits_by_root else self._root_by_pid.get(pid)
        self._root_by_pid.update(dict.fromkeys(ancestors, root_pid))
        if root_pid:
            self._processes_by_pid.update(ancestors)


def _read_rss_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def _read_pss_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error, AttributeError):  # PSS is available only on Linux.
        return int(process.memory_full_info().pss)
    return _read_rss_bytes(process)
