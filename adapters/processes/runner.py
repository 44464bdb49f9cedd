"""`ProcessRunner`: runs sandboxed process trees under limits, and returns after every process has exited."""

import asyncio
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, Self

from sealrun.adapters.processes.environment import build_child_environment, list_secret_values
from sealrun.adapters.processes.exit_status import ProcessExit, StopReason, build_start_error
from sealrun.adapters.processes.memory import MemoryMonitor
from sealrun.adapters.processes.orphan_cleanup import kill_marked_processes
from sealrun.adapters.processes.pool import SupervisorConnection, SupervisorPool
from sealrun.adapters.processes.sandbox_plan import LauncherRules, PlannerFactory, SandboxPlan, is_confined
from sealrun.adapters.processes.short_paths import PathShortener
from sealrun.adapters.processes.spec import BackendName, ProcessSpec
from sealrun.adapters.processes.streams import ProcessStreams, SecretSource, Sink, StreamConfig, StreamFilter
from sealrun.adapters.processes.supervisor import landlock, wire
from sealrun.contracts.failures import SealrunError

_REPLY_TIMEOUT_SECONDS = 5
"""How long past its deadline a supervisor may reply before the worker cleans up without it."""
_START_TIMEOUT_SECONDS = 60
_MAX_CANCEL_GRACE_SECONDS = 5
"""Caps a node's `grace` when the call is cancelled."""
_SIGKILL_EXIT_CODE = -9


class Runner(Protocol):
    async def run(
        self,
        process_spec: ProcessSpec,
        argv: Sequence[str],
        *,
        engine_variables: Mapping[str, str] = ...,
        stdin: bytes = ...,
        get_secrets: SecretSource = ...,
        stdout_log_filter: StreamFilter | None = ...,
        on_stdout: Sink,
        on_stderr: Sink,
        stop: asyncio.Event | None = ...,
    ) -> ProcessExit: ...


class ProcessRunner:
    """One per worker, created as `ProcessRunner(SandboxPlanner)`.

    For tests, `_subreaper=False` simulates macOS and `_abi` an older Linux.
    """

    def __init__(
        self,
        create_planner: PlannerFactory,
        *,
        _subreaper: bool = sys.platform == "linux",
        _abi: int | None = None,
    ) -> None:
        self.reaped_count = 0
        """The number of orphaned descendants that cleanup has terminated."""
        self._subreaper = _subreaper
        self._abi = (landlock.get_abi_version() if _abi is None else _abi) if _subreaper else 0
        self._pool = SupervisorPool(_subreaper)
        self._planner = create_planner(self._abi, self._pool.evict_by_rules)
        self._memory_monitor = MemoryMonitor()
        self._short_paths = PathShortener()
        self._active_calls: dict[asyncio.Task[ProcessExit], _Call] = {}

    async def __aenter__(self) -> Self:
        self._pool.ensure_zygote()
        return self

    async def __aexit__(self, *_: object) -> None:
        for call in self._active_calls.values():
            call.stop("requested", _MAX_CANCEL_GRACE_SECONDS)
        if self._active_calls:
            await asyncio.wait(self._active_calls)
        await self._pool.close()
        self._short_paths.close()

    def preload_port_rules(self, denied_ports: frozenset[int], backend: BackendName) -> None:
        """Build the ruleset for `denied_ports` in the background, so that the first attempt does not wait."""
        if self._abi >= landlock.ABI_PORTS:
            wire.send_message(self._pool.ensure_zygote(), ("preload", denied_ports, backend == "namespaces"))

    async def run(
        self,
        process_spec: ProcessSpec,
        argv: Sequence[str],
        *,
        engine_variables: Mapping[str, str] = {},
        stdin: bytes = b"",
        get_secrets: SecretSource = tuple,
        stdout_log_filter: StreamFilter | None = None,
        on_stdout: Sink,
        on_stderr: Sink,
        stop: asyncio.Event | None = None,
    ) -> ProcessExit:
        """Run `argv`. Return only after it and all its descendants have exited, even if cancelled.

        `on_stdout` and `on_stderr` receive raw bytes, at most `max_output` in total. If one raises, the tree
        is stopped and the exception is raised here. Setting `stop` terminates the tree with a grace period.
        `get_secrets` returns values to redact in the log besides those of `process_spec`, and is called for
        each chunk of output.
        """
        stream_config = StreamConfig(stdin, on_stdout, on_stderr, stdout_log_filter, get_secrets)
        call = _Call(process_spec, argv, stream_config)
        plan, scratch = self._planner.prepare_spawn(process_spec), process_spec.scratch
        if process_spec.sandbox:
            scratch = plan.temporary_directory or self._short_paths.shorten(scratch)
        env = build_child_environment(
            process_spec, plan.variables, engine_variables, scratch, plan.python_hook
        )
        mounts = tuple(map(tuple, plan.mounts))
        request = _build_spawn_request(process_spec, argv, env)._replace(mounts=mounts)
        task = asyncio.create_task(self._execute_call(call, plan, request))
        self._active_calls[task] = call
        task.add_done_callback(self._active_calls.pop)
        stop_task = asyncio.create_task(call.stop_on_event(stop)) if stop else None
        try:
            return await _wait_shielded(task, call)
        finally:
            if stop_task:
                stop_task.cancel()

    async def _execute_call(
        self, call: "_Call", plan: SandboxPlan, request: wire.SpawnRequest
    ) -> ProcessExit:
        try:
            with call.streams as streams:
                supervisor = await self._acquire_supervisor(call, plan.launcher_rules)
                code, stop_reason, survivors = await self._supervise_call(call, supervisor, request)
                streams.drain()
        except OSError as error:
            raise SealrunError("UNKNOWN", f"Cannot run {call.program!r}: {error}") from error
        if streams.error:
            raise streams.error
        if streams.is_limit_exceeded and stop_reason in (None, "requested"):
            stop_reason = "output"
        return ProcessExit(
            code=code if code >= 0 else None,
            signal=-code if code < 0 else None,
            stop_reason=stop_reason,
            seconds=time.monotonic() - call.start_time,
            survivors=survivors,
            confined=is_confined(call.process_spec, self._abi),
        )

    async def _acquire_supervisor(
        self, call: "_Call", launcher_rules: LauncherRules | None
    ) -> SupervisorConnection:
        supervisor = self._pool.acquire(launcher_rules)
        if supervisor.launcher_pid:
            return supervisor
        try:
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                await supervisor.send(("rules", *(launcher_rules.rules if launcher_rules else ())))
                kind, *body = await supervisor.receive()
            if kind == "failed":
                raise build_start_error(body[0], body[1], call.program, call.process_spec.cwd, True)
            if kind != "ready":
                raise SealrunError("UNKNOWN", "The attempt's supervisor did not start. See the worker's log.")
        except BaseException:
            supervisor.channel.close()
            raise
        supervisor.launcher_pid = body[0]
        return supervisor

    async def _supervise_call(
        self, call: "_Call", supervisor: SupervisorConnection, request: wire.SpawnRequest
    ) -> tuple[int, StopReason | None, tuple[str, ...]]:
        is_reusable = False
        self._memory_monitor.add(
            supervisor.launcher_pid, call.process_spec.limits.max_memory, lambda: call.stop("memory")
        )
        try:
            call.streams.open()
            kind, *body = await call.execute_request(supervisor, request)
            tree_exit = (
                wire.TreeExit(*body)
                if kind == "finished"
                else wire.TreeExit(_SIGKILL_EXIT_CODE, call.stop_reason)
            )
            is_reusable = kind == "failed" or tree_exit.is_supervisor_reusable
        finally:
            self._memory_monitor.remove(supervisor.launcher_pid)
            if is_reusable:
                self._pool.release(supervisor)
            else:
                supervisor.channel.close()  # A supervisor that is still running kills its tree on EOF.
        if kind == "failed":
            raise build_start_error(
                body[0], body[1], call.program, call.process_spec.cwd, bool(supervisor.launcher_rules)
            )
        self.reaped_count += tree_exit.orphan_count
        survivors = tree_exit.survivors
        if kind != "finished" or not self._subreaper:
            orphan_count, survivors = await asyncio.to_thread(
                kill_marked_processes, call.process_spec.attempt_id
            )
            self.reaped_count += orphan_count
        return tree_exit.exit_code, tree_exit.stop_reason, survivors


class _Call:
    """The state of one `ProcessRunner.run` call, including its stop request."""

    def __init__(self, process_spec: ProcessSpec, argv: Sequence[str], stream_config: StreamConfig) -> None:
        secrets = list_secret_values(process_spec)
        if not argv or not argv[0]:
            raise SealrunError("BAD_INPUT", "The command is empty. Name a program to run.")
        self.process_spec, self.program, self.start_time = process_spec, argv[0], time.monotonic()
        self.streams = ProcessStreams(
            stream_config, process_spec.limits.max_output, process_spec.log, secrets, self.stop
        )
        self.stop_reason: StopReason | None = None
        self._grace_seconds = math.inf
        self._supervisor: SupervisorConnection | None = None

    def stop(self, reason: StopReason, max_grace_seconds: float = math.inf) -> None:
        # A tree that exceeded a limit gets no grace period, during which it would exceed it further.
        grace_seconds = min(self.process_spec.limits.grace, max_grace_seconds) if reason == "requested" else 0
        if grace_seconds < self._grace_seconds:
            self.stop_reason, self._grace_seconds = self.stop_reason or reason, grace_seconds
            self._send_stop()

    async def stop_on_event(self, event: asyncio.Event) -> None:
        await event.wait()
        self.stop("requested")

    async def execute_request(
        self, supervisor: SupervisorConnection, request: wire.SpawnRequest
    ) -> tuple[Any, ...]:
        """Send `request` to `supervisor`, and return its final message for that request."""
        remaining_seconds = self.start_time + request.timeout - time.monotonic()
        try:
            async with asyncio.timeout(max(remaining_seconds, 0) + request.grace + _REPLY_TIMEOUT_SECONDS):
                await supervisor.send(
                    ("run", *request._replace(timeout=remaining_seconds)), self.streams.child_fds
                )
                self.streams.close_child_fds()
                self._supervisor = supervisor
                self._send_stop()
                return await supervisor.receive()
        except TimeoutError:
            self.stop_reason = self.stop_reason or "timeout"
            return ("closed",)
        except ConnectionError:
            return ("closed",)
        finally:
            self._supervisor = None

    def _send_stop(self) -> None:
        if self._supervisor and self.stop_reason:
            with suppress(OSError):
                wire.send_message(self._supervisor.channel, ("stop", self.stop_reason, self._grace_seconds))


async def _wait_shielded(task: asyncio.Task[ProcessExit], call: _Call) -> ProcessExit:
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
            call.stop("requested", _MAX_CANCEL_GRACE_SECONDS)
    if cancellation:
        raise cancellation from None if task.cancelled() else task.exception()
    return task.result()


def _build_spawn_request(
    process_spec: ProcessSpec, argv: Sequence[str], env: dict[str, str]
) -> wire.SpawnRequest:
    if invalid_names := [name for name in env if not name or "=" in name]:
        raise SealrunError("BAD_INPUT", f"{invalid_names[0]!r} is not a valid environment variable name.")
    if not _is_valid_exec_string("".join((*argv, *env, *env.values()))):
        labelled_values = [(f"Argument {index}", text) for index, text in enumerate(argv)]
        labelled_values += [*((repr(name), name) for name in env), *env.items()]
        label = next(label for label, text in labelled_values if not _is_valid_exec_string(text))
        raise SealrunError(
            "BAD_INPUT", f"{label} contains a NUL or invalid Unicode, which cannot be passed to a program."
        )
    return wire.SpawnRequest(
        list(argv),
        env,
        os.fspath(process_spec.sandbox_cwd),
        process_spec.limits.timeout,
        process_spec.limits.grace,
    )


def _is_valid_exec_string(text: str) -> bool:
    try:
        return b"\0" not in text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return False
