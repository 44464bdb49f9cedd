"""The sweep phase of garbage collection in the state directory. Each sweep returns (count, bytes) freed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sealrun.activities.attempt import baselines
from sealrun.adapters.apply.backups import Backup, list_backups, remove_backup
from sealrun.adapters.apply.journal import Journal, list_all_journals
from sealrun.adapters.checkouts.slots import list_checkout_roots
from sealrun.adapters.environments import read_environment_owner
from sealrun.adapters.filesystem.file_copy import compute_total_size
from sealrun.adapters.filesystem.paths import resolve_paths
from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.removal import remove_path
from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.logs import get_attempt_id
from sealrun.adapters.sandbox.python_paths import redirects_to_any_checkout
from sealrun.adapters.stores.local import LocalStore
from sealrun.hosts.collecting.gc_roots import GcRoots, iter_lineage
from sealrun.hosts.embedded import control
from sealrun.hosts.temporal.run_queries import GC_GRACE_PERIOD

REPLAY_GUARD_RETENTION = timedelta(days=366)
MAX_WORKER_LOG_BYTES, WORKER_LOG_TAIL_BYTES = 8 * 2**20, 2**20

CountAndBytes = tuple[int, int]


@dataclass(frozen=True)
class Sweeper:
    state_directory: StateDirectory
    cutoff: datetime
    dry_run: bool

    def remove_cached_objects(self) -> CountAndBytes:
        """Delete old local copies of an S3 store's objects."""
        directory = self.state_directory.root / Subdirectory.STORE_CACHE
        if not directory.is_dir():
            return 0, 0
        return LocalStore(directory).collect_garbage(set(), self.cutoff, self.dry_run)

    def remove_orphaned_files(self) -> CountAndBytes:
        """Delete temporary files left by crashes, and the Python hooks of deleted checkouts."""
        checkouts = resolve_paths(list_checkout_roots(self.state_directory))
        hooks = [
            hook
            for hook in self._iter_old_entries(Subdirectory.PYTHON_HOOKS)
            if not redirects_to_any_checkout(hook, checkouts)
        ]
        merges = self._iter_old_entries(Subdirectory.MERGES)
        return self._remove_paths([*hooks, *merges, *self._iter_old_entries(Subdirectory.SCRATCH)])

    def remove_baselines(self) -> CountAndBytes:
        """Delete old cached results of passed baseline checks."""
        return self._remove_paths(self._iter_old_entries(baselines.CACHE_DIRECTORY))

    def rotate_worker_log(self) -> CountAndBytes:
        """Truncate an oversized log in place, since the worker has it open to append, and save its tail."""
        path = control.get_log_path(self.state_directory)
        if (size := compute_total_size(path)) <= MAX_WORKER_LOG_BYTES:
            return 0, 0
        if not self.dry_run:
            with path.open("r+b") as log:
                log.seek(-WORKER_LOG_TAIL_BYTES, os.SEEK_END)
                log.readline()
                tail = log.read()
                log.truncate(0)  # A line appended after the read is lost, so nothing slow may come between.
            write_private_file(path.with_suffix(".log.1"), tail)
        return 1, size - WORKER_LOG_TAIL_BYTES

    def remove_logs(self, reachable_digests: set[str]) -> CountAndBytes:
        old_logs = self._iter_old_entries(Subdirectory.LOGS)
        return self._remove_paths(log for log in old_logs if get_attempt_id(log) not in reachable_digests)

    def remove_environments(self, roots: GcRoots) -> CountAndBytes:
        """Delete unused saved environments. They contain secrets, so they expire after GC_GRACE_PERIOD."""
        active_runs = {ancestor for run in roots.open_runs for ancestor in iter_lineage(run)}

        def is_used(path: Path) -> bool:
            run, schedule = read_environment_owner(path)
            if schedule:
                has_active_run = any(active_run.startswith(f"{schedule}-") for active_run in active_runs)
                return schedule in roots.schedules or has_active_run
            return run in active_runs

        cutoff = max(self.cutoff, datetime.now(UTC) - GC_GRACE_PERIOD)
        old_paths = self._iter_old_entries(Subdirectory.ENVIRONMENTS, cutoff)
        return self._remove_paths(path for path in old_paths if not is_used(path))

    def partition_backups(self, roots: GcRoots) -> tuple[list[Backup], list[Backup]]:
        """Return (expired backups, retained backups)."""
        expired: list[Backup] = []
        retained: list[Backup] = []
        for backup in list_backups(self.state_directory):
            is_expired = backup.finished and backup.created_at < self.cutoff and backup.run not in roots.runs
            (expired if is_expired else retained).append(backup)
        return expired, retained

    def remove_backups(self, expired: list[Backup]) -> CountAndBytes:
        for backup in () if self.dry_run else expired:
            remove_backup(backup)
        return len(expired), sum(backup.size for backup in expired)

    def remove_replay_guards(self, roots: GcRoots) -> CountAndBytes:
        """Delete old markers and journals that prevent a start or an approval from being replayed.

        Each is retained for at least REPLAY_GUARD_RETENTION, and for as long as Temporal stores its history.
        """
        cutoff = min(self.cutoff, datetime.now(UTC) - REPLAY_GUARD_RETENTION)
        markers = [
            *self._iter_old_entries(Subdirectory.STARTED, cutoff),
            *self._iter_old_entries(Subdirectory.CLAIMS, cutoff),
        ]
        expired_markers = [
            path for path in markers if path.read_text(errors="replace") not in roots.history_ids
        ]
        journals_by_run: dict[Path, list[Journal]] = {}
        for journal in list_all_journals(self.state_directory):
            journals_by_run.setdefault(journal.directory.parent, []).append(journal)

        def is_expired(journal: Journal) -> bool:
            header = journal.header
            is_history_deleted = header.at < cutoff.timestamp() and header.run not in roots.history_ids
            return is_history_deleted and journal.has_entry("closed") and not journal.backup_path.exists()

        expired_runs = [path for path, journals in journals_by_run.items() if all(map(is_expired, journals))]
        return self._remove_paths([*expired_markers, *expired_runs])

    def _iter_old_entries(self, directory_name: str, cutoff: datetime | None = None) -> Iterator[Path]:
        for path in (self.state_directory.root / directory_name).glob("*"):
            with suppress(FileNotFoundError):
                if path.lstat().st_mtime < (cutoff or self.cutoff).timestamp():
                    yield path

    def _remove_paths(self, paths: Iterable[Path]) -> CountAndBytes:
        sizes = {path: compute_total_size(path) for path in paths}
        for path in () if self.dry_run else sizes:
            with suppress(FileNotFoundError):
                remove_path(bytes(path))
        return len(sizes), sum(sizes.values())
