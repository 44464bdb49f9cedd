"""Synchronizes a slot, from any previous state, with one tree and its shared files."""

from sealrun.adapters.checkouts.git_directory import GitDirectory
from sealrun.adapters.checkouts.manifest import CheckoutManifest, detect_drift
from sealrun.adapters.checkouts.shared_files import SharedFiles
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.checkouts.writer import CheckoutWriter
from sealrun.adapters.filesystem.paths import join_path
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.base import ObjectError
from sealrun.adapters.trees.objects import TreeObjects
from sealrun.adapters.trees.tree_location import TreeLocation


class CheckoutSynchronizer:
    def __init__(
        self,
        objects: TreeObjects,
        state_directory: StateDirectory,
        slot: Slot,
        root_fd: int,
        location: TreeLocation,
        shared: SharedFiles,
    ) -> None:
        self._objects, self._slot, self._shared = objects, slot, shared
        self._tree, self._prefix = location.root_tree, location.prefix
        if not self._is_previous_tree_stored():
            slot.manifest = CheckoutManifest()
        self._manifest = slot.manifest
        self._writer = CheckoutWriter(slot.manifest, bytes(slot.checkout_root) + b"/", root_fd)
        self._git_directory = GitDirectory(
            objects, state_directory, slot, self._writer, self._tree, shared.workspace_root
        )

    def sync(self) -> None:
        manifest, writer, shared = self._manifest, self._writer, self._shared
        before = (manifest.snapshot, manifest.change, manifest.prefix, manifest.shared)
        with shared.plan_roots() as placer:
            drifted_paths = self._discard_drift(
                {*placer.list_paths("copy", "symlink"), *shared.retained_paths}
            )
            placer.remove_unplanned(writer, shared.retained_paths)
            self._write_tree(drifted_paths)
            self._create_workspace_directory()
            placer.sync_roots(shared.plan, writer)
            manifest.shared = {path: writer.root_prefix + path for path in shared.retained_paths}
            manifest.shared |= {path: root.source for path, root in shared.plan.roots.items()}
            shared.align_timestamps(writer)
        self._git_directory.install()
        after = (manifest.snapshot, manifest.change, manifest.prefix, manifest.shared)
        if writer.modified_directories or before != after or self._slot.sharing_state.is_modified:
            writer.update_directory_signatures()
            self._slot.save()
        shared.update_uv_records()

    def restore_tree_files(self) -> None:
        """Revert an install command's edits to the tree's files, such as a lock file."""
        drift = detect_drift(self._manifest, self._writer.root_prefix, self._writer.root_fd)
        entries = self._objects.get_entries(self._tree, sorted(drift.modified | drift.missing))
        drift.modified = {path for path in drift.modified if entries[path]}
        drift.new &= drift.missing
        drift.listings = {}  # These directories stay marked as modified, for the inspection.
        self._writer.discard_drift(drift)
        self._writer.write_entries(
            self._objects.store, {path: entry for path, entry in entries.items() if entry}
        )

    def _is_previous_tree_stored(self) -> bool:
        """Return False if gc has deleted the objects that describe the slot's previous tree."""
        manifest = self._slot.manifest
        try:
            if manifest.snapshot and manifest.snapshot != self._tree.snapshot:
                self._objects.get_files(manifest.snapshot)
            self._objects.get_change(manifest.change)
        except ObjectError:
            return False
        return True

    def _discard_drift(self, shared_paths: set[bytes]) -> set[bytes]:
        """Return the manifest's modified and missing paths. Skip `shared_paths`: a `Mirror` restores them."""
        manifest, writer = self._manifest, self._writer
        drift = detect_drift(manifest, writer.root_prefix, writer.root_fd)
        writer.record_retained_parents(drift, shared_paths)
        writer.discard_drift(drift)
        self._git_directory.remove_stale(drift.modified | drift.missing)
        if manifest.prefix and manifest.prefix != self._prefix:
            writer.remove_paths(manifest.directories.keys() & {manifest.prefix})
        return drift.modified | drift.missing

    def _write_tree(self, drifted_paths: set[bytes]) -> None:
        manifest, objects, tree = self._manifest, self._objects, self._tree
        previous_tree = manifest.tree
        differing_paths = (
            objects.find_differing_paths(previous_tree, tree)
            if previous_tree
            else set(objects.get_files(tree.snapshot, tree.change))
        )
        if paths := differing_paths | drifted_paths:
            entries = objects.get_entries(tree, sorted(paths))
            self._writer.write_entries(
                objects.store, {p: e for p, e in entries.items() if e or p in differing_paths}
            )
        manifest.snapshot, manifest.change = tree.snapshot, tree.change

    def _create_workspace_directory(self) -> None:
        prefix = self._manifest.prefix = self._prefix
        if prefix and prefix not in self._manifest.directories:
            self._writer.create_parents(join_path(prefix, b"."))
