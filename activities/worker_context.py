"""WorkerContext: the store, configuration, process runner and slots that a worker's activities share."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.spec import BackendName
from sealrun.adapters.sandbox.selection import BackendSelector
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.policy import Action

Policy = Callable[[Action], Any]


@dataclass
class WorkerContext:
    state_directory: StateDirectory
    store: Store
    config: ConfigFile
    runner: ProcessRunner
    workspaces: tuple[Path, ...] | None
    """None for the embedded worker, which handles any workspace of its user."""
    workspace_queue: str | None = None
    """The task queue that only workers with this state directory poll."""
    restricts_secrets: bool = True
    """Pass only the variables under `secrets` in the configuration. The worker runs other users' graphs."""
    policy: Policy | None = None
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    hidden_paths: tuple[Path, ...] = ()
    denied_ports: frozenset[int] = frozenset()
    draining: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self.trees = Trees(self.store, self.state_directory)
        self.checkouts = Checkouts(self.trees, self.state_directory)
        self.backends = BackendSelector(self.runner, self.state_directory)
        config = self.config.read()
        self._slots = asyncio.Semaphore(config.slots)
        self._engine_slots = {name: asyncio.Semaphore(count) for name, count in config.engine_slots.items()}
        self._callable_cache: dict[str, Callable[..., Any]] = {}

    @property
    def is_single_worker(self) -> bool:
        """Whether this worker runs every activity of its runs, so that nothing is routed or uploaded."""
        return self.workspaces is None

    def handles_workspace(self, workspace: Path) -> bool:
        return self.workspaces is None or workspace in self.workspaces

    def resolve_workspace(self, path: str) -> Path:
        if not os.path.isabs(path) or "\0" in path:
            raise SealrunError("BAD_INPUT", f"the workspace must be an absolute path, not {path!r}")
        workspace = Path(path).resolve()
        if not self.handles_workspace(workspace):
            raise SealrunError("BAD_INPUT", f"this worker was not started with --workspace {path}")
        if not workspace.is_dir():
            raise SealrunError("BAD_INPUT", f"the workspace {path} is not a directory")
        return workspace

    def get_function(self, name: str) -> Callable[..., Any]:
        if name in self.functions:
            return self.functions[name]
        if target := self.config.read().functions.get(name):
            return self.load_callable(target)
        hint = f"add it under 'functions' in {self.config.path}"
        raise SealrunError("INVALID_CONFIG", f"no function {name!r} is registered with the worker; {hint}")

    def load_callable(self, target: str) -> Callable[..., Any]:
        if target not in self._callable_cache:
            self._callable_cache[target] = self.config.load_callable(target)
        return self._callable_cache[target]

    async def select_backend(self) -> BackendName | None:
        """Return the sandbox backend, or None if `confine` is false in the configuration."""
        config = self.config.read()
        return await self.backends.select_backend(config.sandbox) if config.confine else None

    def is_at_capacity(self, engine: str | None) -> bool:
        return self._slots.locked() or self._engine_slots.get(engine or "", self._slots).locked()

    @contextlib.asynccontextmanager
    async def acquire_slot(self, engine: str | None) -> AsyncIterator[None]:
        async with self._engine_slots.get(engine or "", contextlib.nullcontext()), self._slots:
            yield
