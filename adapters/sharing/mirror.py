"""Incremental one-way directory synchronization, which updates only paths modified on either side."""

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sealrun.adapters.filesystem.file_copy import contains_bytes, copy_file, read_file, try_lstat
from sealrun.adapters.filesystem.removal import remove_path, reset_directory_permissions
from sealrun.adapters.filesystem.stat_signature import (
    ABSENT,
    differs_only_in_change_time,
    encode_stable_signature,
    encode_stat_signature,
    find_modified_paths,
    read_stat_signature,
)
from sealrun.adapters.sharing.relocation import MAX_RELOCATED_BYTES, Relocator

Method = Literal["copy", "hard_link", "symlink", "symlink_file", "skip"]
"""`symlink` replaces a file or directory with a symlink; `symlink_file` replaces only a regular file."""
MAX_DEPTH = 200


@dataclass(frozen=True)
class MirrorPolicy:
    select_method: Callable[[bytes, bytes], Method] = lambda source, path: "copy"
    """Called with a source and a path relative to it, which is empty or starts with a slash."""
    relocator: Relocator | None = None
    searched_path: bytes | None = None
    """An absolute path whose presence in any copied file sets `MirrorState.has_searched_path`."""
    is_destination_writable: bool = True
    """False if no attempt can modify the destination, which then needs no scan."""


@dataclass
class MirrorState:
    """Stat signatures by absolute path, of directories and copied files.

    A link needs none: it cannot be replaced without modifying its directory.
    """

    sources: list[bytes] = field(default_factory=list)
    source_signatures: dict[bytes, bytes] = field(default_factory=dict)
    destination_signatures: dict[bytes, bytes] = field(default_factory=dict)
    has_searched_path: bool = False

    def is_destination_modified(self) -> bool:
        return bool(find_modified_paths(None, self.destination_signatures))

    def reverse(self, source: bytes) -> "MirrorState":
        """Return the state of the opposite mirror, whose `source` is this mirror's destination."""
        return MirrorState([source], self.destination_signatures, self.source_signatures)


class Mirror:
    """If several `sources` contain a path, the first takes precedence. Directories are merged."""

    def __init__(
        self, sources: Sequence[bytes], destination: bytes, state: MirrorState, policy: MirrorPolicy
    ) -> None:
        self._sources, self._destination, self._state, self._policy = sources, destination, state, policy
        self._outdated_paths: set[bytes] = set()
        self._is_directory: dict[bytes, bool] = {}
        self.is_source_modified = False

    def sync(self) -> bool:
        """Return whether any path was updated. The destination's parent must be a real directory."""
        state = self._state
        if state.sources != list(self._sources):
            remove_path(self._destination)
            state.sources, state.has_searched_path = list(self._sources), False
            state.source_signatures, state.destination_signatures = {}, {}
            self._outdated_paths = {b""}
        for path in find_modified_paths(None, state.source_signatures):
            source = next(each for each in self._sources if (path + b"/").startswith(each + b"/"))
            if not self._refresh_linked_file(path, self._destination + path[len(source) :]):
                self._outdated_paths.add(path[len(source) :])
        self.is_source_modified = bool(self._outdated_paths)
        if self._policy.is_destination_writable:
            self._outdated_paths.update(
                p[len(self._destination) :] for p in find_modified_paths(None, state.destination_signatures)
            )
        # Replacing an entry modifies its directory, whose signature must then be recorded again.
        self._outdated_paths |= {path.rpartition(b"/")[0] for path in self._outdated_paths}
        paths = sorted(self._outdated_paths)
        for path in paths:
            if path not in self._outdated_paths:
                continue
            if not path or self._is_real_directory(path.rpartition(b"/")[0]):
                self._sync_path(path)
            else:
                self._delete_signatures(path)
        return bool(paths)

    def _refresh_linked_file(self, source: bytes, destination: bytes) -> bool:
        """Return whether only the link count of `source` changed, as when uv or pnpm installs a project."""
        stat_result, signatures = try_lstat(source), self._state.source_signatures
        if not (stat_result and stat.S_ISREG(stat_result.st_mode) and stat_result.st_nlink > 1):
            return False
        copy_stat = try_lstat(destination)
        has_same_mtime = copy_stat is not None and copy_stat.st_mtime_ns == stat_result.st_mtime_ns
        if not (has_same_mtime and differs_only_in_change_time(signatures[source], stat_result)):
            return False
        signatures[source] = encode_stat_signature(stat_result)
        return True

    def _is_real_directory(self, path: bytes) -> bool:
        """Return whether `path` in the destination is a directory with no symlink among its components."""
        if path not in self._is_directory:
            is_reachable = not path or self._is_real_directory(path.rpartition(b"/")[0])
            stat_result = try_lstat(self._destination + path) if is_reachable else None
            self._is_directory[path] = stat_result is not None and stat.S_ISDIR(stat_result.st_mode)
        return self._is_directory[path]

    def _delete_signatures(self, path: bytes) -> None:
        self._state.destination_signatures.pop(self._destination + path, None)
        for source in self._sources:
            self._state.source_signatures.pop(source + path, None)

    def _sync_path(self, path: bytes, *, is_absent: bool = False) -> None:
        """`is_absent` means that the destination does not contain `path`."""
        self._outdated_paths.discard(path)
        self._delete_signatures(path)
        destination = self._destination + path
        methods = {source + path: self._policy.select_method(source, path) for source in self._sources}
        stat_results = {
            each: stat_result
            for each in methods
            if methods[each] != "skip" and (stat_result := try_lstat(each))
        }
        source, stat_result = next(iter(stat_results.items()), (b"", None))
        method = methods.get(source, "skip")
        is_tracked = not path
        if not stat_result or path.count(b"/") > MAX_DEPTH:
            remove_path(destination)
        elif method == "symlink" or (method == "symlink_file" and stat.S_ISREG(stat_result.st_mode)):
            _replace_symlink(source, destination)
        elif stat.S_ISDIR(stat_result.st_mode):
            directories = [each for each in stat_results if stat.S_ISDIR(stat_results[each].st_mode)]
            self._sync_directory(path, directories)
            os.utime(destination, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
            is_tracked = True
        else:
            try:
                is_tracked |= self._sync_file(source, destination, stat_result, method, is_absent)
            except (FileNotFoundError, PermissionError):  # The user deleted it, or cannot read it.
                remove_path(destination)
        if is_tracked:
            self._state.source_signatures.update(dict.fromkeys(() if path else self._sources, ABSENT))
            self._state.source_signatures.update(
                (p, encode_stable_signature(s)) for p, s in stat_results.items()
            )
            self._state.destination_signatures[destination] = read_stat_signature(None, destination)

    def _sync_directory(self, path: bytes, sources: list[bytes]) -> None:
        destination, state = self._destination + path, self._state
        stat_result = try_lstat(destination)
        if not stat_result or not stat.S_ISDIR(stat_result.st_mode):
            remove_path(destination)
            os.mkdir(destination)
        reset_directory_permissions(destination)
        existing_names = set(os.listdir(destination))
        entries = [(name, source + b"/" + name) for source in sources for name in _list_names(source)]
        for name in existing_names.difference(name for name, _ in entries):
            remove_path(destination + b"/" + name)
        outdated_names = {
            name
            for name, source in entries
            if name not in existing_names
            or source not in state.source_signatures
            or path + b"/" + name in self._outdated_paths
        }
        for name in sorted(outdated_names):
            self._sync_path(path + b"/" + name, is_absent=name not in existing_names)

    def _sync_file(
        self, source: bytes, destination: bytes, stat_result: os.stat_result, method: Method, is_absent: bool
    ) -> bool:
        """Return whether `destination` is a copy, as opposed to a link or absent."""
        relocator = self._policy.relocator
        if stat.S_ISLNK(stat_result.st_mode):
            target = os.readlink(source)
            _replace_symlink(relocator.relocate_link(source, target) if relocator else target, destination)
            return False
        if not is_absent:
            existing = try_lstat(destination)
            if (
                method == "hard_link"
                and existing
                and encode_stat_signature(existing) == encode_stat_signature(stat_result)
            ):
                return False
            remove_path(destination)
        if not stat.S_ISREG(stat_result.st_mode):
            return False
        if method == "hard_link" and _link_file(source, destination, stat_result):
            return False
        content = None
        if relocator and stat_result.st_size <= MAX_RELOCATED_BYTES and relocator.is_relocated_file(source):
            content = relocator.relocate_text(read_file(source))
        copy_file(source, destination, stat_result, content)
        if self._policy.searched_path and not self._state.has_searched_path:
            self._state.has_searched_path = contains_bytes(destination, self._policy.searched_path)
        return True


def _list_names(directory: bytes) -> list[bytes]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _link_file(source: bytes, destination: bytes, stat_result: os.stat_result) -> bool:
    """In a user namespace, an overlay cannot copy up a file of another user or group."""
    if (stat_result.st_uid, stat_result.st_gid) != (os.geteuid(), os.getegid()):
        return False
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:  # Another file system, or too many links.
        return False
    return True


def _replace_symlink(target: bytes, path: bytes) -> None:
    try:
        if os.readlink(path) == target:
            return
    except OSError:
        pass
    remove_path(path)
    os.symlink(target, path)
