"""Plans the source of each shared path of a checkout, and which paths are omitted."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sealrun.adapters.filesystem.file_copy import is_modified_since, try_lstat
from sealrun.adapters.filesystem.paths import get_basename, get_parent, iter_parents, join_path
from sealrun.adapters.sharing.classification import Kind, is_in_column
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.adapters.sharing.output_cache import CacheIndex, OutputCache
from sealrun.adapters.sharing.workspace_output import WorkspaceOutput
from sealrun.adapters.stores.base import ObjectError
from sealrun.adapters.toolchains.table import TOOLCHAINS
from sealrun.adapters.trees.objects import Files, TreeObjects
from sealrun.contracts.change import Tree

OUTPUT_KINDS = ("build", "generated")


class SourceState:
    """The `build_tree` that shared output was built from, compared with the checkout's `tree`."""

    def __init__(
        self, objects: TreeObjects, build_tree: Tree, tree: Tree, get_mtime: Callable[[bytes], int | None]
    ) -> None:
        self.tree, self.get_mtime = build_tree, get_mtime
        self.differing_paths = objects.find_differing_paths(build_tree, tree)
        entries = objects.get_entries(tree, self.differing_paths)
        self.missing_paths = [path for path, entry in entries.items() if entry is None]
        """The differing paths that the checkout lacks. A timestamp-based build cannot detect them."""


class SharedRoot(NamedTuple):
    kind: Kind
    source: bytes
    """An absolute path."""
    source_state: SourceState
    """The sources that the root's timestamps are relative to."""
    is_cached: bool = False


@dataclass
class SharePlan:
    roots: dict[bytes, SharedRoot] = field(default_factory=dict)
    omitted_paths: list[bytes] = field(default_factory=list)
    needs_setup: bool = False
    setup_roots: set[bytes] = field(default_factory=set)
    """The roots that a previous run of `setup` on this tree provides."""


@dataclass(frozen=True)
class CacheView:
    cache: OutputCache
    index: CacheIndex
    source_state: SourceState

    def get_root(self, path: bytes) -> SharedRoot:
        return SharedRoot(
            self.index.roots[path], self.cache.get_path(path), self.source_state, is_cached=True
        )


def open_cache_view(
    objects: TreeObjects, cache: OutputCache, index: CacheIndex | None, tree: Tree
) -> CacheView | None:
    """Return None if the cache is empty, or gc has deleted the tree that it was built from."""
    if not index:
        return None
    try:
        return CacheView(cache, index, SourceState(objects, index.tree, tree, index.mtimes.get))
    except ObjectError:
        return None


def is_installer_command(command: str) -> bool:
    """Return whether `command` updates existing dependencies. Any other `setup` starts without its output."""
    program, subcommand, *_ = *command.split(), "install", "install"
    programs = {installer.program for toolchain in TOOLCHAINS for installer in toolchain.installers}
    return program in programs and subcommand in ("install", "i", "sync")


@dataclass(frozen=True)
class SharePlanner:
    options: ShareOptions
    tree: Tree
    files: Files
    directories: set[bytes]
    user_output: WorkspaceOutput | None
    user_state: SourceState | None
    repository_cache: CacheView | None
    slot_cache: CacheView | None
    """The output of `setup` for a tree with a change."""
    completed_setup_roots: set[bytes] | None = None
    """Set once `setup` has run in this checkout, if its output was not cached."""

    def build_plan(self) -> SharePlan:
        plan = SharePlan(self._select_roots())
        if self.options.setup and self.completed_setup_roots is None:
            self._apply_setup(plan)
        plan.omitted_paths = [path for path, root in plan.roots.items() if self._is_omitted(path, root, plan)]
        excluded = {*plan.omitted_paths, *(self.completed_setup_roots or ())}
        plan.roots = {
            path: root
            for candidate, shared in plan.roots.items()
            if candidate not in excluded and excluded.isdisjoint(iter_parents(candidate))
            for path, root in self._split_around_tree(candidate, shared)
            if plan.roots.keys().isdisjoint(iter_parents(candidate))
        }
        return plan

    def _select_roots(self) -> dict[bytes, SharedRoot]:
        user_output, cache, roots = self.user_output, self.repository_cache, {}
        is_cache_current = cache is not None and self._is_output_current(cache)
        if user_output and self.user_state:
            for path, kind in user_output.roots.items():
                is_mounted = self.options.backend == "namespaces"
                if is_mounted or not is_in_column("non_relocatable_dependencies", path):
                    is_aligned = cache and is_cache_current and path in cache.index.aligned_outputs
                    state = cache.source_state if cache and is_aligned else self.user_state
                    roots[path] = SharedRoot(kind, user_output.root + b"/" + path, state)
        for path, kind in cache.index.roots.items() if cache else ():
            assert cache
            is_from_setup = path in (cache.index.setup_roots or ())
            if (kind == "dependency" and (is_from_setup or path not in roots)) or (
                kind in OUTPUT_KINDS and is_cache_current and not is_from_setup
            ):
                roots[path] = cache.get_root(path)
        return roots

    def _is_output_current(self, cache: CacheView) -> bool:
        """Return False if the user has built or cleaned since the cache was updated.

        Also return False if the user has output, and `cache` was built from a file that the checkout lacks.
        """
        user_output, index = self.user_output, cache.index
        if not any(kind in OUTPUT_KINDS for kind in index.roots.values()):
            return False
        if not user_output:
            return True
        outputs = {path for path, kind in user_output.roots.items() if kind in OUTPUT_KINDS}
        if outputs != index.user_outputs or (outputs and cache.source_state.missing_paths):
            return False
        return not any(
            is_modified_since(user_output.root + b"/" + path, index.captured_ns) for path in outputs
        )

    def _apply_setup(self, plan: SharePlan) -> None:
        assert self.options.setup
        for cache in filter(None, (self.repository_cache, self.slot_cache)):
            setup_roots, is_same_tree = cache.index.setup_roots, cache.index.tree.id == self.tree.id
            if is_same_tree and setup_roots is not None and setup_roots <= cache.index.roots.keys():
                plan.roots |= {path: cache.get_root(path) for path in setup_roots}
                plan.setup_roots = setup_roots
                return
        keeps_dependencies = is_installer_command(self.options.setup)
        granted = self.user_output.granted if self.user_output else set()
        plan.needs_setup = True
        plan.roots = {
            path: root
            for path, root in plan.roots.items()
            if (path in granted and root.kind != "build")
            or (keeps_dependencies and root.kind == "dependency")
        }

    def _is_omitted(self, path: bytes, root: SharedRoot, plan: SharePlan) -> bool:
        if path in plan.setup_roots or root.kind not in OUTPUT_KINDS:
            return False
        missing_paths = root.source_state.missing_paths if self.options.is_check else []
        if root.kind == "generated":
            return _get_stem(path) in map(_get_stem, missing_paths)
        # In a JavaScript monorepo each package is built separately, and the test command may not rebuild it.
        package = get_parent(path)
        scope = join_path(package, b"") if join_path(package, b"package.json") in self.files else b""
        return self.options.clean_build or any(missing.startswith(scope) for missing in missing_paths)

    def _split_around_tree(self, path: bytes, root: SharedRoot) -> Iterator[tuple[bytes, SharedRoot]]:
        """Yield the parts of `root` that conflict with no file of the tree."""
        if path in self.files or any(directory in self.files for directory in iter_parents(path)):
            return
        if path not in self.directories:
            yield path, root
        elif (stat_result := try_lstat(root.source)) and stat.S_ISDIR(stat_result.st_mode):
            for name in os.listdir(root.source):
                entry = root._replace(source=root.source + b"/" + name)
                yield from self._split_around_tree(path + b"/" + name, entry)


def _get_stem(path: bytes) -> bytes:
    return join_path(get_parent(path), get_basename(path).partition(b".")[0] or get_basename(path))
