"""The engine health check for `sealrun doctor`."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from sealrun.adapters.engines.call import call_engine
from sealrun.adapters.engines.engine import Environment
from sealrun.adapters.engines.registry import find_executable, load_engine
from sealrun.adapters.engines.versions import check_version, probe_version
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.attempt import EngineRequest, Lane, Limits
from sealrun.contracts.failures import SealrunError


@dataclass(frozen=True)
class EngineHealth:
    name: str
    path: str | None = None
    version: str | None = None
    has_credentials: bool = False
    """Whether a key or login was found. Only a live call shows that it is valid, or that none is needed."""
    problem: str | None = None
    """Why the engine is unusable: it is not installed, it is too old, or the live call failed."""
    live: str | None = None
    """`ok` or the failure code. None if no live call was made."""


async def check_engine(
    runner: ProcessRunner, name: str, environment: Environment, *, live: bool
) -> EngineHealth:
    health, lane = EngineHealth(name), Lane(engine=name)
    with tempfile.TemporaryDirectory(prefix="sealrun-doctor-") as directory:
        cwd, scratch = (Path(tempfile.mkdtemp(dir=directory)).resolve() for _ in range(2))
        process_spec = ProcessSpec(cwd, scratch, environment, limits=Limits(timeout=90))
        try:
            engine = load_engine(name)
            health = replace(health, has_credentials=engine.has_credentials(environment))
            health = replace(health, path=(path := find_executable(lane, environment)))
            health = replace(health, version=await probe_version(runner, engine, path, process_spec, scratch))
            check_version(engine, health.version)
        except SealrunError as error:
            return replace(health, problem=error.message)
        if not live:
            no_version_message = f"`{path} --version` printed no version; reinstall it with: {engine.install}"
            return health if health.version else replace(health, problem=no_version_message)
        result = await call_engine(
            runner, EngineRequest(lane=lane, prompt="Reply with the word: ok"), process_spec
        )
    if result.failure:
        return replace(health, live=result.failure.code, problem=result.failure.message)
    return replace(health, live="ok")
