"""The zygote process: forks supervisors for a worker, and kills the orphans of one that dies."""

import functools
import gc
import os
import select
import signal
import socket
import sys

from . import kernel, landlock, process_tree, supervisor
from .wire import receive_message


class Zygote:
    def __init__(self, subreaper: bool) -> None:
        self._subreaper = subreaper
        self._channels: dict[int, socket.socket] = {}
        """By supervisor pid. Kept open, so that the worker reads EOF only after the orphans are killed."""

    def serve(self, worker: socket.socket) -> None:
        sigchld_fd = process_tree.create_sigchld_fd()
        polled_fds = [sigchld_fd, worker.fileno()]
        while worker.fileno() in polled_fds or self._channels:
            ready_fds = select.select(polled_fds, [], [])[0]
            if sigchld_fd in ready_fds:
                os.read(sigchld_fd, 4096)
                self._reap_supervisors()
            if worker.fileno() in ready_fds:
                (kind, *body), fds = receive_message(worker)
                if kind == "closed":
                    polled_fds.remove(worker.fileno())
                elif kind == "preload":
                    _get_port_ruleset(*body)
                elif fds:
                    self._fork_supervisor(socket.socket(fileno=fds[0]), *body)

    def _fork_supervisor(
        self, channel: socket.socket, denied_ports: frozenset[int], uses_namespaces: bool
    ) -> None:
        try:
            port_ruleset_fd = _get_port_ruleset(denied_ports, uses_namespaces)
            keep_fds = [channel.fileno()] if port_ruleset_fd is None else [channel.fileno(), port_ruleset_fd]
            target = functools.partial(supervisor.run_supervisor, channel, port_ruleset_fd, self._subreaper)
            self._channels[process_tree.fork_session(target, keep_fds)] = channel
        except OSError as error:
            print(f"sealrun: cannot start a supervisor: {error}", file=sys.stderr)
            channel.close()

    def _reap_supervisors(self) -> None:
        statuses = {
            pid: status for pid, status in process_tree.reap_children().items() if pid in self._channels
        }
        channels = [self._channels.pop(pid) for pid in statuses]
        if self._subreaper and any(statuses.values()):
            process_tree.kill_descendants(excluded_pids=self._channels)
        for channel in channels:
            channel.close()


@functools.cache
def _get_port_ruleset(denied_ports: frozenset[int], uses_namespaces: bool) -> int | None:
    return landlock.create_port_ruleset(denied_ports, uses_namespaces) if denied_ports else None


def main() -> None:
    subreaper = sys.argv[1] == "subreaper"
    if subreaper:
        kernel.become_subreaper("sealrun-zygote")
    # A service manager signals every process at once. Supervisors must outlive the worker to clean up.
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    gc.freeze()  # Otherwise garbage collection would dirty the copy-on-write pages in every fork.
    worker = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null, so that no fork keeps the worker's socket open.
    Zygote(subreaper).serve(worker)
    os._exit(0)
