"""Synchronizes a checkout's private `.git` with its tree. The state is in `CheckoutManifest.git`."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypedDict, cast

from sealrun.adapters.checkouts.clean_files import CleanFiles
from sealrun.adapters.checkouts.git_index_reader import read_index
from sealrun.adapters.checkouts.git_template import GitTemplateBuilder, find_repository
from sealrun.adapters.checkouts.manifest import CheckoutManifest
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.checkouts.staged_index import Blobs, StagedIndex, delete_unused_blobs, split_change
from sealrun.adapters.checkouts.writer import CheckoutWriter
from sealrun.adapters.filesystem.paths import ROOT_PATH, iter_parents, join_path
from sealrun.adapters.filesystem.stat_signature import read_stat_signature
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.trees.objects import Entry, TreeObjects
from sealrun.adapters.trees.repository import GitState
from sealrun.contracts.change import Tree


class _State(TypedDict, total=False):
    key: str
    """The cache key of the template: the inputs that it was built from."""
    template_paths: dict[bytes, bool]
    """Each path of the template, parents first, and whether it is a directory."""
    repositories: dict[bytes, tuple[bytes, str]]
    gitlinks: set[bytes]
    borrowed: dict[str, int | None]
    """The inode of each borrowed directory."""
    nested_excludes: dict[bytes, bytes]
    tree_id: str
    """The tree for which the index files and `submodule_paths` were made."""
    staged_edits: dict[bytes, dict[bytes, Entry | None]]
    blobs: Blobs
    submodule_paths: set[bytes]
    """The gitfiles and submodule directories that were installed among the tree's files."""


class GitDirectory:
    """Call `remove_stale` before the tree's files are written, and `install` once they are final.

    `tree` is relative to the checkout's root. `source_root` is the user's directory that the root mirrors,
    or None on a worker that lacks it.
    Every edit goes through `writer`, so the manifest needs saving only if `writer.modified_directories`
    is not empty.
    """

    def __init__(
        self,
        objects: TreeObjects,
        state_directory: StateDirectory,
        slot: Slot,
        writer: CheckoutWriter,
        tree: Tree,
        source_root: Path | None,
    ) -> None:
        self._objects, self._state_directory = objects, state_directory
        self._slot, self._writer = slot, writer
        self._tree, self._source_root = tree, source_root
        self._state = _get_state(writer.manifest)

    def remove_stale(self, drifted_paths: Collection[bytes]) -> None:
        """Remove outdated git files. `CheckoutWriter.discard_drift` has already removed `drifted_paths`."""
        state, manifest = self._state, self._writer.manifest
        if not state:
            return
        is_stale = state["key"] not in self._get_cache_keys() or not are_borrowed_directories_valid(manifest)
        if is_stale or state["tree_id"] != self._tree.id:
            # These paths could conflict with the next tree's files.
            self._writer.remove_paths(state["submodule_paths"].difference(drifted_paths))
            state["submodule_paths"] = set()
        if is_stale:
            self._writer.remove_paths(state["template_paths"])
            manifest.git.clear()

    def install(self) -> None:
        """Copy the missing paths from the template. For an unmodified slot, this makes no system call."""
        if not self._state:
            self._build_template()
        if self._state.get("tree_id") != self._tree.id:
            self._stage_change()
        manifest, template = self._writer.manifest, bytes(self._slot.git_template_directory) + b"/"
        for path, is_directory in self._state["template_paths"].items():
            if is_directory:
                self._create_directory(path)
            elif path not in manifest.files:
                shutil.copy2(template + path, self._writer.root_prefix + path)
                self._record_file(path)
        self._install_submodule_paths()

    def _install_submodule_paths(self) -> None:
        files, repositories = self._writer.manifest.files, self._state["repositories"]
        for path in (self._state["gitlinks"] | repositories.keys()) - {b""}:
            if any(each in files for each in (path, *iter_parents(path))):
                continue  # The change replaced the directory with a file.
            self._create_directory(path)
            self._state["submodule_paths"].add(path)
            if path in repositories and (gitfile := join_path(path, b".git")) not in files:
                with open(self._writer.root_prefix + gitfile, "xb") as file:
                    file.write(b"gitdir: %b\n" % os.path.relpath(b"/" + repositories[path][0], b"/" + path))
                self._record_file(gitfile)
                self._state["submodule_paths"].add(gitfile)

    def _create_directory(self, path: bytes) -> None:
        if path not in self._writer.manifest.directories:
            self._writer.create_parents(join_path(path, b"."))

    def _record_file(self, path: bytes) -> None:
        self._writer.create_parents(path)
        self._writer.manifest.files[path] = read_stat_signature(self._writer.root_fd, path)

    def _stage_change(self) -> None:
        state, change = self._state, self._objects.get_change(self._tree.change)
        for work_tree, edits in split_change(change, state["repositories"], state["gitlinks"]).items():
            previous_edits = state["staged_edits"].get(work_tree)
            if not edits and previous_edits == {}:
                continue
            git_path, object_format = state["repositories"][work_tree]
            index = StagedIndex(self._slot, work_tree, object_format, edits)
            path = join_path(git_path, b"index")
            if index.edits != previous_edits:
                self._invalidate_saved_manifest()
                destination = self._slot.git_template_directory / os.fsdecode(path)
                index.write(self._objects.store, destination, state["blobs"])
                self._writer.remove_paths([path])
                state["staged_edits"][work_tree], state["template_paths"][path] = index.edits, False
        delete_unused_blobs(self._slot, state["blobs"], state["staged_edits"].values())
        state["tree_id"] = self._tree.id

    def _invalidate_saved_manifest(self) -> None:
        """Delete the saved manifest, so that after a crash it cannot describe a partly modified template."""
        self._slot.manifest_path.unlink(missing_ok=True)

    def _get_cache_keys(self) -> tuple[str, str]:
        """Return the template's cache keys: for a mirror, and for a baseline."""
        snapshot = self._objects.get_snapshot(self._tree.snapshot)
        return f"{snapshot.repository} {snapshot.excludes}", self._tree.snapshot

    def _build_template(self) -> None:
        objects, tree, root = self._objects, self._tree, self._source_root
        snapshot = objects.get_snapshot(tree.snapshot)
        self._invalidate_saved_manifest()
        builder = GitTemplateBuilder(self._slot, objects.store.get(snapshot.excludes))
        git_state = GitState.decode(objects.store.get(snapshot.repository)) if snapshot.repository else None
        # With a prefix, the snapshot lacks the enclosing repository, so the history does not match its paths.
        repository = find_repository(root, git_state) if root and git_state and not git_state.prefix else None
        if repository and git_state:
            files = objects.get_files(tree.snapshot, tree.change)
            clean_files = CleanFiles(objects, self._state_directory, repository.top, files)
            builder.build_mirror(repository, git_state, clean_files)
        else:
            builder.build_baseline(objects, tree)
        template, nested = self._slot.git_template_directory, git_state.nested if git_state else {}
        paths = sorted([template / ".git", *(template / ".git").rglob("*")])
        self._state.update(
            {
                "key": self._get_cache_keys()[0 if repository else 1],
                "template_paths": {bytes(path.relative_to(template)): path.is_dir() for path in paths},
                "repositories": builder.repositories,
                "gitlinks": builder.gitlinks,
                "borrowed": {str(path): _get_inode(str(path)) for path in builder.borrowed_directories},
                "nested_excludes": {os.fsencode(path): os.fsencode(nested[path].excludes) for path in nested},
                "staged_edits": {},
                "blobs": {},
                "submodule_paths": set(),
            }
        )


def list_borrowed_directories(manifest: CheckoutManifest) -> list[Path]:
    """List the directories outside the checkout that git in it must be able to read."""
    return [Path(path) for path in _get_state(manifest).get("borrowed", ())]


def are_borrowed_directories_valid(manifest: CheckoutManifest) -> bool:
    """Return False if a borrowed directory was moved or replaced."""
    return all(_get_inode(path) == inode for path, inode in _get_state(manifest).get("borrowed", {}).items())


def get_nested_excludes(manifest: CheckoutManifest) -> Mapping[bytes, bytes]:
    """Return, for each submodule and nested repository, the ignore rules from outside its working tree."""
    return _get_state(manifest)["nested_excludes"]


def read_tracked_paths(slot: Slot) -> set[bytes]:
    """Return the paths in the checkout's current git indexes. They are untrusted, and may not exist."""
    return {
        join_path(work_tree or ROOT_PATH, path)
        for work_tree, (git_path, object_format) in _get_state(slot.manifest)["repositories"].items()
        for path, _ in read_index(slot.checkout_root, git_path, object_format)
    }


def _get_state(manifest: CheckoutManifest) -> _State:
    return cast(_State, manifest.git)


def _get_inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
