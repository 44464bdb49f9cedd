"""Acquires, inspects and releases the private checkouts of attempts, in reusable slots."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from sealrun.adapters.checkouts.git_directory import list_borrowed_directories
from sealrun.adapters.checkouts.inspection import CheckoutInspector, Inspection
from sealrun.adapters.checkouts.shared_files import SharedFiles
from sealrun.adapters.checkouts.slots import Slot, SlotAllocator
from sealrun.adapters.checkouts.sync import CheckoutSynchronizer
from sealrun.adapters.checkouts.tool_caches import ToolCaches
from sealrun.adapters.filesystem.descriptors import open_directory
from sealrun.adapters.filesystem.errors import translate_os_errors
from sealrun.adapters.filesystem.removal import clear_directory, ensure_directory
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.spec import Overlay
from sealrun.adapters.sharing.classification import classify_paths
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.adapters.sharing.workspace_output import read_env_values
from sealrun.adapters.trees.snapshots import delete_snapshot_records
from sealrun.adapters.trees.tree_location import TreeLocation, locate_tree
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.attempt import Access
from sealrun.contracts.change import Tree, decode_path
from sealrun.contracts.failures import SealrunError

_DEFAULT_OPTIONS = ShareOptions()
_ERROR_ACTION = "use the checkout at"


class Checkouts:
    """All methods block, and are thread-safe and process-safe."""

    def __init__(self, trees: Trees, state_directory: StateDirectory) -> None:
        self._trees = trees
        self._state_directory = state_directory
        self._slot_allocator = SlotAllocator(state_directory)

    def acquire(
        self,
        tree: Tree | None,
        *,
        workspace: Path | None,
        options: ShareOptions = _DEFAULT_OPTIONS,
        repository: str | None = None,
    ) -> "Checkout":
        """Return a checkout of exactly `tree` and its shared files, or an empty one if `tree` is None.

        `workspace` is None on a worker that lacks it. `repository` then selects the repository's caches.
        """
        location = locate_tree(self._trees.objects, tree) if tree else None
        source = str(workspace or repository)
        pool_key = (source, workspace is None, options.setup, options.share, options.secrets)
        pool = hashlib.sha256(ascii((options.backend, pool_key if tree else None)).encode()).hexdigest()[:12]
        with translate_os_errors(_ERROR_ACTION, self._state_directory.root):
            slot = self._slot_allocator.acquire(pool)
        checkout = Checkout(self._trees, self._state_directory, self._slot_allocator, slot, location)
        try:
            checkout.prepare(workspace, options)
        except BaseException:
            checkout.release()
            raise
        return checkout

    def collect_garbage(self, older_than: datetime, dry_run: bool = False) -> tuple[int, int]:
        """Delete free slots and caches last used before `older_than`. Return their count and total bytes."""
        if not dry_run:
            delete_snapshot_records(self._state_directory, older_than)
        return self._slot_allocator.collect_garbage(older_than, dry_run)


class Checkout:
    """One use of a slot. `root` and `scratch` keep their inodes across uses."""

    tool_caches: ToolCaches

    def __init__(
        self,
        trees: Trees,
        state_directory: StateDirectory,
        slot_allocator: SlotAllocator,
        slot: Slot,
        location: TreeLocation | None,
    ) -> None:
        self.root = slot.checkout_root
        """The top-level directory of the repository."""
        self.prefix = Path(os.fsdecode(location.prefix if location else b""))
        """The workspace's path relative to `root`: `.` if they are the same directory."""
        self.path = self.root / self.prefix if self.prefix.parts else self.root
        """The workspace's directory in the checkout."""
        self.scratch = slot.scratch
        self.shared: SharedFiles | None = None
        self.redacted_values: tuple[str, ...] = ()
        self._trees, self._state_directory = trees, state_directory
        self._slot_allocator, self._slot, self._location = slot_allocator, slot, location
        self._is_acquired = True
        self._is_manifest_complete = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def needs_setup(self) -> bool:
        return self.shared is not None and self.shared.plan.needs_setup

    @property
    def overlay(self) -> Overlay:
        if self.shared is None:
            return Overlay(self.root, self.root)
        lowers = (self._slot.lower_layer,) if self.shared.placer.list_paths("lower") else ()
        return Overlay(
            self.shared.mount_point, self.root, lowers, self._slot.overlay_work_directory if lowers else None
        )

    @property
    def readable_paths(self) -> tuple[Path, ...]:
        """Paths the sandbox must make readable: git objects, cached downloads and symlinked `share` paths."""
        shared, symlink_targets = self.shared, []
        if shared:
            symlink_targets = [
                os.fsdecode(shared.plan.roots[path].source) for path in shared.placer.list_paths("symlink")
            ]
        return (
            *list_borrowed_directories(self._slot.manifest),
            *self.tool_caches.readable_paths,
            *map(Path, symlink_targets),
        )

    def prepare(self, workspace: Path | None, options: ShareOptions) -> None:
        slot = self._slot
        with translate_os_errors(_ERROR_ACTION, self.path):
            slot.clear_scratch()
            slot.prepare_sharing()
            if self._location is None:
                clear_directory(self.root)
                self.tool_caches = ToolCaches(slot, options, options.environment, frozenset(), None)
                self.tool_caches.prepare(None)
                return
            self.shared = SharedFiles(self._trees, slot, self._location, workspace, options)
            self.tool_caches = self.shared.tool_caches
            self.shared.prepare_tool_caches()
            self._sync_files()
            self.redacted_values = read_env_values(self.shared.user_output) if self.shared.user_output else ()

    def cache_setup_output(self) -> None:
        """After `setup` has run in `path`, cache its git-ignored output and revert its other changes."""
        assert self.shared
        with translate_os_errors(_ERROR_ACTION, self.path):
            self._is_manifest_complete = False
            self.shared.cache_setup_output(self._list_new_ignored_paths())
            self._slot.clear_scratch()
            self._sync_files()

    def restore_tree_files(self) -> None:
        """After an install command has run in `path`, revert its edits to the tree's files."""
        with translate_os_errors(_ERROR_ACTION, self.path), self._open_root() as root_fd:
            self._create_synchronizer(root_fd).restore_tree_files()

    def cache_check_output(self) -> None:
        """After a check of the unmodified snapshot, cache its build output and downloads."""
        assert self.shared
        with suppress(OSError, SealrunError):  # A failed cache update does not fail the check.
            self.shared.cache_check_output(self._list_new_ignored_paths())
            if self._slot.sharing_state.is_modified:
                self._slot.save()

    def inspect(
        self,
        access: Access,
        *,
        writes: Sequence[str] | None = None,
        max_files: int | None = None,
        excluded_globs: Sequence[str] = (),
    ) -> Inspection:
        """Report the attempt's changes, and store them if `access` is "write".

        Call this after the process tree has exited. New files that git ignores or that match
        `excluded_globs` are not part of a change.
        """
        if self._location is None:
            return Inspection(None, [], None)
        with translate_os_errors(_ERROR_ACTION, self.path), self._open_root() as root_fd:
            inspector = self._create_inspector(root_fd)
            if access == "write":
                return inspector.inspect_write_access(writes, max_files, excluded_globs)
            return inspector.inspect_read_access(excluded_globs)

    def list_unshared_paths(self) -> list[str]:
        """List the workspace's ignored paths that this checkout lacks, relative to the workspace."""
        if not (self.shared and self.shared.user_output):
            return []
        omitted_paths = set(self.shared.plan.omitted_paths) & self.shared.user_output.roots.keys()
        # Python regenerates bytecode, and a large project has hundreds of `__pycache__` directories.
        omitted_paths = {path for path in omitted_paths if not path.endswith(b"__pycache__")}
        return self._format_paths([*sorted(self.shared.user_output.unshared), *sorted(omitted_paths)])

    def list_unrecognised_paths(self, ignored_paths: list[bytes]) -> list[str]:
        """List the checkout's `ignored_paths` that are neither dependencies nor build output."""
        if not ignored_paths:
            return []
        directories = self._slot.manifest.directories
        return self._format_paths(classify_paths(bytes(self.root), ignored_paths, directories).unrecognised)

    def release(self) -> None:
        """Unlock the slot. The attempt's changes in `path` are reverted when the slot is next acquired."""
        if not self._is_acquired:
            return
        self._is_acquired = False
        try:
            with suppress(OSError):  # The next `prepare` clears it too.
                self._slot.clear_scratch()
        finally:
            self._slot_allocator.release(self._slot, cache_manifest=self._is_manifest_complete)

    def _format_paths(self, paths: list[bytes]) -> list[str]:
        assert self._location
        return [decode_path(self._location.to_workspace_path(path)) for path in paths]

    def _sync_files(self) -> None:
        with self._open_root() as root_fd:
            self._create_synchronizer(root_fd).sync()
        self._is_manifest_complete = True

    def _create_synchronizer(self, root_fd: int) -> CheckoutSynchronizer:
        assert self._location and self.shared
        return CheckoutSynchronizer(
            self._trees.objects, self._state_directory, self._slot, root_fd, self._location, self.shared
        )

    def _list_new_ignored_paths(self) -> list[bytes]:
        with self._open_root() as root_fd:
            return self._create_inspector(root_fd).find_additions(use_index=False).ignored

    @contextmanager
    def _open_root(self) -> Iterator[int]:
        ensure_directory(self.root)
        self._slot.invalidate_unreliable_signatures()
        with open_directory(self.root) as root_fd:
            yield root_fd

    def _create_inspector(self, root_fd: int) -> CheckoutInspector:
        assert self._location
        return CheckoutInspector(
            self._trees.objects, self._state_directory, self._slot, root_fd, self._location
        )
