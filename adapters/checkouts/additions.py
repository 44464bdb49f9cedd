"""Classification of a checkout's new paths into added files and git-ignored paths."""

import errno
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from sealrun.adapters.checkouts.git_directory import get_nested_excludes, read_tracked_paths
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.filesystem.paths import (
    collect_parents,
    get_basename,
    is_git_name,
    iter_parents,
    join_path,
)
from sealrun.adapters.filesystem.removal import reset_directory_permissions
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.trees.capture import is_storable
from sealrun.adapters.trees.gitignore import IGNORE_FILE, find_ignored_paths
from sealrun.adapters.trees.objects import TreeObjects
from sealrun.adapters.trees.tree_location import TreeLocation

MAX_DEPTH = 100


class Additions(NamedTuple):
    files: list[bytes]
    ignored: list[bytes]
    """Ignored files, and ignored directories, which are not traversed."""


def classify_additions(
    root_prefix: bytes,
    new_paths: Iterable[bytes],
    select_ignored: Callable[[Collection[bytes]], set[bytes]],
    is_skipped: Callable[[bytes], bool],
) -> Additions:
    """Traverse `new_paths`, which are relative to `root_prefix`. Skip special files and every `.git`.

    `select_ignored` runs git, so it is called once for each level of new directories.
    """
    additions = Additions([], [])
    level_paths = [
        path
        for path in new_paths
        if not any(is_git_name(get_basename(directory)) for directory in iter_parents(path))
    ]
    while modes := _read_modes(root_prefix, level_paths, is_skipped):
        ignored_paths = select_ignored(modes)
        additions.ignored.extend(ignored_paths)
        level_paths = []
        for path, mode in modes.items():
            if path in ignored_paths:
                continue
            if path.count(b"/") > MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"more than {MAX_DEPTH} directories deep", path)
            if stat.S_ISDIR(mode):
                reset_directory_permissions(root_prefix + path)
                level_paths += (join_path(path, name) for name in os.listdir(root_prefix + path))
            else:
                additions.files.append(path)
    return additions


def _read_modes(
    root_prefix: bytes, paths: list[bytes], is_skipped: Callable[[bytes], bool]
) -> dict[bytes, int]:
    modes = {
        path: os.lstat(root_prefix + path).st_mode for path in paths if not is_git_name(get_basename(path))
    }
    storable_modes = {path: mode for path, mode in modes.items() if stat.S_ISDIR(mode) or is_storable(mode)}
    remove_special_ignore_files(root_prefix, modes.keys() - storable_modes.keys())
    return {path: mode for path, mode in storable_modes.items() if not is_skipped(path)}


def remove_special_ignore_files(root_prefix: bytes, paths: Iterable[bytes]) -> None:
    """Delete each `.gitignore` in `paths` that is neither a file nor a symlink: git would block on a FIFO."""
    for path in paths:
        is_ignore_file = get_basename(path).lower() == IGNORE_FILE
        if is_ignore_file and not is_storable(os.lstat(root_prefix + path).st_mode):
            os.unlink(root_prefix + path)


class CheckoutIgnoreRules:
    """Paths are relative to the checkout's root. With `use_index`, a tracked path is never ignored."""

    def __init__(
        self,
        objects: TreeObjects,
        state_directory: StateDirectory,
        slot: Slot,
        location: TreeLocation,
        use_index: bool,
    ) -> None:
        self._objects, self._state_directory, self._slot = objects, state_directory, slot
        self._location, self._use_index = location, use_index

    def select_ignored(self, paths: Collection[bytes]) -> set[bytes]:
        """Return the ignored `paths`. In a submodule or nested repository, only its rules apply."""
        nested_excludes = get_nested_excludes(self._slot.manifest)
        groups: dict[bytes, list[bytes]] = defaultdict(list)
        for path in paths:
            groups[next((each for each in iter_parents(path) if each in nested_excludes), b"")].append(path)
        matches: set[bytes] = set()
        for work_tree, members in groups.items():
            prefix = work_tree + b"/" if work_tree else b""
            excludes = nested_excludes[work_tree] if work_tree else self._excludes
            names = [path.removeprefix(prefix) for path in members]
            directory = self._slot.checkout_root / os.fsdecode(work_tree)
            ignored_names = find_ignored_paths(self._state_directory, directory, excludes, names)
            matches.update(prefix + name for name in ignored_names)
        return matches and matches - self._exempt_paths

    @cached_property
    def _excludes(self) -> bytes:
        return self._objects.store.get(self._objects.get_snapshot(self._location.root_tree.snapshot).excludes)

    @cached_property
    def _exempt_paths(self) -> set[bytes]:
        """Tracked files, files of the snapshot that a previous node deleted, and their directories."""
        change = self._location.get_root_change(self._objects)
        paths = {path for path, entry in change.items() if entry is None}
        if self._use_index:
            paths |= read_tracked_paths(self._slot) - self._slot.manifest.files.keys()
        return paths | collect_parents(paths)
