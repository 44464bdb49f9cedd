"""The diagnostic checks of `sealrun doctor`: engines, server, git, sandbox and configuration."""

import asyncio
import contextlib
import os
import shutil
import sys
from dataclasses import dataclass
from typing import Literal

from sealrun.activities.cluster import list_worker_identities
from sealrun.adapters.config import ConfigFile
from sealrun.adapters.engines.health import EngineHealth, check_engine
from sealrun.adapters.engines.registry import list_engine_names
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.git import run_git
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.sandbox_plan import can_deny_ports
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector
from sealrun.contracts.config import Config
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.embedded import control
from sealrun.hosts.temporal.connection import load_configured_server


@dataclass(frozen=True)
class CheckResult:
    name: str
    state: Literal["ok", "note", "problem"]
    detail: str
    engine: EngineHealth | None = None


async def run_diagnostics(*, live: bool) -> list[CheckResult]:
    state_directory = StateDirectory.locate()
    async with ProcessRunner(SandboxPlanner) as runner:
        engines = await asyncio.gather(
            *(check_engine(runner, name, os.environ, live=live) for name in list_engine_names())
        )
        sandbox = await _check_sandbox(runner, state_directory)
    return [
        *map(_convert_engine_health, engines),
        await _check_server(state_directory),
        _check_git(state_directory),
        sandbox,
        _check_config(state_directory),
    ]


def _convert_engine_health(health: EngineHealth) -> CheckResult:
    if health.problem:
        return CheckResult(health.name, "problem" if health.path else "note", health.problem, health)
    credentials = "credentials found" if health.has_credentials else "no credentials found"
    live_suffix = ", live call ok" if health.live else ""
    detail = f"{health.path}, version {health.version}, {credentials}{live_suffix}"
    return CheckResult(health.name, "ok" if health.has_credentials or health.live else "note", detail, health)


async def _check_server(state_directory: StateDirectory) -> CheckResult:
    try:
        if not load_configured_server(state_directory) and not control.find_worker(state_directory):
            detail = f"embedded, not running; the first run starts it (state in {state_directory.root})"
            return CheckResult("server", "ok", detail)
        client = await Client.connect()
        with client.errors():
            worker_count = len(await list_worker_identities(client.temporal))
    except SealrunError as error:
        return CheckResult("server", "problem", error.message)
    if client.server.embedded:
        detail = f"embedded, at {client.server.address} (state in {state_directory.root})"
        return CheckResult("server", "ok", detail)
    detail = f"{client.server.address}, recently seen workers: {worker_count}"
    return CheckResult("server", "ok" if worker_count else "problem", detail)


def _check_git(state_directory: StateDirectory) -> CheckResult:
    if not shutil.which("git"):
        return CheckResult("git", "problem", "not on PATH; install git")
    process = run_git(["--version"], cwd=control.get_server_directory(state_directory))
    return CheckResult("git", "ok", process.stdout.decode().strip())


async def _check_sandbox(runner: ProcessRunner, state_directory: StateDirectory) -> CheckResult:
    file, config = ConfigFile(state_directory), Config()
    with contextlib.suppress(SealrunError):  # `_check_config` reports this error.
        config = file.read()
    if not config.confine:
        return CheckResult("confinement", "note", f"disabled in {file.path}")
    try:
        backend = await BackendSelector(runner, state_directory).select_backend(config.sandbox)
    except SealrunError as error:
        return CheckResult("confinement", "problem", error.message)
    if can_deny_ports():
        return CheckResult("confinement", "ok", f"{backend}: files and ports")
    return CheckResult(
        "confinement", "note", f"{backend}: files only. Denying ports needs Landlock on Linux 6.7"
    )


def _check_config(state_directory: StateDirectory) -> CheckResult:
    file = ConfigFile(state_directory)
    try:
        config = file.read()
        with contextlib.redirect_stdout(sys.stderr):  # Keep the output of user code out of the report.
            for target in filter(None, [config.policy, *config.functions.values()]):
                file.load_callable(target)
    except SealrunError as error:
        return CheckResult("config", "problem", error.message)
    return CheckResult(
        "config", "ok", str(file.path) if file.path.exists() else f"defaults ({file.path} is absent)"
    )
