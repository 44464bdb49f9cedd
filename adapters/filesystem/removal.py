"""Recursive deletion that handles inaccessible directories, unbounded nesting and symlinks."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

DIRECTORY_MODE = 0o755


def remove_path(path: bytes) -> None:
    """Delete `path` recursively if it exists. Symlinks are deleted, never followed."""
    try:
        is_directory = stat.S_ISDIR(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return
    if is_directory:
        os.chmod(path, DIRECTORY_MODE)
        _remove_contents(path)
        os.rmdir(path)
    else:
        os.unlink(path)


def reset_directory_permissions(path: bytes) -> None:
    """Restore DIRECTORY_MODE on `path`, which must not be a symlink, and remove its ACLs and user xattrs."""
    if os.lstat(path).st_mode & 0o7777 != DIRECTORY_MODE:
        os.chmod(path, DIRECTORY_MODE)
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(path):
                if name.startswith(("user.", "system.posix_acl")):
                    os.removexattr(path, name)


def ensure_directory(directory: Path) -> None:
    """Make `directory` a directory with default permissions. An existing directory keeps its inode."""
    path = bytes(directory)
    if os.path.islink(path) or not os.path.isdir(path):
        remove_path(path)
        os.mkdir(path)
    reset_directory_permissions(path)


def clear_directory(directory: Path) -> None:
    ensure_directory(directory)
    _remove_contents(bytes(directory))


def _remove_contents(root: bytes) -> None:
    """Move each subdirectory into `root` before clearing it, so no path length or recursion limit applies."""
    queue = [root]
    while queue:
        directory = queue.pop()
        with os.scandir(directory) as listing:
            entries = list(listing)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                queue.append(root + b"/" + os.urandom(8).hex().encode())
                os.chmod(entry.path, DIRECTORY_MODE)
                os.rename(entry.path, queue[-1])
            else:
                os.unlink(entry.path)
        if directory != root:
            os.rmdir(directory)
