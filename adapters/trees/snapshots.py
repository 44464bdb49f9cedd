"""Incremental workspace snapshots, which read only the files modified since the previous snapshot."""

import hashlib
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from sealrun.adapters.filesystem.cache_files import load_cache, save_cache
from sealrun.adapters.filesystem.descriptors import open_directory
from sealrun.adapters.filesystem.errors import translate_os_errors
from sealrun.adapters.filesystem.locks import lock_path
from sealrun.adapters.filesystem.paths import ROOT_PATH, is_within
from sealrun.adapters.filesystem.stat_signature import OPEN_FOR_WRITING, find_modified_paths
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.git import select_config_variables
from sealrun.adapters.stores.base import ObjectError
from sealrun.adapters.trees.capture import build_read_error, capture_files, hash_file
from sealrun.adapters.trees.git_activity import GitActivity
from sealrun.adapters.trees.objects import Entry, Files, Snapshot, TreeObjects, encode_files, encode_snapshot
from sealrun.adapters.trees.snapshot_root import SnapshotRoot, find_snapshot_root
from sealrun.adapters.trees.tree_location import store_subdirectory_snapshot
from sealrun.adapters.trees.workspace_scanner import WorkspaceScanner
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError

_MAX_CACHED_FILES = 400_000
# On S3 a pin costs two requests. One pin protects a snapshot for gc's minimum age, an hour.
_PIN_INTERVAL_SECONDS = 300
_RETRY_TIMEOUT_SECONDS = 30.0
_RETRY_DELAY_SECONDS = 0.05
_MIN_TRY_COUNT = 3


class WorkspaceScan(NamedTuple):
    root: Path
    """The directory that a checkout's root mirrors."""
    snapshot: str
    """A snapshot of `root`."""
    ignored_paths: list[bytes]
    """Relative to `root`: ignored files, and ignored directories, which were not traversed. Do not mutate."""


@dataclass
class _SnapshotRecord:
    """The last snapshot of a root directory, and the stat signatures for which it is still valid."""

    snapshot: str
    context_digest: str
    file_signatures: dict[bytes, bytes]
    watched_signatures: dict[bytes, bytes]
    ignored_paths: list[bytes]
    errors: dict[bytes, str]
    epoch: str = ""


@dataclass
class _CachedScan:
    root: Path
    variables: dict[str, str]
    record: _SnapshotRecord
    pinned_at: float


class Snapshotter:
    """Snapshots the root directory of a workspace, and caches the latest result for each workspace."""

    def __init__(self, objects: TreeObjects, state_directory: StateDirectory) -> None:
        self._objects, self._state_directory = objects, state_directory
        self._mutex = threading.Lock()
        self._scans: dict[Path, _CachedScan] = {}

    def take_snapshot(self, workspace: Path, environment: Mapping[str, str] | None) -> str:
        with translate_os_errors("take a snapshot of", workspace):
            variables = select_config_variables(environment)
            root, record = self._refresh_until_stable(workspace.resolve(), variables)
            if not root.prefix:
                return record.snapshot
            return store_subdirectory_snapshot(self._objects, record.snapshot, root.prefix)

    def scan_workspace(
        self, workspace: Path, environment: Mapping[str, str] | None, *, check_files: bool
    ) -> WorkspaceScan:
        with translate_os_errors("take a snapshot of", workspace):
            workspace, variables = workspace.resolve(), select_config_variables(environment)
            cached = self._scans.get(workspace)
            if cached and cached.variables == variables and self._is_current(cached, check_files):
                return WorkspaceScan(cached.root, cached.record.snapshot, cached.record.ignored_paths)
            root = self._find_root(workspace, variables)
            record = self._update_record(root, variables)
            self._cache_record(workspace, root, variables, record)
            return WorkspaceScan(root.path, record.snapshot, record.ignored_paths)

    def _is_current(self, cached: _CachedScan, check_files: bool) -> bool:
        record = cached.record
        with suppress(OSError), open_directory(cached.root) as root_fd:
            if find_modified_paths(root_fd, record.watched_signatures):
                return False
            return not check_files or (self._renew_pin(cached) and self._are_files_current(root_fd, record))
        return False

    def _are_files_current(self, root_fd: int, record: _SnapshotRecord) -> bool:
        """A file that was open for writing, such as an editor's swap file, is compared by content."""
        return all(
            record.file_signatures[path] == OPEN_FOR_WRITING
            and hash_file(root_fd, path) == self._objects.get_files(record.snapshot)[path]
            for path in find_modified_paths(root_fd, record.file_signatures)
        )

    def _renew_pin(self, cached: _CachedScan) -> bool:
        """Return False if gc may have deleted objects of the cached snapshot."""
        if time.time() - cached.pinned_at > _PIN_INTERVAL_SECONDS:
            if self._objects.store.pin(cached.record.snapshot) != cached.record.epoch:
                return False
            cached.pinned_at = time.time()
        return True

    def _refresh_until_stable(
        self, workspace: Path, variables: dict[str, str]
    ) -> tuple[SnapshotRoot, _SnapshotRecord]:
        """Retry a snapshot that overlapped a git command: it could mix the files of two commits."""
        deadline, try_count = time.monotonic() + _RETRY_TIMEOUT_SECONDS, 0
        while try_count < _MIN_TRY_COUNT or time.monotonic() < deadline:
            try_count += 1
            root = self._find_root(workspace, variables)
            activity = GitActivity(root.repository)
            if not activity.is_index_locked():
                record = self._update_record(root, variables)
                if not activity.has_overlapped():
                    self._cache_record(workspace, root, variables, record)
                    return root, record
            time.sleep(_RETRY_DELAY_SECONDS)
        raise SealrunError(
            "BAD_INPUT",
            f"a git command was modifying HEAD or the index of {workspace} during {try_count} tries to take "
            "a snapshot: run again when it has finished",
        )

    def _find_root(self, workspace: Path, variables: dict[str, str]) -> SnapshotRoot:
        return find_snapshot_root(
            workspace, [self._state_directory.root, self._objects.store.root], variables
        )

    def _cache_record(
        self, workspace: Path, root: SnapshotRoot, variables: dict[str, str], record: _SnapshotRecord
    ) -> None:
        """Cache `record` for later scans. Raise BAD_INPUT if a path of the workspace could not be read."""
        _raise_workspace_errors(record.errors, root.prefix)
        with self._mutex:
            self._scans.pop(workspace, None)
            scans = self._scans.values()
            while sum(len(scan.record.file_signatures) + 1 for scan in scans) > _MAX_CACHED_FILES:
                del self._scans[next(iter(self._scans))]
            self._scans[workspace] = _CachedScan(root.path, variables, record, time.time())

    def _update_record(self, root: SnapshotRoot, variables: dict[str, str]) -> _SnapshotRecord:
        store, record_path = self._objects.store, _get_record_path(self._state_directory, root.path)
        record_path.parent.mkdir(exist_ok=True)
        with lock_path(record_path.parent), open_directory(root.path) as root_fd:
            builder = _SnapshotBuilder(root, root_fd, self._objects, self._state_directory, variables)
            saved = load_cache(record_path)
            previous = _SnapshotRecord(**saved) if saved else None
            # The pin prevents gc from deleting the previous snapshot's objects, which the new one reuses.
            if previous and store.pin(previous.snapshot) != previous.epoch:
                previous = None
            modified_paths = (
                set(find_modified_paths(root_fd, previous.file_signatures)) if previous else set()
            )
            has_same_context = previous and previous.context_digest == builder.context_digest
            if (
                previous
                and has_same_context
                and not modified_paths
                and not find_modified_paths(root_fd, previous.watched_signatures)
            ):
                return previous
            record = builder.build(previous, modified_paths)
            epoch = store.pin(record.snapshot)
            record.epoch = previous.epoch if previous else epoch
            save_cache(record_path, vars(record))
            return record


def load_last_snapshot(
    objects: TreeObjects, state_directory: StateDirectory, root: Path
) -> tuple[dict[bytes, bytes], Files]:
    """Return the stat signatures and files of the last snapshot of `root`, or empty mappings without one."""
    with suppress(ObjectError):
        if saved := load_cache(_get_record_path(state_directory, root)):
            record = _SnapshotRecord(**saved)
            return record.file_signatures, objects.get_files(record.snapshot)
    return {}, {}


def _get_record_path(state_directory: StateDirectory, root: Path) -> Path:
    name = hashlib.sha256(bytes(root)).hexdigest()[:32]
    return state_directory.ensure_subdirectory("snapshots") / name / "memo"


def _raise_workspace_errors(errors: dict[bytes, str], prefix: bytes) -> None:
    """An unreadable path outside the workspace is only omitted, unless it contains the workspace."""
    for path, reason in sorted(errors.items()):
        if not prefix or path == ROOT_PATH or is_within(path, (prefix,)) or is_within(prefix, (path,)):
            raise build_read_error(os.path.relpath(b"/" + path, b"/" + prefix), reason)


def delete_snapshot_records(state_directory: StateDirectory, older_than: datetime) -> None:
    """Delete the snapshot records that were last written before `older_than`."""
    for record_path in state_directory.ensure_subdirectory("snapshots").glob("*/memo"):
        with lock_path(record_path.parent), suppress(FileNotFoundError):
            if record_path.stat().st_mtime < older_than.timestamp():
                record_path.unlink()


class _SnapshotBuilder:
    def __init__(
        self,
        root: SnapshotRoot,
        root_fd: int,
        objects: TreeObjects,
        state_directory: StateDirectory,
        variables: dict[str, str],
    ) -> None:
        self._root_fd, self._objects, self._repository = root_fd, objects, root.repository
        self._scanner = WorkspaceScanner(root.path, state_directory, root.excluded_paths, variables)
        self._excludes, self._git_state = b"", None
        if self._repository:
            settings = self._repository.get_core_settings()
            self._scanner.watch_repository(self._repository, settings)
            self._excludes = self._repository.read_excludes(settings)
            self._git_state = self._repository.read_git_state(settings)
        context = (self._repository, self._excludes, self._git_state, sorted(root.excluded_paths))
        self.context_digest = digest_bytes(ascii((context, sorted(variables.items()))).encode())

    def build(self, previous: _SnapshotRecord | None, modified_paths: set[bytes]) -> _SnapshotRecord:
        scanner = self._scanner
        index = self._repository.read_index_listing() if self._repository else b""
        scanner.walk(ROOT_PATH, index, self._excludes)
        files, signatures = self._select_unmodified(previous, modified_paths, scanner.files)
        unread_paths = (path for path in scanner.files if path not in files)
        captured_files = capture_files(self._objects.store, self._root_fd, unread_paths, scanner.errors)
        for path, captured in captured_files.items():
            files[path], signatures[path] = captured
        for path in scanner.errors.keys() - scanner.watched_signatures.keys():
            scanner.watch(path)
        snapshot = self._store_snapshot(encode_files("listing", files), index)
        ignored_paths = sorted(scanner.ignored_paths)
        return _SnapshotRecord(
            snapshot,
            self.context_digest,
            signatures,
            scanner.watched_signatures,
            ignored_paths,
            scanner.errors,
        )

    def _select_unmodified(
        self, previous: _SnapshotRecord | None, modified_paths: set[bytes], paths: list[bytes]
    ) -> tuple[dict[bytes, Entry], dict[bytes, bytes]]:
        if previous is None:
            return {}, {}
        files = self._objects.get_files(previous.snapshot)
        unmodified_paths = [
            path for path in paths if path in previous.file_signatures and path not in modified_paths
        ]
        signatures = {path: previous.file_signatures[path] for path in unmodified_paths}
        return {path: files[path] for path in unmodified_paths}, signatures

    def _store_snapshot(self, listing: bytes, index: bytes) -> str:
        state = self._git_state and replace(
            self._git_state, index=os.fsdecode(index), nested=self._scanner.nested
        )
        encoded_states = [state.encode()] if state else []
        state_digest = digest_bytes(encoded_states[0]) if encoded_states else None
        snapshot = encode_snapshot(
            Snapshot(digest_bytes(listing), digest_bytes(self._excludes), state_digest)
        )
        return self._objects.store.put_many([listing, self._excludes, *encoded_states, snapshot])[-1]
