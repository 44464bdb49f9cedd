"""Selects the directory that is snapshotted for a workspace: normally its repository's top level."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sealrun.adapters.trees.repository import Repository
from sealrun.contracts.failures import SealrunError


class SnapshotRoot(NamedTuple):
    path: Path
    prefix: bytes
    """The workspace relative to `path`. Empty if they are the same directory."""
    repository: Repository | None
    """Its `directory` equals `path`."""
    excluded_paths: set[bytes]
    """Sealrun's state directories, relative to `path`."""


def find_snapshot_root(
    workspace: Path, state_directories: list[Path], environment: Mapping[str, str]
) -> SnapshotRoot:
    """`workspace` must be a resolved path."""
    if not os.path.isdir(workspace) or not os.access(workspace, os.R_OK | os.X_OK):
        raise SealrunError("BAD_INPUT", f"the workspace {workspace} is not a directory that can be read")
    state_directories = [directory.resolve() for directory in state_directories]
    if workspace in state_directories:
        raise SealrunError("BAD_INPUT", f"{workspace} stores Sealrun's state: choose another workspace")
    repository = Repository.discover(workspace, environment)
    if repository and (not _is_trusted(repository) or repository.is_ignored()):
        repository = None
    root = workspace
    if repository and _can_snapshot_top(repository, state_directories):
        root, repository = repository.top, replace(repository, directory=repository.top)
    excluded_paths = {
        bytes(path.relative_to(root)) for path in state_directories if path.is_relative_to(root)
    }
    return SnapshotRoot(
        root, os.fsencode("/".join(workspace.relative_to(root).parts)), repository, excluded_paths
    )


def _is_trusted(repository: Repository) -> bool:
    """Trust the workspace regardless of its owner, but not a third user's `.git` above it, as in /tmp."""
    if repository.directory == repository.top:
        return True
    trusted_owners = (0, os.geteuid(), repository.directory.stat().st_uid)
    git_entry = repository.top / ".git"
    return os.path.lexists(git_entry) and git_entry.lstat().st_uid in trusted_owners


def _can_snapshot_top(repository: Repository, state_directories: list[Path]) -> bool:
    """Return False if `repository.top` contains a home directory, as a dotfiles repository does.

    Also return False if a state directory or an unreadable directory is between it and the workspace.
    """
    workspace, top = repository.directory, repository.top
    homes = {repository.environment.get("HOME"), os.path.expanduser("~")}
    if any(Path(home).resolve().is_relative_to(top) for home in homes if home):
        return False
    if any(workspace.is_relative_to(path) and path.is_relative_to(top) for path in state_directories):
        return False
    return all(os.access(path, os.R_OK) for path in workspace.parents if path.is_relative_to(top))
