"""Detects the files that an attempt changed in its checkout, and checks them against its access limits."""

import errno
import os
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sealrun.adapters.checkouts.additions import (
    Additions,
    CheckoutIgnoreRules,
    classify_additions,
    remove_special_ignore_files,
)
from sealrun.adapters.checkouts.git_directory import read_tracked_paths
from sealrun.adapters.checkouts.manifest import detect_drift
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.filesystem.paths import (
    MAX_SUMMARY_PATHS,
    format_paths,
    get_basename,
    get_parent,
    is_git_name,
    is_within,
    iter_parents,
    join_path,
)
from sealrun.adapters.filesystem.stat_signature import read_stat_signature
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.trees.capture import capture_files, hash_file
from sealrun.adapters.trees.gitignore import IGNORE_FILE
from sealrun.adapters.trees.objects import Change, Entry, TreeObjects
from sealrun.adapters.trees.tree_location import TreeLocation
from sealrun.contracts.change import SYMLINK_MODE, Tree, decode_path
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.globs import build_glob_matcher


class Inspection(NamedTuple):
    tree: Tree | None
    """After a violation, the tree that the attempt started with."""
    paths: list[str]
    violation: Failure | None
    ignored_paths: list[bytes] = []  # noqa: RUF012
    """New ignored paths that an attempt with write access created, relative to the checkout's root."""
    dropped_files: list[str] = []  # noqa: RUF012
    """New files that are not ignored but were discarded, relative to the workspace like `paths`."""


class CheckoutInspector:
    """Paths are relative to the checkout's root until they are returned."""

    def __init__(
        self,
        objects: TreeObjects,
        state_directory: StateDirectory,
        slot: Slot,
        root_fd: int,
        location: TreeLocation,
    ) -> None:
        self._objects, self._state_directory = objects, state_directory
        self._slot, self._root_fd = slot, root_fd
        self._location, self._tree = location, location.tree
        self._root_prefix = bytes(slot.checkout_root) + b"/"
        self.drift = detect_drift(slot.manifest, self._root_prefix, root_fd)
        self._original_entries = location.find_entries(objects, self.drift.modified | self.drift.missing)
        self._current_entries = {
            path: _read_entry(root_fd, path) for path in self.drift.modified & self._original_entries.keys()
        }

    def inspect_read_access(self, excluded_globs: Sequence[str] = ()) -> Inspection:
        changed = [
            path for path, entry in self._original_entries.items() if self._current_entries.get(path) != entry
        ]
        if failure := self._check_outside_paths(changed):
            return self._reject_changes(changed, failure)
        if changed:
            names = format_paths(self._to_workspace_paths(changed), MAX_SUMMARY_PATHS)
            message = (
                f"the attempt has 'access: read', but altered or removed: {names}. "
                "To keep these edits, set 'access: write' on the node"
            )
            return self._reject_changes(changed, Failure(code="WORKSPACE_VIOLATION", message=message))
        try:
            dropped = self.find_additions(excluded_globs, use_index=False).files
        except (OSError, SealrunError):
            # New files never fail a read-only attempt. If traversal fails, report their top-level entries.
            dropped = [path for path in self.drift.new if not any(map(is_git_name, path.split(b"/")))]
        return Inspection(self._tree, [], None, [], _to_display_paths(self._to_workspace_paths(dropped)))

    def inspect_write_access(
        self, writes: Sequence[str] | None, max_files: int | None, excluded_globs: Sequence[str]
    ) -> Inspection:
        if special_files := [path for path, entry in self._current_entries.items() if entry is None]:
            problem = "the attempt replaced files with a pipe, socket or device"
            return self._reject_changes(
                special_files, _build_violation(problem, self._to_workspace_paths(special_files))
            )
        try:
            additions = self.find_additions(excluded_globs)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            problem = "the attempt made a path that is too long or too deep"
            path = self._location.to_workspace_path(error.filename.removeprefix(self._root_prefix)[:200])
            return self._reject_changes([], _build_violation(problem, [path]))
        added = [path for path in additions.files if self._location.contains(path)]
        dropped = [path for path in additions.files if not self._location.contains(path)]
        edited = [
            p
            for p, entry in self._current_entries.items()
            if entry and _normalize_entry(self._original_entries[p], entry) != self._original_entries[p]
        ]
        paths = [*added, *edited, *(self._original_entries.keys() - self._current_entries.keys())]
        workspace_paths = self._to_workspace_paths(paths)
        failure = self._check_outside_paths(paths) or _check_write_limits(workspace_paths, writes, max_files)
        if failure:
            return self._reject_changes(paths, failure)
        tree = self._tree
        if paths:
            stored = self._store_files(added + edited)
            edits = {name: stored.get(path) for name, path in zip(workspace_paths, paths, strict=True)}
            tree = self._objects.apply_edits(tree, edits, salt=os.urandom(8).hex())
        dropped_files = _to_display_paths(self._to_workspace_paths(dropped))
        return Inspection(
            tree, _to_display_paths(workspace_paths), None, sorted(additions.ignored), dropped_files
        )

    def find_additions(self, excluded_globs: Sequence[str] = (), *, use_index: bool = True) -> Additions:
        """With `use_index`, an ignored file is an addition if the attempt's git index lists it."""
        shared = self._slot.manifest.shared
        if not self.drift.new and not (use_index and shared):
            return Additions([], [])
        is_excluded = build_glob_matcher(excluded_globs)
        remove_special_ignore_files(self._root_prefix, self.drift.modified)
        rules = CheckoutIgnoreRules(
            self._objects, self._state_directory, self._slot, self._location, use_index
        )

        # If a `.gitignore` differs from the workspace's, git may no longer ignore a shared directory.
        changed_paths = (
            *self.drift.new,
            *self.drift.modified,
            *self.drift.missing,
            *self._objects.get_change(self._tree.change),
        )
        has_new_rules = any(
            get_basename(path) == IGNORE_FILE and not is_within(path, shared) for path in changed_paths
        )

        def is_skipped(path: bytes) -> bool:
            if shared_root := next((each for each in (path, *iter_parents(path)) if each in shared), None):
                if not has_new_rules or os.path.lexists(join_path(shared[shared_root], IGNORE_FILE)):
                    return True
                source = shared[shared_root] + path[len(shared_root) :]
                return os.path.islink(source) or os.path.isfile(source)
            # An engine writes its state files in its working directory or at the repository's top level.
            return any(
                is_excluded(os.fsdecode(name)) for name in {path, self._location.to_workspace_path(path)}
            )

        new_paths = self.drift.new
        if has_new_rules:
            intact_paths = (path for path in shared if not is_within(get_parent(path), self.drift.missing))
            new_paths = new_paths.union(
                path for path in intact_paths if os.path.lexists(self._root_prefix + path)
            )
        files, ignored = classify_additions(self._root_prefix, new_paths, rules.select_ignored, is_skipped)
        staged = self._list_staged_shared_files() if use_index and shared else []
        return Additions(list({*files, *staged}), [path for path in ignored if not is_within(path, shared)])

    def _list_staged_shared_files(self) -> list[bytes]:
        """List the files within shared paths that the attempt added with `git add -f` or `git mv`."""
        manifest = self._slot.manifest
        index_signature = manifest.files.get(b".git/index")
        if index_signature and index_signature == read_stat_signature(self._root_fd, b".git/index"):
            return []
        checkout = os.path.realpath(self._root_prefix)
        return [
            path
            for path in read_tracked_paths(self._slot) - manifest.files.keys()
            if is_within(path, manifest.shared)
            and not any(map(is_git_name, path.split(b"/")))
            and os.path.realpath(self._root_prefix + path) == checkout + b"/" + path
            and os.path.isfile(self._root_prefix + path)
        ]

    def _check_outside_paths(self, paths: list[bytes]) -> Failure | None:
        outside_paths = [path for path in paths if not self._location.contains(path)]
        problem = "only the workspace can change, but the attempt altered or removed files outside it"
        return _build_violation(problem, self._to_workspace_paths(outside_paths)) if outside_paths else None

    def _to_workspace_paths(self, paths: Iterable[bytes]) -> list[bytes]:
        return [self._location.to_workspace_path(path) for path in paths]

    def _store_files(self, paths: list[bytes]) -> Change:
        for path in paths:
            _make_readable(self._root_fd, path)
        captured = capture_files(self._objects.store, self._root_fd, paths)
        return {
            path: _normalize_entry(self._original_entries.get(path), each.entry)
            for path, each in captured.items()
        }

    def _reject_changes(self, paths: list[bytes], failure: Failure | None) -> Inspection:
        return Inspection(self._tree, _to_display_paths(self._to_workspace_paths(paths)), failure)


def _build_violation(problem: str, paths: Iterable[bytes]) -> Failure:
    return Failure(code="WORKSPACE_VIOLATION", message=f"{problem}: {format_paths(paths, MAX_SUMMARY_PATHS)}")


def _check_write_limits(
    paths: list[bytes], writes: Sequence[str] | None, max_files: int | None
) -> Failure | None:
    if writes is not None:
        is_allowed = build_glob_matcher(writes)
        if outside_paths := [path for path in paths if not is_allowed(os.fsdecode(path))]:
            return _build_violation("the attempt changed paths outside 'writes'", outside_paths)
    if max_files is not None and len(paths) > max_files:
        return _build_violation(
            f"the attempt changed {len(paths):,} files, and 'max_files' is {max_files:,}", paths
        )
    return None


def _to_display_paths(paths: Iterable[bytes]) -> list[str]:
    return [decode_path(path) for path in sorted(paths)]


def _make_readable(root_fd: int, path: bytes) -> None:
    stat_result = os.lstat(path, dir_fd=root_fd)
    if stat.S_ISREG(stat_result.st_mode) and not stat_result.st_mode & stat.S_IRUSR:
        os.chmod(path, stat_result.st_mode & 0o777 | stat.S_IRUSR, dir_fd=root_fd)


def _normalize_entry(before: Entry | None, current: Entry) -> Entry:
    """Return `current` with the mode of `before`, or 644 for a new file, except for two kinds of change.

    Editors that save by renaming reset a file's mode. So only a change of the executable bit, and the
    removal of all group and other permissions, are recorded.
    """
    digest, mode = current
    if mode == SYMLINK_MODE:
        return current
    current_bits = int(mode, 8)
    bits = int(before[1], 8) if before and before[1] != SYMLINK_MODE else 0o100644
    if (current_bits ^ bits) & stat.S_IXUSR:
        bits = bits | stat.S_IXUSR | (bits & 0o044) >> 2 if current_bits & stat.S_IXUSR else bits & ~0o111
    return digest, f"{bits if current_bits & 0o077 else bits & ~0o077:o}"


def _read_entry(root_fd: int, path: bytes) -> Entry | None:
    """Hash `path` without storing it. Return None for a pipe, socket or device."""
    _make_readable(root_fd, path)
    return hash_file(root_fd, path)
