"""The supervisor process: enforces the timeout of one process tree at a time, kills it, reports its exit."""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from . import kernel, launcher, process_tree
from .syscall_supervisor import SyscallSupervisor
from .wire import SandboxRules, SpawnRequest, TreeExit, close_fds, receive_message, send_message

_MAX_ORPHAN_GRACE_SECONDS = 1.0
"""The maximum grace period for processes that remain after their command has exited."""


def run_supervisor(worker: socket.socket, port_ruleset_fd: int | None, subreaper: bool) -> None:
    if subreaper:
        kernel.become_subreaper("sealrun-supervisor")
    (kind, *body), _ = receive_message(worker)
    if kind == "closed":
        return
    rules = SandboxRules(*body) if body else None
    parent_end, child_end = socket.socketpair()
    keep_fds = [child_end.fileno()] if port_ruleset_fd is None else [child_end.fileno(), port_ruleset_fd]
    launcher_pid = process_tree.fork_session(
        lambda: launcher.run_launcher(child_end, rules, port_ruleset_fd, subreaper), keep_fds
    )
    child_end.close()
    message, listener_fds = receive_message(parent_end)
    if message != ("ready",):
        send_message(worker, message)
        os.waitpid(launcher_pid, 0)
        return
    syscall_supervisor = SyscallSupervisor(listener_fds[0], rules) if listener_fds and rules else None
    send_message(worker, ("ready", launcher_pid))
    Supervisor(worker, parent_end, launcher_pid, syscall_supervisor, subreaper).serve()
    with suppress(ChildProcessError):
        if os.waitpid(launcher_pid, os.WNOHANG)[0] == 0:
            os.kill(launcher_pid, signal.SIGKILL)
            os.waitpid(launcher_pid, 0)


class TreeState:
    """The state of one command and its descendants."""

    def __init__(self, request: SpawnRequest) -> None:
        self.grace_seconds = request.grace
        self.deadline = time.monotonic() + request.timeout
        """The monotonic time of the next termination step."""
        self.pid: int | None = None
        self.exit_code: int | None = None
        self.stop_reason: str | None = None
        self.is_sigterm_sent = False
        self.killed_at: float | None = None
        self.orphans: set[tuple[int, int]] = set()


class Supervisor:
    def __init__(
        self,
        worker: socket.socket,
        channel: socket.socket,
        launcher_pid: int,
        syscall_supervisor: SyscallSupervisor | None,
        subreaper: bool,
    ) -> None:
        self._worker, self._launcher, self._launcher_pid = worker, channel, launcher_pid
        self._syscall_supervisor, self._subreaper = syscall_supervisor, subreaper
        self._tree: TreeState | None = None
        self._is_serving = True
        self._sigchld_fd = process_tree.create_sigchld_fd()
        self._handlers = {
            channel.fileno(): self._handle_launcher_message,
            worker.fileno(): self._handle_worker_message,
            self._sigchld_fd: self._handle_sigchld,
        }
        if syscall_supervisor:
            self._handlers[syscall_supervisor.listener_fd] = syscall_supervisor.handle_notification
        self._poll = select.poll()
        for fd in self._handlers:
            self._poll.register(fd, select.POLLIN)

    def serve(self) -> None:
        listener_fd = self._syscall_supervisor.listener_fd if self._syscall_supervisor else None
        while self._is_serving:
            timeout_ms = (
                min(max(self._tree.deadline - time.monotonic(), 0), 3600) * 1000 if self._tree else None
            )
            for fd, events in self._poll.poll(timeout_ms):
                if fd == listener_fd and not events & select.POLLIN:
                    self._poll.unregister(fd)  # No process uses the seccomp filter any longer.
                else:
                    self._handlers[fd]()
                    if fd == self._worker.fileno() or not self._is_serving:
                        break  # The other events may be stale by now.
            if self._tree and time.monotonic() >= self._tree.deadline:
                self._escalate(self._tree)

    def _handle_worker_message(self) -> None:
        (kind, *body), fds = receive_message(self._worker)
        if kind == "run":
            self._tree = TreeState(SpawnRequest(*body))
            with suppress(ConnectionError):
                send_message(self._launcher, (kind, *body), fds)
            close_fds(fds)
        elif kind == "stop" and self._tree:
            self._stop(self._tree, *body)
        elif kind == "closed":
            self._abort()

    def _handle_launcher_message(self) -> None:
        (kind, *body), _ = receive_message(self._launcher)
        tree = self._tree
        if kind == "closed" or not tree:
            self._abort()
        elif kind == "started":
            tree.pid = body[0]
        elif kind == "failed":
            self._report((kind, *body))
        elif kind == "empty":
            self._finish(tree)
        else:
            tree.exit_code, is_empty = body
            if is_empty if self._subreaper else not self._signal_group(tree, 0):
                self._finish(tree)
            elif not tree.is_sigterm_sent:
                self._terminate(tree, min(tree.grace_seconds, _MAX_ORPHAN_GRACE_SECONDS))

    def _handle_sigchld(self) -> None:
        os.read(self._sigchld_fd, 4096)
        process_tree.reap_children()

    def _stop(self, tree: TreeState, reason: str, grace_seconds: float) -> None:
        if tree.exit_code is None:
            tree.stop_reason = tree.stop_reason or reason
        if tree.is_sigterm_sent:
            tree.deadline = min(tree.deadline, time.monotonic() + grace_seconds)
            return
        if tree.pid is None and select.select([self._launcher], [], [], process_tree.KILL_TIMEOUT_SECONDS)[0]:
            self._handle_launcher_message()  # A signal sent before the spawn would miss it.
        if self._tree is tree:
            self._terminate(tree, grace_seconds)

    def _terminate(self, tree: TreeState, grace_seconds: float) -> None:
        tree.is_sigterm_sent, tree.deadline = True, time.monotonic() + grace_seconds
        processes = self._scan_processes(tree)
        # A stopped process handles SIGTERM only after SIGCONT.
        for signal_number in (signal.SIGTERM, signal.SIGCONT):
            if self._subreaper:
                process_tree.signal_processes(processes, signal_number)
            else:
                self._signal_group(tree, signal_number)

    def _escalate(self, tree: TreeState) -> None:
        now = time.monotonic()
        if not tree.is_sigterm_sent:
            self._stop(tree, "timeout", tree.grace_seconds)
        elif tree.killed_at is not None and now > tree.killed_at + process_tree.KILL_TIMEOUT_SECONDS:
            self._abort()
        else:
            tree.killed_at, tree.deadline = tree.killed_at or now, now + process_tree.KILL_RETRY_SECONDS
            if self._subreaper:
                process_tree.kill_processes(self._scan_processes(tree), self._launcher_pid)
            else:
                self._signal_group(tree, signal.SIGKILL)
                if tree.exit_code is not None:
                    self._finish(tree)

    def _scan_processes(self, tree: TreeState) -> list[process_tree.ProcessStat]:
        processes = process_tree.list_descendants(self._launcher_pid) if self._subreaper else []
        expected_pids = (1, tree.pid)  # The init of a PID namespace, and the command.
        tree.orphans.update(
            (process.pid, process.start_ticks)
            for process in processes
            if not process.is_zombie
            and process_tree.read_namespace_pid(process.pid) not in (*expected_pids, None)
        )
        return processes

    def _signal_group(self, tree: TreeState, signal_number: int) -> bool:
        with suppress(OSError):
            if tree.pid:
                os.killpg(tree.pid, signal_number)
                return True
        return False

    def _abort(self) -> None:
        """Kill all descendants and stop serving: the worker or launcher exited, or SIGKILL had no effect."""
        self._is_serving = False
        if not (tree := self._tree):
            return
        if self._subreaper:
            survivors = process_tree.kill_descendants()
        else:
            survivors = []
            self._signal_group(tree, signal.SIGKILL)
        self._finish(tree, tuple(str(process) for process in survivors[:20]))

    def _finish(self, tree: TreeState, survivors: tuple[str, ...] = ()) -> None:
        exit_code = -signal.SIGKILL.value if tree.exit_code is None else tree.exit_code
        tree_exit = TreeExit(exit_code, tree.stop_reason, survivors, len(tree.orphans), self._is_serving)
        self._report(("finished", *tree_exit))

    def _report(self, message: tuple[Any, ...]) -> None:
        self._tree = None
        with suppress(ConnectionError):
            send_message(self._worker, message)
