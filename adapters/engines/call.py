"""Run one engine call: validate the request, spawn the CLI and return a validated CallResult."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import structlog

from sealrun.adapters.engines.call_result import build_call_result
from sealrun.adapters.engines.chunk_redaction import ChunkRedactor
from sealrun.adapters.engines.engine import Call, Engine, Launch
from sealrun.adapters.engines.logins import LoginCopy
from sealrun.adapters.engines.output_parser import OutputParser
from sealrun.adapters.engines.refresh_lock import acquire_refresh_lock
from sealrun.adapters.engines.registry import build_lane_identity, find_executable, load_engine
from sealrun.adapters.engines.tools import RequestRefused, check_tools
from sealrun.adapters.engines.versions import check_version, probe_version
from sealrun.adapters.processes.environment import filter_inherited_variables, list_secret_values
from sealrun.adapters.processes.exit_status import ProcessExit
from sealrun.adapters.processes.redaction import format_diagnostic
from sealrun.adapters.processes.runner import Runner
from sealrun.adapters.processes.sandbox_plan import is_confined
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.attempt import CallResult, EngineRequest, Identity
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.results import validate_result

EXIT_TIMEOUT_SECONDS = 4.0
"""How long a CLI may keep running after the end of its turn. Grok takes 2 seconds."""
LOGIN_SYNC_INTERVAL_SECONDS = 1.0

_log = structlog.get_logger()


async def call_engine(runner: Runner, request: EngineRequest, process_spec: ProcessSpec) -> CallResult:
    """Run `request`. Errors are returned, never raised. Cancellation propagates after cleanup."""
    executor = _CallExecutor(runner, request, process_spec)
    try:
        with ExitStack() as cleanup:
            return await executor.run(cleanup)
    except SealrunError as error:
        return executor.build_failure_result(error)
    except Exception as error:
        # A plugin bug or a full disk must fail only this call, not the worker.
        return executor.build_failure_result(
            SealrunError("UNKNOWN", f"the {request.lane.engine} adapter failed: {error!r}")
        )


class _CallExecutor:
    def __init__(self, runner: Runner, request: EngineRequest, process_spec: ProcessSpec) -> None:
        self.runner, self.request, self.process_spec = runner, request, process_spec
        self.start_time = time.monotonic()
        self.environment = {**process_spec.caller_environment, **process_spec.node_variables}
        self.requested_identity = Identity(adapter=request.lane.engine, model=request.lane.model)
        self.secrets = set[str]()
        self.login_copies: list[LoginCopy] = []
        self.spawned = False

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def build_failure_result(self, error: SealrunError) -> CallResult:
        return CallResult(
            failure=Failure(code=error.code, message=format_diagnostic(error.message, self.secrets)),
            requested=self.requested_identity,
            request_at_fault=isinstance(error, RequestRefused),
            spawned=self.spawned,
            seconds=self.elapsed_seconds,
        )

    async def run(self, cleanup: ExitStack) -> CallResult:
        engine, executable = self._select_engine()
        home = cleanup.enter_context(_create_private_directory(self.process_spec.scratch))
        launch = engine.launch(self._build_call(home))
        launch.write_files(home)
        # The node's `env` may locate the user's login, but must not override the adapter's variables.
        adapter_variable_names = {*engine.private_environment(home), *launch.env}
        node_variables = {
            name: value
            for name, value in self.process_spec.node_variables.items()
            if name not in adapter_variable_names
        }
        self.process_spec = replace(self.process_spec, node_variables=node_variables)
        self.process_spec = _grant_executable_access(self.process_spec, engine, executable)
        await self._resolve_version(engine, executable, home)
        await self._prepare_credentials(engine, launch, home, cleanup)
        engine_variables = self._build_engine_variables(engine, launch, home)
        parser = OutputParser(engine.transcript(self.request))
        argv = [executable, *launch.args]
        process_exit = await self._run_cli(engine, argv, engine_variables, launch.stdin, parser)
        return self._build_result(parser, process_exit, launch)

    def _build_call(self, home: Path) -> Call:
        process_spec = self.process_spec
        ancestors = (process_spec.cwd, *process_spec.cwd.parents)
        checkout_root = process_spec.checkout.upper
        return Call(
            request=self.request,
            cwd=process_spec.sandbox_cwd,
            home=home,
            environment=self.environment,
            confined=is_confined(process_spec),
            writable=process_spec.sandbox.writable if process_spec.sandbox else (),
            node_env=process_spec.node_variables,
            checkout_directories=tuple(path for path in ancestors if path.is_relative_to(checkout_root)),
        )

    def _check_timeout(self, phase: str) -> float:
        """Return the remaining seconds. If there are none, raise TIMEOUT with `phase` in the message."""
        if (remaining_seconds := self.process_spec.limits.timeout - self.elapsed_seconds) <= 0:
            raise SealrunError("TIMEOUT", f"the timeout expired {phase}")
        return remaining_seconds

    def _select_engine(self) -> tuple[Engine, str]:
        request = self.request
        engine = load_engine(request.lane.engine)
        self.requested_identity = build_lane_identity(request.lane, request.tools)
        self.secrets.update(list_secret_values(self.process_spec))
        check_tools(request)
        if request.lane.model and (request.lane.model[0] == "-" or not request.lane.model.isprintable()):
            raise RequestRefused(f"model {request.lane.model!r} is invalid: not printable or starts with '-'")
        if request.hard_token_limit is not None and not engine.enforces_token_limit:
            raise SealrunError(
                "BUDGET", f"{engine.name} cannot enforce a hard token limit; use 'mode: observed'"
            )
        executable = find_executable(request.lane, self.process_spec.caller_environment)
        self.requested_identity = self.requested_identity.model_copy(update={"executable": executable})
        return engine, executable

    async def _resolve_version(self, engine: Engine, executable: str, home: Path) -> None:
        version = self.request.lane.version or await probe_version(
            self.runner, engine, executable, self.process_spec, home
        )
        self.requested_identity = self.requested_identity.model_copy(update={"adapter_version": version})
        check_version(engine, version)
        if version is None:
            self._check_timeout(f"before {executable} reported its version")

    async def _prepare_credentials(
        self, engine: Engine, launch: Launch, home: Path, cleanup: ExitStack
    ) -> None:
        model = self.request.lane.model
        names = engine.secret_names(self.environment, model)
        self.secrets.update(filter(None, [*map(self.environment.get, names), *launch.secrets]))
        for login in engine.logins(self.environment, model):
            if await acquire_refresh_lock(login, cleanup, self.process_spec.limits.timeout):
                self._check_timeout(f"while another attempt refreshed the {engine.name} login")
            if document := login.read():
                self.login_copies.append(login_copy := LoginCopy(login, document, home))
                self.secrets |= login_copy.secrets
                cleanup.callback(login_copy.close)

    def _build_engine_variables(self, engine: Engine, launch: Launch, home: Path) -> dict[str, str]:
        inherited_variables = filter_inherited_variables(self.process_spec.caller_environment)
        empty_variable_names = set(launch.blanked) - {*inherited_variables, "TMPDIR", "PWD"}
        engine_variables = engine.inherited(self.environment, self.request.lane.model)
        if self.requested_identity.adapter_version == engine.tested:
            engine_variables |= engine.shortcuts
        return {
            **dict.fromkeys(empty_variable_names, ""),
            **engine_variables,
            **engine.private_environment(home),
            **launch.env,
        }

    def _collect_secrets(self) -> set[str]:
        """Add any token that the CLI has just refreshed to `secrets`: it may be printed before a sync."""
        for login_copy in self.login_copies:
            login_copy.read()
            self.secrets |= login_copy.secrets
        return self.secrets

    def _sync_logins(self) -> None:
        for login_copy in self.login_copies:
            try:
                login_copy.sync()
            except OSError as error:
                _log.warning("a refreshed login could not be saved", reason=str(error))
            self.secrets |= login_copy.secrets

    async def _sync_logins_periodically(self) -> None:
        while self.login_copies:
            await asyncio.sleep(LOGIN_SYNC_INTERVAL_SECONDS)
            self._sync_logins()

    async def _run_cli(
        self,
        engine: Engine,
        argv: list[str],
        engine_variables: dict[str, str],
        stdin: str,
        parser: OutputParser,
    ) -> ProcessExit:
        remaining_seconds = self._check_timeout(f"before {argv[0]} started")
        limits = self.process_spec.limits.model_copy(update={"timeout": remaining_seconds})
        stop_controller = _StopController(parser)
        sync_task = asyncio.create_task(self._sync_logins_periodically())
        self.spawned = True
        try:
            return await self.runner.run(
                replace(self.process_spec, limits=limits),
                argv,
                engine_variables=engine_variables,
                stdin=stdin.encode(),
                get_secrets=self._collect_secrets,
                stdout_log_filter=ChunkRedactor(engine.pieces, self.secrets) if engine.pieces else None,
                on_stdout=stop_controller.wrap_reader(parser.on_stdout),
                on_stderr=stop_controller.wrap_reader(parser.on_stderr),
                stop=stop_controller.stop_event,
            )
        except SealrunError:
            self.spawned = False
            raise
        finally:
            sync_task.cancel()
            stop_controller.cancel_timer()
            self._sync_logins()

    def _build_result(self, parser: OutputParser, process_exit: ProcessExit, launch: Launch) -> CallResult:
        seconds = self.elapsed_seconds
        parser.close()
        if process_exit.code is not None and not process_exit.stop_reason:
            parser.transcript.exited(process_exit.code)
        reported_model = parser.transcript.model
        model = (
            reported_model
            if isinstance(reported_model, str) and reported_model.strip() and reported_model.isprintable()
            else None
        )
        capabilities = tuple(dict.fromkeys((*self.request.tools, *launch.capabilities)))
        effective_fields: dict[str, object] = {"model": model, "capabilities": capabilities}
        if model:
            effective_fields["model_family"] = load_engine(self.requested_identity.adapter).identify(model)[1]
        identities = {
            "requested": self.requested_identity,
            "effective": self.requested_identity.model_copy(update=effective_fields),
        }
        result = build_call_result(parser, process_exit, self.process_spec, self.secrets, seconds)
        result = result.model_copy(update=identities)
        validate_result(result, self.requested_identity)
        return result


class _StopController:
    """Stops the CLI immediately on an abort or invalid output, or EXIT_TIMEOUT_SECONDS after its turn."""

    def __init__(self, parser: OutputParser) -> None:
        self.stop_event = asyncio.Event()
        self._parser = parser
        self._timer: asyncio.TimerHandle | None = None

    def wrap_reader(self, read: Callable[[bytes], None]) -> Callable[[bytes], None]:
        def read_and_check_stop(chunk: bytes) -> None:
            read(chunk)
            transcript = self._parser.transcript
            if transcript.aborted or self._parser.parse_error:
                self.stop_event.set()
            elif not transcript.ended:
                self.cancel_timer()
            elif not self._timer:
                self._timer = asyncio.get_running_loop().call_later(EXIT_TIMEOUT_SECONDS, self.stop_event.set)

        return read_and_check_stop

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None


@contextmanager
def _create_private_directory(scratch: Path) -> Iterator[Path]:
    directory = tempfile.mkdtemp(prefix="engine-", dir=scratch)
    try:
        yield Path(directory)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _grant_executable_access(process_spec: ProcessSpec, engine: Engine, executable: str) -> ProcessSpec:
    """Make the CLI readable in the sandbox: it may be installed in its denied login directory or in /tmp."""
    if not process_spec.sandbox:
        return process_spec
    denied_paths = [path.resolve() for path in engine.user_paths(process_spec.caller_environment)]
    programs = [Path(executable), *engine.programs(process_spec.caller_environment)]
    granted_paths = {
        directory / path.relative_to(directory).parts[0]
        for path in (*programs, *map(Path, map(os.path.realpath, programs)))
        for directory in denied_paths
        if directory in path.parents and path.exists()
    }
    sandbox_spec = replace(
        process_spec.sandbox,
        internal_readable=(*process_spec.sandbox.internal_readable, *sorted(granted_paths)),
        programs=(Path(executable), Path(os.path.realpath(executable))),
    )
    return replace(process_spec, sandbox=sandbox_spec)
