"""Builds the ProcessSpec of an attempt: working directory, environment, secrets and sandbox restrictions."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sealrun.activities.attempt.request import RenderedAttempt
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.checkouts.checkouts import Checkout
from sealrun.adapters.engines.registry import list_login_paths
from sealrun.adapters.environments import get_environment_mtime_ns, resolve_environment
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.logs import get_log_path
from sealrun.adapters.processes.spec import BackendName, ProcessSpec, SandboxSpec
from sealrun.adapters.sandbox.access_rules import PathObserver, list_protected_paths
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.contracts.attempt import Limits
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Node
from sealrun.contracts.run.activity_messages import AttemptRequest, NodeLocation

_RESERVED_VARIABLE_PREFIXES = ("TEMPORAL_", "SEALRUN_")


class CallerEnvironment(NamedTuple):
    variables: Mapping[str, str]
    login_paths: tuple[Path, ...]
    protected_paths_cache: dict[tuple[Path, ...], tuple[PathObserver, frozenset[str]]]


def load_caller_environment(
    state_directory: StateDirectory, environment_name: str | None
) -> CallerEnvironment:
    return _load_cached_caller_environment(
        state_directory,
        environment_name,
        environment_name and get_environment_mtime_ns(state_directory, environment_name),
    )


@lru_cache(maxsize=64)
def _load_cached_caller_environment(
    state_directory: StateDirectory, environment_name: str | None, _mtime_ns: object
) -> CallerEnvironment:
    """Load the environment, cached until its file's `_mtime_ns` changes. Every attempt of a run needs it."""
    variables = dict(resolve_environment(state_directory, environment_name))
    return CallerEnvironment(variables, list_login_paths(variables), {})


def check_secrets(worker_context: WorkerContext, node: Node, environment: Mapping[str, str]) -> None:
    """Raise INVALID_CONFIG if a secret of `node` is reserved, unset or not allowed.

    A cluster worker runs other users' graphs, so it passes only the variables in its `secrets` allowlist.
    """
    for name in node.secrets:
        if name.startswith(_RESERVED_VARIABLE_PREFIXES):
            raise SealrunError("INVALID_CONFIG", f"{name} is never passed to an attempt")
        if worker_context.restricts_secrets and name not in worker_context.config.read().secrets:
            raise SealrunError(
                "INVALID_CONFIG", f"the worker's configuration does not list {name} under 'secrets'"
            )
        if name not in environment:
            raise SealrunError("INVALID_CONFIG", f"the secret {name} is not set")


def get_local_workspace(worker_context: WorkerContext, location: NodeLocation) -> Path | None:
    workspace = Path(location.workspace)
    return workspace if worker_context.handles_workspace(workspace) else None


def build_share_options(
    worker_context: WorkerContext,
    request: AttemptRequest,
    node: Node,
    rendered: RenderedAttempt,
    caller: CallerEnvironment,
    backend: BackendName | None,
    clean_build: bool,
) -> ShareOptions:
    hidden_paths = (
        worker_context.state_directory.root,
        *_list_hidden_paths(worker_context, request.place, caller),
    )
    has_file_access = node.access != "none"
    command = None
    if node.run:
        command = rendered.searchable_command
    elif "shell" in node.tools:
        command = ""
    return ShareOptions(
        backend=backend,
        environment=caller.variables,
        share=request.share if has_file_access else (),
        clean_build=clean_build,
        is_check=node.kind == "run" and node.access != "write",
        setup=rendered.action.setup if has_file_access else None,
        secrets=tuple(sorted(node.secrets)),
        command=command,
        protected_paths=_get_cached_protected_paths(caller, hidden_paths),
    )


def build_process_spec(
    worker_context: WorkerContext,
    request: AttemptRequest,
    node: Node,
    checkout: Checkout,
    caller: CallerEnvironment,
    node_variables: Mapping[str, str],
    limits: Limits,
    backend: BackendName | None,
) -> ProcessSpec:
    location, environment, shared = request.place, caller.variables, checkout.shared
    sandbox_spec = backend and SandboxSpec(
        state_directory=worker_context.state_directory.root,
        workspace=(shared and shared.workspace_root) or get_local_workspace(worker_context, location),
        internal_readable=checkout.readable_paths,
        writable=tuple(_expand_home(path, environment) for path in node.writable),
        hidden=_list_hidden_paths(worker_context, location, caller),
        denied_ports=worker_context.denied_ports.union(worker_context.config.read().effective_denied_ports),
        backend=backend,
        node_readable=tuple(_expand_home(path, environment) for path in request.readable),
        checkout=checkout.overlay,
        caches=tuple(checkout.tool_caches.overlays),
    )
    return ProcessSpec(
        cwd=checkout.path,
        scratch=checkout.scratch,
        caller_environment=environment,
        node_variables=node_variables,
        secrets=node.secrets,
        limits=limits,
        sandbox=sandbox_spec,
        log=get_log_path(worker_context.state_directory, location.id),
        run_id=location.run,
        attempt_id=location.id,
        tool_variables=tuple(checkout.tool_caches.variables.items()),
        relocations=shared.relocations if shared else (),
        redacted_values=checkout.redacted_values,
    )


def _list_hidden_paths(
    worker_context: WorkerContext, location: NodeLocation, caller: CallerEnvironment
) -> tuple[Path, ...]:
    # The run's workspace may be on this host even though another worker handles it.
    workspace = get_local_workspace(worker_context, location)
    other_workspaces = [
        other
        for other in (*(worker_context.workspaces or ()), Path(location.workspace))
        if other != workspace
    ]
    configured_paths = (_expand_home(path, caller.variables) for path in worker_context.config.read().hidden)
    return (*caller.login_paths, *worker_context.hidden_paths, *other_workspaces, *configured_paths)


def _get_cached_protected_paths(caller: CallerEnvironment, hidden_paths: tuple[Path, ...]) -> frozenset[str]:
    """Return the protected paths, cached until a settings file changes. Resolving takes milliseconds."""
    observer, paths = caller.protected_paths_cache.get(hidden_paths, (None, frozenset[str]()))
    if not (observer and observer.is_current):
        observer = PathObserver()
        paths = list_protected_paths(caller.variables, hidden_paths, observer)
        caller.protected_paths_cache[hidden_paths] = observer, paths
    return paths


def _expand_home(path: str, environment: Mapping[str, str]) -> Path:
    return Path(environment.get("HOME") or Path.home(), path[2:]) if path.startswith("~/") else Path(path)
