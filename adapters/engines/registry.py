"""The engine registry: load built-in and plugin engines, and find their executables. Starts no process."""

import difflib
import os
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from sealrun.adapters.engines.engine import Engine, Environment
from sealrun.contracts.attempt import Identity, Lane
from sealrun.contracts.failures import SealrunError

BUILTIN_ENGINES = {
    "claude": "sealrun.adapters.engines.builtin.claude:Claude",
    "codex": "sealrun.adapters.engines.builtin.codex:Codex",
    "grok": "sealrun.adapters.engines.builtin.grok:Grok",
    "opencode": "sealrun.adapters.engines.builtin.opencode:OpenCode",
    "gemini": "sealrun.adapters.engines.builtin.gemini:Gemini",
}


def list_engine_names() -> list[str]:
    return [*BUILTIN_ENGINES, *sorted(_discover_plugins().keys() - BUILTIN_ENGINES.keys())]


@cache
def load_engine(name: str) -> Engine:
    target = BUILTIN_ENGINES.get(name) or _discover_plugins().get(name)
    if not target:
        close_matches = difflib.get_close_matches(name.lower(), list_engine_names(), n=1, cutoff=0.5)
        hint = (
            f"did you mean {close_matches[0]!r}?"
            if close_matches
            else f"the engines are {', '.join(list_engine_names())}"
        )
        raise SealrunError("INVALID_CONFIG", f"there is no engine {name!r}; {hint}")
    try:
        engine = pkgutil.resolve_name(target)()
    except Exception as error:
        raise SealrunError(
            "INVALID_CONFIG", f"the engine {name!r} ({target}) did not load: {error!r}"
        ) from error
    if not isinstance(engine, Engine) or getattr(engine, "name", None) != name:
        raise SealrunError("INVALID_CONFIG", f"{target} must be a subclass of Engine whose name is {name!r}")
    return engine


def build_lane_identity(lane: Lane, tools: Iterable[str] = ()) -> Identity:
    """Return the fields of the requested identity that do not depend on the installed CLI."""
    provider, family = load_engine(lane.engine).identify(lane.model)
    return Identity(
        adapter=lane.engine,
        adapter_version=lane.version,
        provider=provider,
        model_family=family,
        model=lane.model,
        capabilities=tuple(dict.fromkeys(tools)),
    )


def find_executable(lane: Lane, environment: Environment) -> str:
    """Return the CLI's absolute path, without resolving symlinks. Relative PATH entries are skipped."""
    engine = load_engine(lane.engine)
    name = lane.executable or engine.name
    if name.startswith("/"):
        candidates, problem = [name], "is not an executable file"
    elif "/" in name:
        raise SealrunError("INVALID_CONFIG", f"executable {name!r} must be an absolute path or a bare name")
    else:
        directories = environment.get("PATH", "").split(os.pathsep)
        candidates = [os.path.join(entry, name) for entry in directories if entry.startswith("/")]
        problem = "is not on PATH"
    for path in candidates:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise SealrunError("MISSING_CLI", f"{name!r} {problem}; install {engine.name} with: {engine.install}")


def list_login_paths(environment: Environment) -> tuple[Path, ...]:
    """Return the user's login and settings paths for all engines. The sandbox denies access to them."""
    paths = (path for engine in load_available_engines() for path in engine.user_paths(environment))
    return tuple(dict.fromkeys(paths))


def load_available_engines() -> list[Engine]:
    engines = []
    for name in list_engine_names():
        with suppress(SealrunError):  # A broken plugin must fail only the nodes that use it.
            engines.append(load_engine(name))
    return engines


@cache
def _discover_plugins() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point.value for entry_point in entry_points(group="sealrun.engines")}
