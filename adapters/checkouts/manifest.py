"""The manifest of the paths written to a checkout, and detection of the checkout's drift from it.

A manifest asserts only that a path is unmodified while its stat signature matches. That holds for a manifest
of any age, so neither a crash nor another process can make a dirty checkout appear clean.
"""

import os
import stat
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import psutil

from sealrun.adapters.filesystem.paths import ROOT_PATH, get_basename, get_parent, is_within, join_path
from sealrun.adapters.filesystem.removal import reset_directory_permissions
from sealrun.adapters.filesystem.stat_signature import UNTRUSTED, find_modified_paths
from sealrun.contracts.change import Tree

get_boot_time = cache(psutil.boot_time)


@dataclass
class CheckoutManifest:
    boot_time: float = field(default_factory=get_boot_time)
    """Checkouts are never flushed to disk, so a manifest is invalid after a reboot."""
    snapshot: str | None = None
    change: str | None = None
    files: dict[bytes, bytes] = field(default_factory=dict)
    directories: dict[bytes, bytes] = field(default_factory=lambda: {ROOT_PATH: UNTRUSTED})
    prefix: bytes = b""
    """The workspace's directory, which exists even if it has no files."""
    git: dict[str, Any] = field(default_factory=dict)
    """Opaque state of `git_directory`."""
    shared: dict[bytes, bytes] = field(default_factory=dict)
    """The source of each shared file and directory. These paths are not in `files` or `directories`."""
    empty_scratch_signature: bytes = UNTRUSTED
    """The stat signature of the scratch directory when it was last cleared."""

    @property
    def tree(self) -> Tree | None:
        return Tree(snapshot=self.snapshot, change=self.change) if self.snapshot else None


@dataclass
class Drift:
    """Differences from a manifest. Only a path in `missing` can have a symlink among its parents."""

    modified: set[bytes] = field(default_factory=set)
    """Files of the manifest that exist with a different stat signature."""
    missing: set[bytes] = field(default_factory=set)
    """Files and directories of the manifest."""
    new: set[bytes] = field(default_factory=set)
    """Entries of the manifest's directories that are not in the manifest."""
    listings: dict[bytes, set[bytes]] = field(default_factory=dict)
    """The entry names of each directory whose stat signature differs."""


def detect_drift(manifest: CheckoutManifest, root_prefix: bytes, root_fd: int) -> Drift:
    """Compare the checkout with `manifest`, and reset the permissions of modified directories.

    `root_prefix` is the path of the directory `root_fd`, with a trailing slash.
    """
    drift = Drift()
    missing_directories = _detect_directory_drift(manifest, root_prefix, root_fd, drift)
    files = manifest.files
    if missing_directories:
        drift.missing = {
            path for path in (*files, *manifest.directories) if is_within(path, missing_directories)
        }
        files = {path: signature for path, signature in files.items() if path not in drift.missing}
    for path in find_modified_paths(root_fd, files):
        mode = _read_mode(path, root_fd, drift)
        if mode and not stat.S_ISDIR(mode):
            drift.modified.add(path)
            continue
        drift.missing.add(path)
        if mode:
            drift.new.add(path)
    return drift


def _detect_directory_drift(
    manifest: CheckoutManifest, root_prefix: bytes, root_fd: int, drift: Drift
) -> set[bytes]:
    missing_directories: set[bytes] = set()
    modified_directories = find_modified_paths(root_fd, manifest.directories)
    for directory in sorted(modified_directories, key=lambda path: (path != ROOT_PATH, path)):
        if is_within(directory, missing_directories):
            continue
        mode = _read_mode(directory, root_fd, drift)
        if stat.S_ISDIR(mode):
            reset_directory_permissions(root_prefix + directory)
            drift.listings[directory] = set(os.listdir(root_prefix + directory))
            paths = (join_path(directory, name) for name in drift.listings[directory])
            drift.new.update(p for p in paths if p not in manifest.files and p not in manifest.directories)
            continue
        missing_directories.add(directory)
        if mode:
            drift.new.add(directory)
    return missing_directories


def _read_mode(path: bytes, root_fd: int, drift: Drift) -> int:
    """Return 0 if `path` is absent. On a case-insensitive file system, only the listing shows a rename."""
    names = drift.listings.get(get_parent(path))
    if names is not None and get_basename(path) not in names:
        return 0
    try:
        return os.lstat(path, dir_fd=root_fd).st_mode
    except FileNotFoundError:
        return 0
