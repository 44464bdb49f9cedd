"""The worker's pool of supervisor processes: starts the zygote, and reuses idle supervisors."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sealrun.adapters.processes.sandbox_plan import LauncherRules
from sealrun.adapters.processes.supervisor import wire

_MAX_IDLE_SUPERVISORS = 64
_IDLE_TIMEOUT_SECONDS = 120
# This many idle supervisors never expire, because applying Landlock rules to a new launcher is slow.
_MIN_IDLE_SUPERVISORS = 4
_BOOTSTRAP_SCRIPT = "import sys; sys.path.append(sys.argv[2]); from supervisor.zygote import main; main()"


@dataclass(eq=False)
class SupervisorConnection:
    channel: socket.socket
    launcher_rules: LauncherRules | None
    launcher_pid: int = 0
    """The pid of the parent of its commands, or 0 until the supervisor is ready."""
    idle_since: float = 0

    async def send(self, message: tuple[Any, ...], fds: Sequence[int] = ()) -> None:
        data = wire.encode_message(message)
        sent_bytes = socket.send_fds(self.channel, [data[: wire.FIRST_CHUNK_BYTES]], fds) if fds else 0
        if sent_bytes < len(data):
            await asyncio.get_running_loop().sock_sendall(self.channel, data[sent_bytes:])

    async def receive(self) -> tuple[Any, ...]:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        loop.add_reader(self.channel.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self.channel.fileno())
        # A supervisor's messages are short and arrive in one chunk.
        return wire.receive_message(self.channel)[0]

    @property
    def is_alive(self) -> bool:
        """An idle supervisor sends nothing, so a readable channel means that it has exited."""
        try:
            self.channel.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


class SupervisorPool:
    def __init__(self, subreaper: bool) -> None:
        self._subreaper = subreaper
        self._zygote: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: list[SupervisorConnection] = []
        self._timer: asyncio.TimerHandle | None = None

    def ensure_zygote(self) -> socket.socket:
        """Return the socket to the zygote, after starting the zygote if it is not running."""
        if self._zygote and self._zygote[0].poll() is None:
            return self._zygote[1]
        if self._zygote:
            self._zygote[1].close()
        parent_end, child_end = socket.socketpair()
        mode = "subreaper" if self._subreaper else "group"
        python_command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP_SCRIPT]
        with child_end:
            process = subprocess.Popen(
                [*python_command, mode, str(Path(__file__).parent)],
                stdin=child_end.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
                start_new_session=True,
            )
        self._zygote = (process, parent_end)
        return parent_end

    def acquire(self, launcher_rules: LauncherRules | None) -> SupervisorConnection:
        """Return an idle supervisor with equal `launcher_rules`, or else a new one that is not yet ready."""
        for supervisor in reversed(self._idle.copy()):
            if supervisor.launcher_rules == launcher_rules:
                self._idle.remove(supervisor)
                if supervisor.is_alive:
                    return supervisor
                supervisor.channel.close()
        parent_end, child_end = socket.socketpair()
        port_rules = (
            (launcher_rules.denied_ports, launcher_rules.rules.uses_namespaces)
            if launcher_rules
            else (frozenset(), False)
        )
        with child_end:
            wire.send_message(self.ensure_zygote(), ("fork", *port_rules), [child_end.fileno()])
        parent_end.setblocking(False)
        return SupervisorConnection(parent_end, launcher_rules)

    def release(self, supervisor: SupervisorConnection) -> None:
        supervisor.idle_since = time.monotonic()
        self._idle.append(supervisor)
        if len(self._idle) > _MAX_IDLE_SUPERVISORS:
            self._idle.pop(0).channel.close()
        if not self._timer and len(self._idle) > _MIN_IDLE_SUPERVISORS:
            self._evict_expired()

    def evict_by_rules(self, launcher_rules: LauncherRules) -> None:
        for supervisor in [idle for idle in self._idle if idle.launcher_rules == launcher_rules]:
            self._idle.remove(supervisor)
            supervisor.channel.close()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._idle:
            self._idle.pop().channel.close()
        if self._zygote:
            (process, channel), self._zygote = self._zygote, None
            channel.close()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, 5)

    def _evict_expired(self) -> None:
        while (
            len(self._idle) > _MIN_IDLE_SUPERVISORS
            and self._idle[0].idle_since < time.monotonic() - _IDLE_TIMEOUT_SECONDS
        ):
            self._idle.pop(0).channel.close()
        loop = asyncio.get_running_loop()
        self._timer = (
            loop.call_later(_IDLE_TIMEOUT_SECONDS, self._evict_expired)
            if len(self._idle) > _MIN_IDLE_SUPERVISORS
            else None
        )
