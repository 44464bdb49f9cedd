"""Builds and caches the `SandboxPlan` of a `ProcessSpec`: its accessible paths and base environment."""

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from sealrun.adapters.filesystem.paths import is_within_directory
from sealrun.adapters.processes.environment import filter_inherited_variables
from sealrun.adapters.processes.sandbox_plan import LauncherRules, SandboxPlan
from sealrun.adapters.processes.spec import BackendName, ProcessSpec, SandboxSpec
from sealrun.adapters.processes.supervisor import landlock
from sealrun.adapters.sandbox import protected_paths
from sealrun.adapters.sandbox.access_rules import PathObserver, build_access_rules
from sealrun.adapters.sandbox.backend import Backend, PlanRequest
from sealrun.adapters.sandbox.backends.landlock import LandlockBackend
from sealrun.adapters.sandbox.backends.namespaces import NamespacesBackend
from sealrun.adapters.sandbox.python_paths import list_program_paths
from sealrun.adapters.toolchains.locations import find_installed_tools

BACKENDS: dict[BackendName, Backend] = {"namespaces": NamespacesBackend(), "landlock": LandlockBackend()}
"""Strongest first."""
MAX_CACHED_PLANS = 512


class SandboxPlanner:
    """Caches each `ProcessSpec`'s plan for as long as the paths that it was derived from are unmodified."""

    def __init__(self, landlock_abi: int, on_outdated: Callable[[LauncherRules], None]) -> None:
        self._landlock_abi, self._on_outdated = landlock_abi, on_outdated
        self._plans: dict[Hashable, tuple[PathObserver, SandboxPlan]] = {}

    def prepare_spawn(self, process_spec: ProcessSpec) -> SandboxPlan:
        plan = self._get_plan(process_spec)
        if process_spec.sandbox:
            BACKENDS[process_spec.sandbox.backend].prepare_spawn(process_spec, plan)
        return plan

    def _get_plan(self, process_spec: ProcessSpec) -> SandboxPlan:
        variables = filter_inherited_variables(process_spec.caller_environment)
        if not process_spec.sandbox:
            return SandboxPlan(_build_variables(process_spec, variables))
        key = (
            *(process_spec.cwd, process_spec.scratch, process_spec.sandbox, process_spec.secrets),
            *(process_spec.limits.max_memory, process_spec.tool_variables, process_spec.relocations),
            *variables.items(),
            *map(process_spec.caller_environment.get, protected_paths.VARIABLES),
        )
        observer, plan = self._plans.pop(key, (None, None))
        if not (observer and plan and observer.is_current):
            observer, previous_rules = PathObserver(), plan.launcher_rules if plan else None
            plan = self._build_plan(
                process_spec, process_spec.sandbox, _build_variables(process_spec, variables), observer
            )
            if previous_rules and previous_rules != plan.launcher_rules:
                self._on_outdated(previous_rules)
        self._plans[key] = observer, plan
        if len(self._plans) > MAX_CACHED_PLANS:
            del self._plans[next(iter(self._plans))]
        return plan

    def _build_plan(
        self,
        process_spec: ProcessSpec,
        sandbox_spec: SandboxSpec,
        variables: Mapping[str, str],
        observer: PathObserver,
    ) -> SandboxPlan:
        if self._landlock_abi < landlock.ABI_PORTS:
            sandbox_spec = replace(sandbox_spec, denied_ports=frozenset())
        access_rules = build_access_rules(process_spec, sandbox_spec, list_program_paths(), observer)
        request = PlanRequest(
            process_spec, sandbox_spec, access_rules, variables, self._landlock_abi, observer
        )
        return BACKENDS[sandbox_spec.backend].build_plan(request)


def _build_variables(process_spec: ProcessSpec, caller_variables: dict[str, str]) -> dict[str, str]:
    variables = find_installed_tools(caller_variables) | caller_variables
    if process_spec.relocations:
        variables = {
            name: value if name == "HOME" else _relocate_paths(value, process_spec)
            for name, value in variables.items()
        }
    return variables | dict(process_spec.tool_variables)


def _relocate_paths(value: str, process_spec: ProcessSpec) -> str:
    entries = value.split(os.pathsep)
    for index, entry in enumerate(entries):
        path = os.path.realpath(entry) if entry.startswith("/") else ""
        for original, copy in process_spec.relocations:
            if is_within_directory(path, original):
                entries[index] = copy + path.removeprefix(original)
                break
    return os.pathsep.join(entries)
