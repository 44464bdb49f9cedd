"""Plans, writes and caches the shared files of one checkout."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path

from sealrun.adapters.checkouts.root_placement import RootPlacer
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.checkouts.tool_caches import ToolCaches
from sealrun.adapters.checkouts.writer import CheckoutWriter
from sealrun.adapters.filesystem.file_copy import find_entry, is_modified_since
from sealrun.adapters.filesystem.paths import get_basename, is_within
from sealrun.adapters.filesystem.stat_signature import CLOCK_TICK_NS, read_stat_signature
from sealrun.adapters.sharing.classification import Kind, classify_paths, is_in_column
from sealrun.adapters.sharing.installs import InstallPlanner
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.adapters.sharing.output_cache import CacheIndex, OutputCache
from sealrun.adapters.sharing.plan import (
    OUTPUT_KINDS,
    SharePlan,
    SharePlanner,
    SourceState,
    is_installer_command,
    open_cache_view,
)
from sealrun.adapters.sharing.relocation import Relocator
from sealrun.adapters.sharing.slot_state import SharingState
from sealrun.adapters.sharing.timestamps import align_timestamps, read_mtime
from sealrun.adapters.sharing.tree_summary import summarize_tree
from sealrun.adapters.sharing.workspace_output import WorkspaceOutput, find_workspace_output
from sealrun.adapters.toolchains.poetry_environment import find_poetry_environment
from sealrun.adapters.toolchains.table import ACTIVE_ENVIRONMENT
from sealrun.adapters.toolchains.uv_records import update_records
from sealrun.adapters.trees.tree_location import TreeLocation
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import SealrunError

REMOTE_MOUNT_POINT = Path("/run/sealrun/workspace")
"""Where the checkout is mounted on a worker that lacks the workspace: one path for every slot."""


class SharedFiles:
    """Paths are relative to the checkout's root."""

    def __init__(
        self, trees: Trees, slot: Slot, location: TreeLocation, workspace: Path | None, options: ShareOptions
    ) -> None:
        self._trees, self._slot, self._location, self._options = trees, slot, location, options
        self._tree, self._checkout_root = location.root_tree, bytes(slot.checkout_root)
        self._summary = summarize_tree(trees.objects, self._tree)
        self.workspace_root = workspace and location.get_source_root(workspace)
        self._workspace = workspace.resolve() if workspace and self.workspace_root else None
        self._has_overlays = options.backend == "namespaces"
        self.mount_point = slot.checkout_root
        if self._has_overlays:
            root = self.workspace_root
            self.mount_point = root if root and root.is_dir() else REMOTE_MOUNT_POINT
        # Output with absolute paths is valid only where it was built.
        cache_directory = slot.repository_cache if self._has_overlays else slot.private_cache
        self._repository_cache = OutputCache(cache_directory / "output")
        self._slot_cache = OutputCache(slot.private_cache / "setup")
        self._completed_setup_roots: set[bytes] | None = None
        self._captured_ns = time.time_ns() - CLOCK_TICK_NS
        self.user_output = self._find_user_output()
        self.tool_caches = self._create_tool_caches()
        self.plan = SharePlan()
        self.install_commands: list[str] = []

    @property
    def _state(self) -> SharingState:
        return self._slot.sharing_state

    @cached_property
    def relocations(self) -> tuple[tuple[str, str], ...]:
        """The directories that the caller's variables may name, and their copies."""
        environment = str(self.tool_caches.directory / ACTIVE_ENVIRONMENT.name)
        pairs = [pair for pair in self.tool_caches.relocations.items() if pair[1] == environment]
        if self.workspace_root and not self._has_overlays:
            pairs.append((str(self.workspace_root), str(self._slot.checkout_root)))
        return tuple(pairs)

    @contextmanager
    def plan_roots(self) -> Iterator[RootPlacer]:
        """Compute `plan` and yield its placer. The output caches stay locked until the context exits."""
        objects, options = self._trees.objects, self._options
        with self._repository_cache.read_index() as index, self._slot_cache.read_index() as slot_index:
            has_user_files = self.user_output and (self.user_output.roots or self._has_external_environment)
            self._user_state = self._scan_workspace() if has_user_files else None
            self.plan = SharePlanner(
                options,
                self._tree,
                self._summary.files,
                self._summary.directories,
                self.user_output,
                self._user_state,
                open_cache_view(objects, self._repository_cache, index, self._tree),
                open_cache_view(objects, self._slot_cache, slot_index, self._tree),
                self._completed_setup_roots,
            ).build_plan()
            if options.command is not None and not options.setup:
                self.install_commands = InstallPlanner(
                    objects,
                    self._summary.files,
                    self._location.prefix,
                    self.plan.roots,
                    options.command,
                    self._user_state if self._has_external_environment else None,
                ).list_commands()
            root = bytes(self.workspace_root) if self.workspace_root else None
            self.placer = RootPlacer(
                self._checkout_root,
                bytes(self._slot.lower_layer),
                self._state,
                self._has_overlays,
                self._relocator,
                root,
            )
            self.placer.select_placements(
                self.plan, must_copy=bool(options.setup), is_installing=bool(self.install_commands)
            )
            yield self.placer

    @property
    def retained_paths(self) -> set[bytes]:
        """The output of `setup` that stays in the checkout for this attempt only."""
        return self._completed_setup_roots or set()

    def prepare_tool_caches(self) -> None:
        self.tool_caches.prepare(self._relocator)

    def align_timestamps(self, writer: CheckoutWriter) -> None:
        """Call this after `RootPlacer.sync_roots`."""
        placer, state, files = self.placer, self._state, self._summary.files
        source_states = {root.source_state for root in self.plan.roots.values() if root.kind != "granted"}
        if self._user_state in source_states and placer.is_source_modified:
            # The copied output may be from a build of files that were edited after the first scan.
            source_states.add(self._scan_workspace())
        if not source_states:
            state.alignment_key = None
            return
        key = ascii([self._tree.id, *sorted(each.tree.id for each in source_states)])
        paths: Iterable[bytes] = files
        if key == state.alignment_key and not placer.is_source_modified and not self._list_linked_output():
            paths = [
                path
                for path, _ in writer.manifest.files.items() - state.aligned_signatures.items()
                if path in files
            ]
        forced_paths: set[bytes] = set()
        if any(
            self.plan.roots[path].source_state is self._user_state
            for path in placer.list_unrelocated_output()
        ):
            forced_paths = {path for path in paths if not is_in_column("manifests", path) or b"CMake" in path}
        updated = align_timestamps(self._checkout_root, paths, source_states, forced_paths)
        writer.manifest.files.update((path, read_stat_signature(writer.root_fd, path)) for path in updated)
        if paths or key != state.alignment_key:
            state.alignment_key, state.aligned_signatures = key, dict(writer.manifest.files)
            state.is_modified = True

    def update_uv_records(self) -> None:
        """Call this last, so that the next attempt reverts these writes like the attempt's edits."""
        for path, root in self.plan.roots.items():
            if root.kind == "dependency" and get_basename(path) == b".venv":
                environment = Path(os.fsdecode(self.placer.get_destination(path)))
                get_mtime = partial(self._get_original_mtime, root.source_state)
                copy = self._slot.checkout_root / os.fsdecode(path)
                update_records(environment, copy, self._slot.checkout_root, self.mount_point, get_mtime)

    def is_output_modified_concurrently(self) -> bool:
        """Return whether the user rebuilt hard-linked output during the attempt."""
        return any(is_modified_since(path, self._captured_ns) for path in self._list_linked_output())

    def compute_digest(self) -> str:
        """Hash the metadata of the user's shared files, and the path of the cache that a check updates."""
        hasher, user_output = hashlib.sha256(bytes(self._repository_cache.directory)), self.user_output

        def add_entry(path: bytes, stat_result: os.stat_result) -> bool:
            hasher.update(b"%b %d %d\0" % (path, stat_result.st_size, stat_result.st_mtime_ns))
            return False

        for path in sorted(user_output.roots) if user_output else ():
            assert user_output
            find_entry(user_output.root + b"/" + path, add_entry)
        for environment in self.tool_caches.python_environments:
            for directory in sorted(Path(environment).glob("lib/python*/site-packages")):
                add_entry(bytes(directory), directory.stat())
        return hasher.hexdigest()

    def cache_setup_output(self, ignored_paths: list[bytes]) -> None:
        """Cache the `ignored_paths` that `setup` added. Plan and sync the roots again afterwards."""
        assert self._options.setup
        recognised, _ = classify_paths(self._checkout_root, ignored_paths, self._summary.directories)
        roots: dict[bytes, Kind] = {
            path: "build" for path in ignored_paths if not is_within(path, recognised)
        }
        roots |= recognised
        is_installer = is_installer_command(self._options.setup)
        if is_installer:
            roots |= {path: root.kind for path, root in self.plan.roots.items() if root.kind == "dependency"}
        if self._tree.change is None:
            self.tool_caches.save_new_entries()
            self._update_cache(self._repository_cache, self._create_index(roots, set(roots)), roots)
        elif is_installer or self._has_external_environment:
            # Rerunning an installer is faster than copying its output. An external environment is not cached.
            self._completed_setup_roots = set(roots)
        else:
            self._update_cache(self._slot_cache, self._create_index(roots, set(roots)), roots)

    def cache_check_output(self, ignored_paths: list[bytes]) -> None:
        """Cache the output of a check of the unmodified snapshot, which added `ignored_paths`."""
        assert self._tree.change is None
        self.tool_caches.save_new_entries()
        modified, _ = classify_paths(self._checkout_root, ignored_paths, self._summary.directories)
        for path in self.placer.list_paths("copy"):
            root = self.plan.roots[path]
            is_cacheable = root.kind in OUTPUT_KINDS or (root.is_cached and self.install_commands)
            mirror = self._state.mirrors[self.placer.get_destination(path)]
            if is_cacheable and path not in self.plan.setup_roots and mirror.is_destination_modified():
                modified[path] = root.kind
        if modified:
            cached = {path: root.kind for path, root in self.plan.roots.items() if root.is_cached}
            setup_roots = self.plan.setup_roots if self._options.setup else None
            self._update_cache(
                self._repository_cache, self._create_index(cached | modified, setup_roots), modified
            )

    def _create_index(self, roots: dict[bytes, Kind], setup_roots: set[bytes] | None) -> CacheIndex:
        mtimes = {
            path: mtime for path in self._summary.files if (mtime := read_mtime(self._checkout_root, path))
        }
        user_roots = self.user_output.roots if self.user_output else {}
        user_outputs = {path for path, kind in user_roots.items() if kind in OUTPUT_KINDS}
        index = CacheIndex(self._tree.snapshot, self._tree.change, mtimes, roots, setup_roots, user_outputs)
        index.captured_ns, index.aligned_outputs = self._captured_ns, user_outputs & self.plan.roots.keys()
        return index

    def _update_cache(self, cache: OutputCache, index: CacheIndex, paths: Iterable[bytes]) -> None:
        mirrors = self._state.mirrors
        states = cache.update(
            index, self._checkout_root, {p: mirrors.get(self._checkout_root + b"/" + p) for p in paths}
        )
        mirrors.update((self._checkout_root + b"/" + path, state) for path, state in states.items())
        self._state.is_modified, self._state.alignment_key = True, None

    def _find_user_output(self) -> WorkspaceOutput | None:
        if not (self._workspace and self.workspace_root):
            if self._options.share:
                hint = "use 'setup' instead, or run the engine on the worker that has the workspace"
                raise SealrunError(
                    "INVALID_CONFIG", f"'share' needs the workspace, which this worker lacks: {hint}"
                )
            return None
        if not self._workspace.is_dir():  # The snapshot is enough for an attempt.
            return None
        root, ignored_paths = self._trees.list_ignored_paths(
            self._workspace, self._options.environment or None
        )
        if root != self.workspace_root:
            return None
        return find_workspace_output(
            root, self._workspace, ignored_paths, self._summary.snapshot_directories, self._options
        )

    def _scan_workspace(self) -> SourceState:
        assert self._workspace
        scan = self._trees.scan_workspace(self._workspace, self._options.environment or None)
        get_mtime = partial(read_mtime, bytes(scan.root))
        return SourceState(self._trees.objects, Tree(snapshot=scan.snapshot), self._tree, get_mtime)

    def _create_tool_caches(self) -> ToolCaches:
        environment, variables = self._options.environment, {}
        user_roots = self.user_output.roots if self.user_output else {}
        lock_file, local_environment = map(self._location.to_root_path, (b"poetry.lock", b".venv"))
        uses_poetry = lock_file in self._summary.files or lock_file in user_roots
        if uses_poetry and not environment.get("VIRTUAL_ENV"):
            external = self._workspace and find_poetry_environment(self._workspace, environment)
            if external and local_environment not in user_roots:
                environment = {**environment, "VIRTUAL_ENV": str(external)}
            else:
                variables["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
        manifests, root = self._summary.manifests, self.workspace_root
        return ToolCaches(self._slot, self._options, environment, manifests, root, variables=variables)

    @property
    def _has_external_environment(self) -> bool:
        return bool(self.tool_caches.python_environments)

    @cached_property
    def _relocator(self) -> Relocator | None:
        relocations = {*self.tool_caches.relocations.items(), *self.relocations}
        return _create_relocator(tuple(sorted(relocations))) if relocations else None

    def _list_linked_output(self) -> list[bytes]:
        paths = self.placer.list_paths("lower")
        return [
            self.placer.get_destination(path) for path in paths if self.plan.roots[path].kind in OUTPUT_KINDS
        ]

    def _get_original_mtime(self, state: SourceState, path: bytes) -> int | None:
        if path in state.differing_paths:
            return None
        return state.get_mtime(path) if path in self._summary.files else 0


_create_relocator = lru_cache(maxsize=64)(Relocator)
