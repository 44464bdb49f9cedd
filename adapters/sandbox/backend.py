"""The interface of a sandbox backend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from sealrun.adapters.processes.sandbox_plan import SandboxPlan
from sealrun.adapters.processes.spec import ProcessSpec, SandboxSpec
from sealrun.adapters.sandbox.access_rules import AccessRules, PathObserver


@dataclass(frozen=True)
class PlanRequest:
    process_spec: ProcessSpec
    sandbox_spec: SandboxSpec
    access_rules: AccessRules
    variables: Mapping[str, str]
    landlock_abi: int
    observer: PathObserver


class Backend(Protocol):
    def build_plan(self, request: PlanRequest) -> SandboxPlan:
        """Return a plan, which is cached for as long as `request.observer` is current."""

    def prepare_spawn(self, process_spec: ProcessSpec, plan: SandboxPlan) -> None:
        """Reset the state that a previous process tree left. Called before each process tree starts."""
