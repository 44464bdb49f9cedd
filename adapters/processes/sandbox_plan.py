"""`SandboxPlan`: what a planner in `adapters/sandbox` computes, and `ProcessRunner` enforces."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.adapters.processes.supervisor import landlock, seccomp
from sealrun.adapters.processes.supervisor.wire import Mount, SandboxRules


@dataclass(frozen=True)
class LauncherRules:
    """Attempts with equal rules can share a launcher. Landlock rules refer to `inodes`, not to paths."""

    inodes: tuple[int, ...]
    rules: SandboxRules
    denied_ports: frozenset[int]


@dataclass(frozen=True)
class SandboxPlan:
    """The environment, launcher rules and mounts for the processes of one `ProcessSpec`."""

    variables: Mapping[str, str]
    launcher_rules: LauncherRules | None = None
    mounts: tuple[Mount, ...] = ()
    python_hook: str | None = None
    """A directory to put first on PYTHONPATH."""
    temporary_directory: Path | None = None
    """An additional path at which the process sees the scratch directory."""


class Planner(Protocol):
    def prepare_spawn(self, process_spec: ProcessSpec) -> SandboxPlan:
        """Return the plan for `process_spec`. Called before each process tree starts."""


PlannerFactory = Callable[[int, Callable[[LauncherRules], None]], Planner]
"""Takes the Landlock ABI version, and a callback for launcher rules that have become outdated."""


def can_deny_ports(landlock_abi: int | None = None) -> bool:
    """Return whether the sandbox restricts TCP ports as well as files. A record is `confined` only if so."""
    abi = landlock.get_abi_version() if landlock_abi is None else landlock_abi
    return abi >= landlock.ABI_PORTS and os.uname().machine in seccomp.ARCHITECTURES


def is_confined(process_spec: ProcessSpec, landlock_abi: int | None = None) -> bool:
    return process_spec.sandbox is not None and can_deny_ports(landlock_abi)
