"""The files of a branch commit: the parent's, plus the approved change and any requested uncommitted work."""

import os
from pathlib import Path

from sealrun.adapters.apply.git_objects import GitFiles, compute_object_id, list_git_files, to_git_mode
from sealrun.adapters.apply.steps import FileVersion, build_steps
from sealrun.adapters.filesystem.hashes import hash_git_blob
from sealrun.adapters.filesystem.paths import ROOT_PATH, collect_parents, format_paths, is_within, join_path
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.objects import TreeObjects
from sealrun.adapters.trees.repository import GitState
from sealrun.contracts.approval import Subject
from sealrun.contracts.change import SYMLINK_MODE
from sealrun.contracts.failures import SealrunError

_SUBMODULE_MODE = "160000"
_MAX_CRLF_CHECK_BYTES = 32 * 2**20


class CommitContents:
    """Paths are relative to the repository root. The workspace may be a subdirectory of it."""

    def __init__(self, store: Store, subject: Subject, git_state: GitState) -> None:
        self._store, self._subject, self._git_state = store, subject, git_state
        self._prefix = os.fsencode(git_state.prefix) or ROOT_PATH
        self._parent_files = list_git_files(Path(subject.workspace), git_state.head)
        self._submodules = {path for path, (_, mode) in self._parent_files.items() if mode == _SUBMODULE_MODE}

    def compute_edits(self) -> dict[bytes, FileVersion | None]:
        steps = {join_path(self._prefix, step.path): step for step in build_steps(self._subject.files)}
        if submodule_paths := [path for path in steps if is_within(path, self._submodules)]:
            raise SealrunError(
                "BAD_INPUT", f"cannot commit files inside a submodule: {format_paths(submodule_paths)}"
            )
        approved = {path: step.after for path, step in steps.items()}
        if self._subject.destination and self._subject.destination.include_uncommitted:
            return self._find_uncommitted_edits() | approved
        uncommitted_paths = [
            path for path, step in steps.items() if not self._is_committed(path, step.before)
        ]
        remaining = (self._parent_files.keys() - steps.keys()) | {path for path in steps if approved[path]}
        if uncommitted_paths := uncommitted_paths or list(remaining & collect_parents(remaining)):
            raise SealrunError(
                "CONFLICT",
                "files have uncommitted changes (or use a git filter, such as LFS): "
                f"{format_paths(uncommitted_paths)}. "
                "Commit them and run again, or set `include_uncommitted: true` on the apply",
            )
        return approved

    def apply_edits(self, edits: dict[bytes, FileVersion | None], blob_ids: dict[str, str]) -> GitFiles:
        files = {path: entry for path, entry in self._parent_files.items() if path not in edits}
        return files | {
            path: (blob_ids[version.digest], to_git_mode(version.mode))
            for path, version in edits.items()
            if version
        }

    def _find_uncommitted_edits(self) -> dict[bytes, FileVersion | None]:
        """Return every difference between the tested tree and the parent commit."""
        tree = self._subject.tree
        files = TreeObjects(self._store).get_files(tree.snapshot, tree.change)
        tested = {join_path(self._prefix, path): FileVersion(*entry) for path, entry in files.items()}
        entries = os.fsencode(self._git_state.index).split(b"\0")
        sparse = {
            join_path(self._prefix, entry.partition(b"\t")[2]) for entry in entries if entry.startswith(b"S ")
        }
        path_prefix = join_path(self._prefix, b"")
        workspace_paths = {path for path in self._parent_files if path.startswith(path_prefix)}
        return {
            path: tested.get(path)
            for path in (workspace_paths - sparse) | tested.keys()
            if not is_within(path, self._submodules) and not self._is_committed(path, tested.get(path))
        }

    def _is_committed(self, path: bytes, version: FileVersion | None) -> bool:
        committed = self._parent_files.get(path)
        if not committed or not version:
            return not committed and not version
        modes = {committed[1], to_git_mode(version.mode)}
        if len(modes) > 1 and (SYMLINK_MODE in modes or self._git_state.settings.get("filemode") != "false"):
            return False
        object_format = self._git_state.object_format
        if compute_object_id(self._store, version.digest, object_format) == committed[0]:
            return True
        if self._store.get_size(version.digest) > _MAX_CRLF_CHECK_BYTES:
            return False
        # A conversion to CRLF at checkout is not an uncommitted change.
        text = self._store.get(version.digest).replace(b"\r\n", b"\n")
        return hash_git_blob(len(text), [text], object_format) == committed[0]
