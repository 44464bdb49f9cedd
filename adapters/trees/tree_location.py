"""Maps paths and trees between a workspace and its enclosing repository.

Trees, changes and approvals are relative to the workspace. A checkout is relative to its root, which is
the repository's top level.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

from sealrun.adapters.trees.objects import Change, Entry, Snapshot, TreeObjects, encode_files, encode_snapshot
from sealrun.adapters.trees.repository import GitState
from sealrun.contracts.change import Tree
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError


@dataclass(frozen=True)
class TreeLocation:
    tree: Tree
    """Relative to the workspace."""
    root_tree: Tree
    """The same files and the enclosing repository's, relative to the root."""
    prefix: bytes
    """The workspace relative to the root. Empty if they are the same directory."""

    def contains(self, root_path: bytes) -> bool:
        return not self.prefix or root_path.startswith(self.prefix + b"/")

    def to_root_path(self, workspace_path: bytes) -> bytes:
        return self.prefix + b"/" + workspace_path if self.prefix else workspace_path

    def to_workspace_path(self, root_path: bytes) -> bytes:
        """The result starts with `..` for a path outside the workspace."""
        if self.contains(root_path):
            return root_path.removeprefix(self.prefix + b"/")
        return os.path.relpath(b"/" + root_path, b"/" + self.prefix)

    def get_source_root(self, workspace: Path) -> Path | None:
        """Return the user's directory that the root mirrors, or None if `workspace` is not at `prefix`."""
        workspace, names = workspace.resolve(), Path(os.fsdecode(self.prefix)).parts
        if not names:
            return workspace
        return workspace.parents[len(names) - 1] if workspace.parts[-len(names) :] == names else None

    def get_root_change(self, objects: TreeObjects) -> Change:
        """Derive the change from `tree`: no run refers to `root_tree.change`, so gc may delete it."""
        change = objects.get_change(self.tree.change)
        return {self.to_root_path(path): entry for path, entry in change.items()} if self.prefix else change

    def find_entries(self, objects: TreeObjects, root_paths: Collection[bytes]) -> dict[bytes, Entry]:
        """Return the entries of those `root_paths` that are files of `root_tree`."""
        if not root_paths:
            return {}
        files, change = objects.get_files(self.root_tree.snapshot), self.get_root_change(objects)
        return {path: entry for path in root_paths if (entry := change.get(path, files.get(path)))}


def locate_tree(objects: TreeObjects, tree: Tree) -> TreeLocation:
    """For a subdirectory, this stores the change with its paths relative to the root."""
    snapshot = objects.get_snapshot(tree.snapshot)
    if snapshot.top is None:
        return TreeLocation(tree, tree, b"")
    location = TreeLocation(tree, Tree(snapshot=snapshot.top), unquote_to_bytes(snapshot.prefix))
    if any(name.lower() in (b"", b".", b"..", b".git") for name in location.prefix.split(b"/")):
        raise SealrunError("BAD_INPUT", f"snapshot {tree.snapshot} names a forbidden path as its prefix")
    if tree.change is None:
        return location
    change = objects.store.put(encode_files("change", location.get_root_change(objects)))
    return replace(location, root_tree=Tree(snapshot=snapshot.top, change=change))


def store_subdirectory_snapshot(objects: TreeObjects, top: str, prefix: bytes) -> str:
    """Store the part of the snapshot `top` that is below `prefix`, as a snapshot that links to `top`."""
    start, top_snapshot = prefix + b"/", objects.get_snapshot(top)
    files = {
        path[len(start) :]: entry for path, entry in objects.get_files(top).items() if path.startswith(start)
    }
    listing = encode_files("listing", files)
    assert top_snapshot.repository
    top_state = GitState.decode(objects.store.get(top_snapshot.repository))
    git_state = _select_git_state(top_state, prefix).encode()
    snapshot = Snapshot(
        digest_bytes(listing), top_snapshot.excludes, digest_bytes(git_state), top, quote_from_bytes(prefix)
    )
    return objects.store.put_many([listing, git_state, encode_snapshot(snapshot)])[-1]


def _select_git_state(top_state: GitState, prefix: bytes) -> GitState:
    """Return what a branch apply reads: the prefix, and the index relative to it."""
    marker = os.fsdecode(b"\t" + prefix + b"/")
    records = (record.partition(marker) for record in top_state.index.split("\0"))
    index = "".join(f"{fields}\t{path}\0" for fields, match, path in records if match and "\t" not in fields)
    return replace(top_state, prefix=os.fsdecode(prefix), index=index, nested={})
