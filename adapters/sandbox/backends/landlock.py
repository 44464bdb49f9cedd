"""The `landlock` backend: the checkout is used at its real path, and Landlock rules deny the other paths.

A Landlock rule grants access to a directory recursively. To deny one path, its ancestors get no rule, and
each of their other entries gets one.
"""

import os
from collections.abc import Collection, Iterator

from sealrun.adapters.filesystem.paths import is_within_directory, resolve_paths
from sealrun.adapters.processes.sandbox_plan import LauncherRules, SandboxPlan
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.adapters.processes.supervisor.landlock import ABI_REFER
from sealrun.adapters.processes.supervisor.wire import SandboxRules
from sealrun.adapters.sandbox.access_rules import SERVICE_SOCKETS, PathObserver
from sealrun.adapters.sandbox.backend import PlanRequest
from sealrun.adapters.sandbox.python_paths import install_editable_hook
from sealrun.contracts.failures import SealrunError

_SHARED_DEVICES = ("/dev/ptmx", "/dev/pts", "/dev/shm")


class LandlockBackend:
    def build_plan(self, request: PlanRequest) -> SandboxPlan:
        process_spec, sandbox_spec = request.process_spec, request.sandbox_spec
        access_rules = request.access_rules
        if request.landlock_abi < ABI_REFER:
            raise SealrunError("INVALID_CONFIG", "it needs Linux 5.19 or later, with Landlock enabled")
        readable_roots, python_hook = ["/", *access_rules.readable], None
        if sandbox_spec.workspace:
            workspace, checkout = resolve_paths([sandbox_spec.workspace, process_spec.checkout.upper])
            python_hook = install_editable_hook(sandbox_spec.state_directory, workspace, checkout)
            readable_roots.append(python_hook)
        attempt_directories = [
            process_spec.checkout.upper,
            process_spec.scratch,
            *(cache.upper for cache in sandbox_spec.caches),
        ]
        writable_roots = [
            *resolve_paths([*attempt_directories, *_SHARED_DEVICES]),
            *access_rules.writable,
            *access_rules.devices,
        ]
        builder = _RuleBuilder(request.observer)
        # /dev is denied because root could read every file from the block device.
        denied = access_rules.denied | {"/dev"}
        readable = dict(rule for root in readable_roots for rule in builder.iter_allowed_paths(root, denied))
        writable = dict(
            rule for root in writable_roots for rule in builder.iter_allowed_paths(root, access_rules.denied)
        )
        rules = SandboxRules(
            request.landlock_abi, tuple(readable), tuple(writable), tuple(builder.listable), SERVICE_SOCKETS
        )
        inodes = (*readable.values(), *writable.values())
        return SandboxPlan(
            request.variables,
            LauncherRules(inodes, rules, sandbox_spec.denied_ports),
            python_hook=python_hook,
        )

    def prepare_spawn(self, process_spec: ProcessSpec, plan: SandboxPlan) -> None:
        """Landlock keeps no state between process trees."""


class _RuleBuilder:
    def __init__(self, observer: PathObserver) -> None:
        self._observer = observer
        self.listable: list[str] = []
        """Directories whose denied paths are all files, so that listing them reveals nothing."""

    def iter_allowed_paths(self, root: str, denied: Collection[str]) -> Iterator[tuple[str, int]]:
        """Yield the fewest paths, with their inodes, that cover `root` except for the `denied` paths."""
        denied_descendants = [path for path in denied if path != root and is_within_directory(path, root)]
        if not denied_descendants:
            if inode := self._observer.observe(root):
                yield root, inode
            return
        if not any(map(os.path.isdir, denied_descendants)):
            self.listable.append(root)
        prefix_length = len(root.rstrip("/")) + 1
        ancestor_names = {path[prefix_length:].partition("/")[0] for path in denied_descendants}
        for entry in self._observer.list_entries(root):
            if entry.path in denied_descendants or entry.is_symlink():
                continue
            if entry.name in ancestor_names and entry.is_dir():
                yield from self.iter_allowed_paths(entry.path, denied_descendants)
            else:
                yield entry.path, entry.inode()
