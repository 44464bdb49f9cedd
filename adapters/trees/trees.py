"""The entry point for trees: take snapshots, list files and pending changes, merge and rebase."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.merges import TreeMerger
from sealrun.adapters.trees.objects import Entry, Files, TreeObjects
from sealrun.adapters.trees.snapshots import Snapshotter, WorkspaceScan
from sealrun.contracts.change import FileChange, Tree, decode_path
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.globs import build_glob_matcher


class Trees:
    """All methods block, and are thread-safe and process-safe."""

    def __init__(self, store: Store, state_directory: StateDirectory) -> None:
        self.store = store
        self.objects = TreeObjects(store)
        self._state_directory = state_directory
        self._snapshotter = Snapshotter(self.objects, state_directory)

    def take_snapshot(self, workspace: Path, environment: Mapping[str, str] | None = None) -> Tree:
        """Store the files of `workspace` as they are on disk, excluding those that git ignores.

        `environment` is the caller's, and selects the user's git configuration. It defaults to `os.environ`.
        """
        return Tree(snapshot=self._snapshotter.take_snapshot(workspace, environment))

    def scan_workspace(self, workspace: Path, environment: Mapping[str, str] | None = None) -> WorkspaceScan:
        """Scan the root directory of `workspace`. If no file is modified, this costs one `lstat` for each."""
        return self._snapshotter.scan_workspace(workspace, environment, check_files=True)

    def list_ignored_paths(
        self, workspace: Path, environment: Mapping[str, str] | None = None
    ) -> tuple[Path, list[bytes]]:
        """Return a scan's `root` and `ignored_paths`. Checks only directories and ignore rules."""
        scan = self._snapshotter.scan_workspace(workspace, environment, check_files=False)
        return scan.root, scan.ignored_paths

    def get_files(self, tree: Tree) -> Files:
        """Return the digest and mode of each raw path in `tree.snapshot` with `tree.change` applied."""
        return self.objects.get_files(tree.snapshot, tree.change)

    def list_pending_changes(self, tree: Tree) -> list[FileChange]:
        """List the changes that an apply of `tree` would write, sorted by path."""
        return [FileChange.from_raw_path(*each) for each in self._iter_pending_changes(tree)]

    def list_source_files(self, tree: Tree, globs: Sequence[str]) -> list[FileChange]:
        """List the expected workspace state of the files that match `globs`, with `before == after`."""
        if not globs:
            return []
        matches = build_glob_matcher(globs)
        files = self.objects.get_files(tree.snapshot, tree.written)
        return [
            FileChange.from_raw_path(p, files[p], files[p]) for p in sorted(files) if matches(decode_path(p))
        ]

    def merge(self, trees: Sequence[Tree]) -> Tree:
        """Merge `trees` line by line. Raise CONFLICT with the conflicting paths."""
        distinct = list(dict.fromkeys(trees))
        if len({tree.snapshot for tree in distinct}) != 1:
            raise SealrunError("CONFLICT", "only changes to one snapshot can be merged: rebase them first")
        if len(distinct) == 1:
            return distinct[0]
        return TreeMerger(self.objects, self._state_directory, distinct[0].snapshot).merge(distinct)

    def rebase(self, tree: Tree, onto: Tree) -> Tree:
        """Merge the pending change of `tree` into `onto`. Raise CONFLICT with the conflicting paths."""
        merger = TreeMerger(self.objects, self._state_directory, onto.snapshot)
        return merger.rebase(self._iter_pending_changes(tree), onto)

    def find_reachable(self, digest: str) -> set[str]:
        """Return the digests reachable from a snapshot, change or lineage, or none for another `digest`."""
        return indexes.find_reachable(self.store, [digest])

    def _iter_pending_changes(self, tree: Tree) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
        workspace_tree = Tree(snapshot=tree.snapshot, change=tree.written)
        paths = sorted(self.objects.find_differing_paths(workspace_tree, tree))
        before, after = self.objects.get_entries(workspace_tree, paths), self.objects.get_entries(tree, paths)
        return ((path, before[path], after[path]) for path in paths if before[path] != after[path])
