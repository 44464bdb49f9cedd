"""Parent directories of changed files: create them, remove the emptied ones, and recreate them on restore."""

import errno
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sealrun.adapters.apply.attributes import Attributes, read_attributes, set_attributes
from sealrun.adapters.apply.plans import WritePlan
from sealrun.adapters.apply.steps import Step, get_staging_directories
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.filesystem.paths import ROOT_PATH, collect_parents, format_paths, get_parent


def scan_directories(workspace: Workspace, steps: Sequence[Step]) -> dict[bytes, Attributes]:
    """Return the attributes of the steps' ancestor directories and of directories that a file replaces."""
    paths = [path for path in sorted(collect_parents(s.path for s in steps)) if workspace.is_directory(path)]
    for step in steps:
        if not step.before and workspace.is_directory(step.path):
            paths += _list_directory_tree(workspace, step.path)
    attributes_by_path = {}
    for path in paths:
        fd = workspace.get_directory_fd(path)
        attributes_by_path[path] = read_attributes(os.fstat(fd), fd)
    return attributes_by_path


def require_writable(workspace: Workspace, steps: Sequence[Step]) -> None:
    modified_directories = {get_parent(step.path) for step in steps}.union(get_staging_directories(steps))
    read_only_paths = [
        directory
        for directory in sorted(modified_directories)
        if (directory == ROOT_PATH or workspace.is_directory(directory))
        and not os.access(
            ".", os.W_OK | os.X_OK, dir_fd=workspace.get_directory_fd(directory), effective_ids=True
        )
    ]
    if read_only_paths:
        raise PermissionError(errno.EACCES, f"read-only directory: {format_paths(read_only_paths)}")


def create_parent_directories(workspace: Workspace, plan: WritePlan, paths: Iterable[bytes]) -> None:
    """Create the missing ancestor directories of `paths`."""
    for path in sorted(collect_parents(paths)):
        if not workspace.is_directory(path):
            _create_directory(workspace, path, (plan.target_directories or {}).get(path))


def _create_directory(workspace: Workspace, path: bytes, attributes: Attributes | None) -> None:
    parent_fd, name = workspace.resolve_entry(path)
    os.mkdir(name, 0o700 if attributes else 0o777, dir_fd=parent_fd)
    if attributes:
        set_attributes(workspace.get_directory_fd(path), attributes)
    else:
        inherit_parent_owner(workspace, path)


def inherit_parent_owner(workspace: Workspace, path: bytes) -> None:
    """When running as root, give `path` the owner of its parent directory, so that user keeps access."""
    if os.geteuid() == 0:
        parent_fd, name = workspace.resolve_entry(path)
        parent_stat = os.fstat(parent_fd)
        if (parent_stat.st_uid, parent_stat.st_gid) != (0, os.getegid()):
            with suppress(OSError):  # The owner may have no uid mapping in this user namespace.
                os.chown(
                    name, parent_stat.st_uid, parent_stat.st_gid, dir_fd=parent_fd, follow_symlinks=False
                )


def remove_empty_tree(workspace: Workspace, path: bytes) -> None:
    for directory in reversed(_list_directory_tree(workspace, path)):
        workspace.remove_directory(directory)


def _list_directory_tree(workspace: Workspace, path: bytes) -> list[bytes]:
    return [path, *(descendant for descendant, is_directory in workspace.walk(path) if is_directory)]


def remove_empty_directories(workspace: Workspace, plan: WritePlan, deleted_paths: Iterable[bytes]) -> None:
    """Remove directories that were created for files never written, or emptied by `deleted_paths`."""
    created_paths = collect_parents(step.path for step in plan.steps) - plan.directories.keys()
    emptied_paths = collect_parents(deleted_paths) - (plan.target_directories or {}).keys()
    for path in sorted(created_paths | emptied_paths, reverse=True):
        with suppress(OSError):  # The directory is not empty, or does not exist.
            workspace.remove_directory(path)


def restore_directories(workspace: Workspace, plan: WritePlan) -> None:
    for path, attributes in sorted((plan.target_directories or {}).items()):
        if path in plan.directories:
            continue
        with suppress(FileExistsError, FileNotFoundError, NotADirectoryError):  # A file occupies the path.
            if workspace.is_directory(path):
                set_attributes(workspace.get_directory_fd(path), attributes)
            else:
                _create_directory(workspace, path, attributes)
