"""Lists the files of a workspace, without traversing directories that git ignores."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from sealrun.adapters.filesystem.paths import ROOT_PATH, collect_parents, is_git_name, join_path
from sealrun.adapters.filesystem.stat_signature import ABSENT, UNTRUSTED, encode_stable_signature
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.trees.capture import describe_read_error
from sealrun.adapters.trees.gitignore import IGNORE_FILE, find_ignored_paths
from sealrun.adapters.trees.repository import GitState, Repository, parse_tracked_paths
from sealrun.contracts.change import STAGED_FILE_PATTERN
from sealrun.contracts.failures import SealrunError


class WorkspaceScanner:
    """Scans a submodule or nested repository as a directory of files, with its own index and ignore rules."""

    def __init__(
        self,
        workspace: Path,
        state_directory: StateDirectory,
        excluded_paths: set[bytes],
        environment: Mapping[str, str],
    ) -> None:
        self.files: list[bytes] = []
        self.ignored_paths: list[bytes] = []
        """Ignored files, and ignored directories, which are not traversed."""
        self.nested: dict[str, GitState] = {}
        """The git state of each submodule and nested repository."""
        self.errors: dict[bytes, str] = {}
        """The reason for each path that could not be read."""
        self.watched_signatures: dict[bytes, bytes] = {}
        """`files` is valid while these stat signatures match."""
        self._root_prefix = bytes(workspace) + b"/"
        self._state_directory = state_directory
        self._excluded_paths = excluded_paths
        self._environment = environment

    def watch(self, path: bytes) -> None:
        try:
            self.watched_signatures[path] = encode_stable_signature(
                os.lstat(os.path.join(self._root_prefix, path))
            )
        except OSError:
            self.watched_signatures[path] = ABSENT

    def watch_repository(self, repository: Repository, settings: dict[str, str]) -> None:
        for path in repository.list_ignore_inputs(settings):
            self.watch(bytes(path))
            if os.path.islink(path):
                self.watch(os.path.realpath(bytes(path)))

    def walk(self, top: bytes, index: bytes, excludes: bytes) -> None:
        """Scan the working tree at `top`. Git runs once for each level of untracked directories."""
        prefix = join_path(top, b"")
        tracked_paths = {prefix + path for path in parse_tracked_paths(index)}
        tracked_paths |= collect_parents(tracked_paths)
        directories, has_rules = [top], bool(excludes)
        while directories:
            untracked: dict[bytes, bool] = {}
            while directories:
                for path, name, is_directory in self._iter_entries(directories.pop(), top):
                    has_rules = has_rules or name == IGNORE_FILE
                    if path in tracked_paths:
                        (directories if is_directory else self.files).append(path)
                    elif not STAGED_FILE_PATTERN.match(name):
                        untracked[path] = is_directory
            candidates = [path[len(prefix) :] for path in untracked] if has_rules else []
            ignored_paths = find_ignored_paths(
                self._state_directory, self._to_absolute_path(top), excludes, candidates
            )
            for path, is_directory in untracked.items():
                if path[len(prefix) :] in ignored_paths:
                    self.ignored_paths.append(path)
                else:
                    (directories if is_directory else self.files).append(path)

    def _iter_entries(self, directory: bytes, top: bytes) -> Iterator[tuple[bytes, bytes, bool]]:
        self.watch(directory)
        try:
            with os.scandir(self._root_prefix + directory) as listing:
                entries = {entry.name: entry for entry in listing}
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self.errors[directory] = describe_read_error(error)
            return
        if (
            directory not in (top, ROOT_PATH)
            and b".git" in entries
            and self._walk_nested_repository(directory)
        ):
            return
        if ignore_file := entries.get(IGNORE_FILE):
            self.watch(join_path(directory, IGNORE_FILE))
            if not (ignore_file.is_symlink() or ignore_file.is_file() or ignore_file.is_dir()):
                # Git would block on a FIFO named `.gitignore`, so the directory is not traversed.
                self.errors[directory] = "(its .gitignore is not a regular file): remove that file"
                return
        prefix = join_path(directory, b"")
        for name, entry in entries.items():
            if not is_git_name(name) and (path := prefix + name) not in self._excluded_paths:
                yield path, name, entry.is_dir(follow_symlinks=False)

    def _walk_nested_repository(self, directory: bytes) -> bool:
        try:
            repository = Repository.discover(self._to_absolute_path(directory), self._environment)
            if repository is None or repository.top != repository.directory:
                return False
            settings = repository.get_core_settings()
            self.watch_repository(repository, settings)
            for path in repository.list_ref_inputs():
                self.watch(bytes(path))
            index, excludes = repository.read_index_listing(), repository.read_excludes(settings)
            self.nested[os.fsdecode(directory)] = replace(
                repository.read_git_state(settings), index=os.fsdecode(index), excludes=os.fsdecode(excludes)
            )
        except SealrunError as error:
            self.errors[directory] = f"({error.message})"
            self.watched_signatures[directory] = UNTRUSTED
            return True
        self.walk(directory, index, excludes)
        return True

    def _to_absolute_path(self, directory: bytes) -> Path:
        return Path(os.fsdecode(self._root_prefix + directory))
