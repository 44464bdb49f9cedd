"""Writes and deletes the files of a checkout, and updates its manifest to match."""

import errno
import os
import stat
from collections.abc import Collection, Iterable, Iterator

from sealrun.adapters.checkouts.manifest import CheckoutManifest, Drift
from sealrun.adapters.filesystem.descriptors import write_all
from sealrun.adapters.filesystem.paths import collect_parents, get_parent, iter_parents, join_path
from sealrun.adapters.filesystem.removal import DIRECTORY_MODE, remove_path, reset_directory_permissions
from sealrun.adapters.filesystem.stat_signature import UNTRUSTED, encode_stat_signature, read_stat_signature
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.objects import Change, Entry
from sealrun.contracts.change import SYMLINK_MODE, decode_path
from sealrun.contracts.failures import SealrunError


class CheckoutWriter:
    """After `discard_drift`, only directories in the manifest are traversed, so no symlink is followed."""

    def __init__(self, manifest: CheckoutManifest, root_prefix: bytes, root_fd: int) -> None:
        self.manifest, self.root_prefix, self.root_fd = manifest, root_prefix, root_fd
        self.modified_directories: set[bytes] = set()

    def discard_drift(self, drift: Drift) -> None:
        """Delete the new and modified paths of `drift`, and remove stale entries from the manifest."""
        for path in drift.new | drift.modified:
            remove_path(self.root_prefix + path)
        for path in drift.modified | drift.missing:
            self._remove_from_manifest(path)
        self.modified_directories.update(drift.listings, map(get_parent, drift.modified))

    def record_retained_parents(self, drift: Drift, retained_paths: Collection[bytes]) -> None:
        """Remove `retained_paths` from `drift.new`, and add their new parent directories to the manifest."""
        retained_parents = collect_parents(retained_paths) if drift.new else set()
        while directories := (drift.new & retained_parents) - drift.missing:
            retained_parents -= directories
            for directory in directories:
                if stat.S_ISDIR(os.lstat(directory, dir_fd=self.root_fd).st_mode):
                    reset_directory_permissions(self.root_prefix + directory)
                    self.record_directory(directory)
                    drift.new.remove(directory)
                    drift.new.update(
                        join_path(directory, name) for name in os.listdir(self.root_prefix + directory)
                    )
        drift.new.difference_update(retained_paths)

    def remove_paths(self, paths: Iterable[bytes]) -> None:
        """Delete the `paths` that are files of the manifest, and its directories that become empty."""
        prune_candidates: set[bytes] = set()
        for path in paths:
            if path in self.manifest.files:
                os.unlink(path, dir_fd=self.root_fd)
                self._remove_from_manifest(path)
            prune_candidates.update((path, *iter_parents(path)))
            self.modified_directories.add(get_parent(path))
        for directory in sorted(prune_candidates & self.manifest.directories.keys(), reverse=True):
            self._remove_if_empty(directory)

    def write_entries(self, store: Store, entries: Change) -> None:
        store.prefetch(entry[0] for entry in entries.values() if entry)
        self.remove_paths(path for path, entry in entries.items() if entry is None)
        for path, entry in entries.items():
            if entry:
                self._write_entry(store, path, entry)

    def create_symlink(self, path: bytes, target: bytes) -> None:
        self.create_parents(path)
        os.symlink(target, path, dir_fd=self.root_fd)
        self.manifest.files[path] = read_stat_signature(self.root_fd, path)

    def record_directory(self, directory: bytes) -> None:
        self.manifest.directories[directory] = UNTRUSTED
        self.modified_directories.add(directory)

    def create_parents(self, path: bytes) -> None:
        directory = get_parent(path)
        if directory not in self.manifest.directories:
            missing_parents = [each for each in iter_parents(path) if each not in self.manifest.directories]
            for missing_parent in reversed(missing_parents):
                os.mkdir(missing_parent, dir_fd=self.root_fd)
                os.chmod(missing_parent, DIRECTORY_MODE, dir_fd=self.root_fd)
                self.record_directory(missing_parent)
                self.modified_directories.add(get_parent(missing_parent))
        self.modified_directories.add(directory)

    def update_directory_signatures(self) -> None:
        for directory in self.modified_directories & self.manifest.directories.keys():
            self.manifest.directories[directory] = read_stat_signature(self.root_fd, directory)

    def _write_entry(self, store: Store, path: bytes, entry: Entry) -> None:
        if path in self.manifest.files:
            os.unlink(path, dir_fd=self.root_fd)
        try:
            if entry[1] == SYMLINK_MODE:
                self.create_symlink(path, store.get(entry[0]))
            else:
                self._write_file(path, store.iter_chunks(entry[0]), int(entry[1], 8) & 0o777)
        except FileExistsError:
            reason = "it conflicts with an existing path, perhaps one that differs only in case"
            raise SealrunError("CONFLICT", f"cannot check out {decode_path(path)}: {reason}") from None

    def _write_file(self, path: bytes, chunks: Iterator[bytes], mode: int) -> None:
        self.create_parents(path)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=self.root_fd)
        try:
            for chunk in chunks:
                write_all(fd, chunk)
            os.fchmod(fd, mode)
            self.manifest.files[path] = encode_stat_signature(os.fstat(fd))
        finally:
            os.close(fd)

    def _remove_if_empty(self, directory: bytes) -> None:
        try:
            os.rmdir(directory, dir_fd=self.root_fd)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
        else:
            self._remove_from_manifest(directory)
            self.modified_directories.add(get_parent(directory))

    def _remove_from_manifest(self, path: bytes) -> None:
        self.manifest.files.pop(path, None)
        self.manifest.directories.pop(path, None)
