"""Garbage collection, on demand or daily: sweep what no run depends on, then what no GC root reaches."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import structlog

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.locks import lock_path
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import View
from sealrun.hosts.client import Client
from sealrun.hosts.collecting.gc_roots import GcRootScanner, find_reachable_digests
from sealrun.hosts.collecting.sweeper import CountAndBytes, Sweeper
from sealrun.hosts.collecting.tenancy import register_namespace, require_sole_use
from sealrun.hosts.temporal.run_queries import GC_GRACE_PERIOD

SECONDS_PER_DAY, POLL_INTERVAL_SECONDS = 86400, 600

log = structlog.get_logger()


class FreedSpace(View):
    count: int
    bytes: int


class CollectionResult(View):
    cutoff: datetime
    dry_run: bool
    freed: dict[str, FreedSpace]
    """Keyed by kind. In a dry run, what would have been deleted."""
    held_back: str | None = None
    """The reason why the kinds missing from `freed` were skipped."""


async def collect(
    client: Client, older_than: timedelta | None = None, *, dry_run: bool = False, config: Path | None = None
) -> CollectionResult:
    """Delete unreferenced data older than `older_than`, which defaults to the configured `retention`."""
    if older_than is None:
        older_than = timedelta(seconds=ConfigFile(client.state_directory, config).read().retention)
    if older_than < GC_GRACE_PERIOD:
        raise SealrunError(
            "BAD_INPUT",
            f"older_than must be at least 1h, got {older_than}: newer data may belong to an open run",
        )
    return await collect_before(client, datetime.now(UTC) - older_than, dry_run=dry_run)


async def collect_before(client: Client, cutoff: datetime, *, dry_run: bool = False) -> CollectionResult:
    """Delete unreferenced data last modified before `cutoff`.

    A `cutoff` within the last hour is safe only while no run is starting or executing an activity.
    """
    state_directory, store = client.state_directory, client.store
    sweeper, scanner = Sweeper(state_directory, cutoff, dry_run), GcRootScanner(client, cutoff)
    freed: dict[str, FreedSpace] = {}

    async def run_sweep(kind: str, operation: Callable[[], CountAndBytes]) -> None:
        count, byte_count = await asyncio.to_thread(operation)
        freed[kind] = FreedSpace(count=count, bytes=byte_count)

    await run_sweep(
        "checkouts",
        lambda: Checkouts(Trees(store, state_directory), state_directory).collect_garbage(cutoff, dry_run),
    )
    await run_sweep("cache", sweeper.remove_cached_objects)
    await run_sweep("leftovers", sweeper.remove_orphaned_files)
    await run_sweep("baselines", sweeper.remove_baselines)
    await run_sweep("worker_log", sweeper.rotate_worker_log)
    try:
        reachable_digests, roots = await require_sole_use(client), scanner.roots
        scanned_digests: set[str] = set()
        for _ in range(2):  # The second pass is incremental; it finds old runs retried during the first.
            await scanner.scan()
            expired_backups, retained_backups = await asyncio.to_thread(sweeper.partition_backups, roots)
            roots.digests.update(backup.digest for backup in retained_backups if backup.digest)
            new_digests = roots.digests - scanned_digests
            reachable_digests |= await asyncio.to_thread(find_reachable_digests, store, new_digests)
            scanned_digests = set(roots.digests)
        await run_sweep("objects", lambda: store.collect_garbage(reachable_digests, cutoff, dry_run))
        await run_sweep("logs", lambda: sweeper.remove_logs(reachable_digests))
        await run_sweep("backups", lambda: sweeper.remove_backups(expired_backups))
        await run_sweep("environments", lambda: sweeper.remove_environments(roots))
        await run_sweep("guards", lambda: sweeper.remove_replay_guards(roots))
    except SealrunError as error:
        return CollectionResult(cutoff=cutoff, dry_run=dry_run, freed=freed, held_back=error.message)
    return CollectionResult(cutoff=cutoff, dry_run=dry_run, freed=freed)


async def collect_daily(client: Client, config: Path | None = None) -> None:
    """Collect once a day until cancelled.

    The first iteration only registers the namespace, so that it does not delay the worker's first tasks.
    """
    is_first_iteration = True
    while True:
        try:
            await register_namespace(client)
            state_directory = client.state_directory
            if not is_first_iteration and await asyncio.to_thread(_claim_daily_collection, state_directory):
                result = await collect(client, config=config)
                write_log = log.warning if result.held_back else log.info
                write_log("collected", **result.model_dump(mode="json", exclude_none=True))
        except Exception as error:
            log.warning("garbage collection failed", error=repr(error))
        is_first_iteration = False
        await asyncio.sleep(POLL_INTERVAL_SECONDS)


def _claim_daily_collection(state_directory: StateDirectory) -> bool:
    """Return True at most once a day across all workers that share `state_directory`."""
    timestamp_file = state_directory.ensure_subdirectory("collected") / "last"
    with lock_path(timestamp_file.parent):
        if timestamp_file.exists() and abs(time.time() - timestamp_file.stat().st_mtime) < SECONDS_PER_DAY:
            return False
        timestamp_file.touch()
        return True
