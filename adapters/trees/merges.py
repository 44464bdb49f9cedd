"""Three-way merges of changes to one snapshot."""

import tempfile
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from sealrun.adapters.filesystem.paths import MAX_SUMMARY_PATHS, collect_parents, format_paths
from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.git import NO_USER_CONFIG, run_git
from sealrun.adapters.trees.objects import Change, Entry, Files, TreeObjects, encode_files, overlay_change
from sealrun.contracts.change import SYMLINK_MODE, Tree
from sealrun.contracts.failures import SealrunError

MAX_MERGED_BYTES = 64 << 20

_CONFLICT: Entry = ("conflict", "conflict")


class TreeMerger:
    def __init__(self, objects: TreeObjects, state_directory: StateDirectory, snapshot: str) -> None:
        self._objects = objects
        self._state_directory = state_directory
        self._snapshot = snapshot

    def merge(self, trees: Sequence[Tree]) -> Tree:
        trees = [self._ensure_lineage(tree) for tree in trees]
        by_lineage = {tree.lineage: tree for tree in trees}
        heads = self._select_heads(filter(None, by_lineage))
        merged = by_lineage[heads[0]] if heads else trees[0]
        if len(heads) > 1:
            change = self._merge_heads(heads)
            self._raise_on_conflicts(change, "parallel changes conflict in", "order the nodes with 'needs'")
            merged = self._objects.create_descendant(merged, change, heads)
        return merged.model_copy(update={"written": self._merge_written_changes(trees)})

    def rebase(self, pending: Iterable[tuple[bytes, Entry | None, Entry | None]], onto: Tree) -> Tree:
        """Merge `pending`, which has each path with its entries before and after, into `onto`."""
        files = self._objects.get_files(onto.snapshot, onto.change)
        edits = {path: self._merge_entry(before, files.get(path), after) for path, before, after in pending}
        change = {**self._objects.get_change(onto.change), **edits}
        self._raise_on_conflicts(change, "the change conflicts with later edits to", "start a new run")
        edits = {path: entry for path, entry in edits.items() if entry != files.get(path)}
        return self._objects.apply_edits(onto, edits) if edits else onto

    @property
    def _snapshot_files(self) -> Files:
        return self._objects.get_files(self._snapshot)

    def _ensure_lineage(self, tree: Tree) -> Tree:
        return self._objects.apply_edits(tree, {}) if tree.change and not tree.lineage else tree

    def _walk_ancestors(
        self, start: Iterable[str], boundary: Container[str] = ()
    ) -> tuple[set[str], set[str]]:
        """Return `start` and its ancestors up to `boundary`, and the lineages of `boundary` reached."""
        visited: set[str] = set()
        reached_boundary: set[str] = set()
        queue = list(start)
        while queue:
            lineage = queue.pop()
            if lineage in boundary:
                reached_boundary.add(lineage)
            elif lineage not in visited:
                visited.add(lineage)
                queue += self._objects.get_lineage(lineage).parents
        return visited, reached_boundary

    def _select_heads(self, lineages: Iterable[str]) -> list[str]:
        """Return the `lineages` that are not an ancestor of another, in their original order."""
        distinct = list(dict.fromkeys(lineages))
        if len(distinct) < 2:
            return distinct
        ancestors, _ = self._walk_ancestors(
            p for each in distinct for p in self._objects.get_lineage(each).parents
        )
        return [each for each in distinct if each not in ancestors]

    def _merge_heads(self, heads: list[str]) -> Change:
        """Merge recursively: if `heads` have several latest common ancestors, their merge is the base."""
        if len(heads) == 1:
            return self._objects.get_change(self._objects.get_lineage(heads[0]).change)
        merged: dict[bytes, Entry | None] = {}
        merged_lineages: set[str] = set()
        for head in heads:
            ancestors, common_ancestors = self._walk_ancestors([head], merged_lineages)
            base = self._merge_heads(self._select_heads(sorted(common_ancestors)))
            theirs = self._merge_heads([head])
            for path in {path for path, _ in base.items() ^ theirs.items()}:
                original = self._snapshot_files.get(path)
                merged[path] = self._merge_entry(
                    *(side.get(path, original) for side in (base, merged, theirs))
                )
            merged_lineages |= ancestors
        return merged

    def _merge_entry(self, base: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
        if ours in (base, theirs):
            return theirs
        if theirs == base:
            return ours
        if not (base and ours and theirs) or {base[1], ours[1], theirs[1]} & {SYMLINK_MODE, _CONFLICT[1]}:
            return _CONFLICT
        mode = _merge_value(base[1], ours[1], theirs[1])
        digest = _merge_value(base[0], ours[0], theirs[0]) or self._merge_lines(base[0], ours[0], theirs[0])
        return (digest, mode) if digest and mode else _CONFLICT

    def _merge_lines(self, base: str, ours: str, theirs: str) -> str | None:
        store = self._objects.store
        sides = {"ours": ours, "base": base, "theirs": theirs}
        if max(map(store.get_size, sides.values())) > MAX_MERGED_BYTES:
            return None
        parent = self._state_directory.ensure_subdirectory(Subdirectory.MERGES)
        with tempfile.TemporaryDirectory(dir=parent) as directory:
            for name, digest in sides.items():
                Path(directory, name).write_bytes(store.get(digest))
            isolated_env = {**NO_USER_CONFIG, "GIT_DIR": directory}
            result = run_git(
                ["merge-file", "-p", *sides], cwd=Path(directory), extra_variables=isolated_env, check=False
            )
        return None if result.returncode else store.put(result.stdout)

    def _raise_on_conflicts(self, change: Change, problem: str, hint: str) -> None:
        conflicts = {path for path, entry in change.items() if entry == _CONFLICT}
        if any(entry and path not in self._snapshot_files for path, entry in change.items()):
            files = overlay_change(self._snapshot_files, change)
            conflicts |= collect_parents(files) & files.keys()
        if conflicts:
            raise SealrunError("CONFLICT", f"{problem} {format_paths(conflicts, MAX_SUMMARY_PATHS)}: {hint}")

    def _merge_written_changes(self, trees: Sequence[Tree]) -> str | None:
        """Store the union of the `written` changes of `trees`. A descendant's replaces its ancestor's."""
        applied = {tree.written: tree for tree in trees if tree.written}
        if len(applied) < 2:
            return next(iter(applied), None)
        applied_lineages = {written: self._find_applied_lineage(tree) for written, tree in applied.items()}
        latest = {None, *self._select_heads(filter(None, applied_lineages.values()))}
        union: dict[bytes, Entry | None] = {}
        for written in sorted(applied_lineages, key=lambda each: self._get_depth(applied_lineages[each])):
            if applied_lineages[written] in latest:
                union.update(self._objects.get_change(written))
        return self._objects.store.put(encode_files("change", union))

    def _find_applied_lineage(self, tree: Tree) -> str | None:
        """Return the lineage at which `tree` was last applied."""
        ancestors, _ = self._walk_ancestors(filter(None, [tree.lineage]))
        matching = (
            each for each in sorted(ancestors) if self._objects.get_lineage(each).change == tree.written
        )
        return max(matching, key=self._get_depth, default=None)

    def _get_depth(self, lineage: str | None) -> int:
        return self._objects.get_lineage(lineage).depth if lineage else 0


def _merge_value(base: str, ours: str, theirs: str) -> str | None:
    if ours in (base, theirs):
        return theirs
    return ours if theirs == base else None
