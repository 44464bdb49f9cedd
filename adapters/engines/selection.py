"""Selection of a writer and a reviewer among the available engines. Starts no process."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from sealrun.adapters.engines.engine import Environment
from sealrun.adapters.engines.registry import BUILTIN_ENGINES, find_executable, load_engine
from sealrun.contracts.attempt import Lane
from sealrun.contracts.failures import SealrunError

# OpenCode is last because it accepts the other engines' keys, and so often adds no new provider.
ENGINE_PREFERENCE = tuple(sorted(BUILTIN_ENGINES, key=lambda name: name == "opencode"))


@dataclass(frozen=True)
class EngineSelection:
    writer: Lane
    reviewer: Lane | None
    """Also the writer's fallback. None if there is no second engine."""


def list_installed_engines(environment: Environment) -> list[str]:
    """Return the names of the installed built-in engines, in order of preference."""
    return [name for name in ENGINE_PREFERENCE if _is_installed(name, environment)]


def _is_installed(name: str, environment: Environment) -> bool:
    try:
        find_executable(Lane(engine=name), environment)
    except SealrunError:
        return False
    return True


def is_signed_in(name: str, environment: Environment) -> bool:
    # On macOS, Claude Code stores its login in the keychain, and reading that may open a dialog.
    return (name, sys.platform) == ("claude", "darwin") or load_engine(name).has_credentials(environment)


def get_sign_in_hint(name: str) -> str:
    return f"To sign in to {name}, {load_engine(name).sign_in_hint}."


def select_engines(candidates: Sequence[str], engine: str | None, model: str | None) -> EngineSelection:
    """Select the lanes. `candidates` is in order of preference, and may be empty only if `engine` is set.

    The writer is `engine`, or else the candidate that recognizes `model`, or else the first candidate.
    """
    engine = engine or next((name for name in candidates if _is_model_of(name, model)), candidates[0])
    provider = _get_provider(engine, model)
    other_candidates = [name for name in candidates if name != engine]
    reviewer = min(other_candidates, key=lambda name: _get_provider(name, None) == provider, default=None)
    writer = Lane(engine=engine, model=model) if model else Lane(engine=engine)
    return EngineSelection(writer, Lane(engine=reviewer) if reviewer else None)


def _is_model_of(name: str, model: str | None) -> bool:
    if model and "/" in model:
        return name == "opencode"
    return bool(model and load_engine(name).identify(model)[1])


def _get_provider(name: str, model: str | None) -> str:
    """Return the provider, or else `name`. Plugins are not loaded: only the workers may have them."""
    return (load_engine(name).identify(model)[0] if name in BUILTIN_ENGINES else None) or name
