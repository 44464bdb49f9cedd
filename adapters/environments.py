"""The caller's environment variables, saved in a private file while a run is open or a schedule exists."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.contracts.failures import SealrunError


def save_environment(state_directory: StateDirectory, run: str, variables: Mapping[str, str]) -> str:
    name = secrets.token_hex(16)
    _write_environment(state_directory, name, {"run": run, "variables": dict(variables)})
    return name


def get_schedule_environment_name(schedule: str) -> str:
    """Return the name of the environment file that all runs of `schedule` share. No run deletes it."""
    return hashlib.sha256(schedule.encode()).hexdigest()[:32]


def save_schedule_environment(
    state_directory: StateDirectory, schedule: str, variables: Mapping[str, str]
) -> None:
    name = get_schedule_environment_name(schedule)
    _write_environment(state_directory, name, {"schedule": schedule, "variables": dict(variables)})


def release_schedule_environment(
    state_directory: StateDirectory, schedule: str, last_run: str | None
) -> None:
    """Delete the schedule's file, or transfer it to `last_run`, an open run that deletes it on close."""
    name = get_schedule_environment_name(schedule)
    if last_run and (variables := load_environment(state_directory, name)) is not None:
        _write_environment(state_directory, name, {"run": last_run, "variables": variables})
    else:
        _get_path(state_directory, name).unlink(missing_ok=True)


def read_environment_owner(path: Path) -> tuple[str | None, str | None]:
    """Return the (run, schedule) that owns the environment file at `path`. At most one is set."""
    try:
        saved = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None, None
    return saved.get("run"), saved.get("schedule")


def load_environment(state_directory: StateDirectory, name: str | None) -> Mapping[str, str] | None:
    try:
        return json.loads(_get_path(state_directory, name).read_bytes())["variables"] if name else None
    except FileNotFoundError:
        return None


def get_environment_mtime_ns(state_directory: StateDirectory, name: str) -> int | None:
    try:
        return _get_path(state_directory, name).stat().st_mtime_ns
    except FileNotFoundError:
        return None


def resolve_environment(state_directory: StateDirectory, name: str | None) -> Mapping[str, str]:
    """Return the saved environment `name`, or `os.environ` if there is none."""
    saved = load_environment(state_directory, name)
    return os.environ if saved is None else saved


def delete_environment(state_directory: StateDirectory, name: str) -> None:
    """Delete the saved environment `name`, unless a schedule owns it."""
    path = _get_path(state_directory, name)
    _, schedule = read_environment_owner(path)
    if schedule is None:
        path.unlink(missing_ok=True)


def _write_environment(state_directory: StateDirectory, name: str, content: Mapping[str, object]) -> None:
    write_private_file(_get_path(state_directory, name), json.dumps(content).encode())


def _get_path(state_directory: StateDirectory, name: str) -> Path:
    if not re.fullmatch("[0-9a-f]{32}", name):
        raise SealrunError("BAD_INPUT", "bad start argument: 'environment' is set by Sealrun's own client")
    return state_directory.ensure_subdirectory(Subdirectory.ENVIRONMENTS) / name
