"""Cluster benchmarks: bytes that a remote attempt fetches, and the idle cost of waiting runs. Needs `weed`.

`python benchmarks/cluster.py 600` lowers the number of waiting runs, which take minutes to start.
"""

import asyncio
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from rows import Row, run_and_print

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.client import Client
from sealrun.hosts.embedded.server import reserve_ports
from sealrun.hosts.workers.metrics import LISTED_RUNS_PER_SECOND
from support.cli_harness import wait_until
from support.cluster import Cluster, read_metric
from support.s3 import S3Server

FILE_COUNT, FILE_BYTES, CHANGED_FILE_COUNT = 500, 20_000, 5
WAITING_RUN_COUNT, MAX_CONCURRENT_STARTS, IDLE_SECONDS = 5000, 32, 30


def measure_rows(work_directory: Path, waiting_run_count: int = WAITING_RUN_COUNT) -> Iterator[Row]:
    for name in ("transfer", "idle"):
        (work_directory / name / "workspace").mkdir(parents=True)
    yield from _measure_transfer(work_directory / "transfer")
    yield from _measure_idle_worker(work_directory / "idle", waiting_run_count)


def _measure_transfer(work_directory: Path) -> Iterator[Row]:
    workspace, cache = work_directory / "workspace", work_directory / "remote/state/store-cache"
    graph = {"nodes": {"read": {"agent": {"engine": "claude", "prompt": "Read."}}}}

    def list_cached_files() -> dict[Path, tuple[int, int]]:
        """Return (inode, size) by path. A repeated download replaces its file, so it changes the inode."""
        return {
            path: (path.stat().st_ino, path.stat().st_size) for path in cache.rglob("*") if path.is_file()
        }

    async def measure_fetched_kilobytes(file_count: int) -> float:
        for index in range(file_count):
            (workspace / f"{index}.bin").write_bytes(os.urandom(FILE_BYTES))
        before, client = list_cached_files(), await cluster.connect()
        report = await client.wait(await client.start(graph, workspace=workspace))
        assert report.status == "completed", report.failure
        fetched_files = list_cached_files().items() - before.items()
        return sum(size for _, (_, size) in fetched_files) / 1000

    with S3Server(work_directory / "s3") as s3, Cluster(work_directory, settings=s3.env) as cluster:
        write_scripted_cli(cluster.get_bin_directory("remote") / "claude", [{}])
        cluster.start_worker("owner", "--workspace", workspace)
        cluster.start_worker("remote")
        first_fetch_kb, second_fetch_kb = (
            asyncio.run(measure_fetched_kilobytes(file_count))
            for file_count in (FILE_COUNT, CHANGED_FILE_COUNT)
        )
    label = f"A remote worker's fetch after {CHANGED_FILE_COUNT} of {FILE_COUNT} files changed"
    yield Row(label, second_fetch_kb, "those files", CHANGED_FILE_COUNT * FILE_BYTES / 1000, 1.5, "kB")
    yield Row(label, second_fetch_kb, "its first fetch", first_fetch_kb, 0.02, "kB")


def _measure_idle_worker(work_directory: Path, waiting_run_count: int) -> Iterator[Row]:
    [port] = reserve_ports(0)
    # Skip today's garbage collection: it reads every run once, and would be measured as a continuous load.
    (StateDirectory(work_directory / "owner/state").ensure_subdirectory("collected") / "last").touch()
    with Cluster(work_directory, encrypted=True) as cluster:
        worker = cluster.start_worker("owner", "--workspace", work_directory / "workspace", "--metrics", port)
        asyncio.run(_start_waiting_runs(cluster, work_directory / "workspace", waiting_run_count))
        process_tree = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]
        # Long enough to include one update of the waiting-approvals gauge, an idle worker's only task.
        seconds = max(IDLE_SECONDS, waiting_run_count / LISTED_RUNS_PER_SECOND + 10)
        before = _get_cpu_seconds(process_tree)
        time.sleep(seconds)
        cpu_seconds = _get_cpu_seconds(process_tree) - before
        memory_bytes = sum(process.memory_info().rss for process in process_tree if process.is_running())
        wait_until(
            lambda: read_metric(port, "sealrun_waiting_approvals", kind="approval") == waiting_run_count, 600
        )
    label = f"An idle worker with {waiting_run_count:,} runs waiting for approval"
    yield Row(f"{label}: CPU", 100 * cpu_seconds / seconds, "allowance", 2, 1, "% of a core")
    yield Row(f"{label}: memory", memory_bytes / 1e6, "allowance", 500, 1, "MB")


async def _start_waiting_runs(cluster: Cluster, workspace: Path, run_count: int) -> None:
    async def start_batch(client: Client, batch_size: int) -> None:
        for _ in range(batch_size):
            run = await client.start(graph, workspace=workspace)
            # Wait for the snapshot and proposal activities. `client.wait` would cost more than the run.
            completed_activity_count = 0
            async for event in client.temporal.get_workflow_handle(run).fetch_history_events(
                wait_new_event=True
            ):
                completed_activity_count += event.HasField("activity_task_completed_event_attributes")
                if completed_activity_count == 2:
                    break

    client, graph = await cluster.connect(), {"nodes": {"ok": {"approve": {}}}}
    batch_sizes = [
        len(range(offset, run_count, MAX_CONCURRENT_STARTS)) for offset in range(MAX_CONCURRENT_STARTS)
    ]
    await asyncio.gather(*(start_batch(client, size) for size in batch_sizes))


def _get_cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


if __name__ == "__main__":
    run_and_print(lambda work_directory: measure_rows(work_directory, *map(int, sys.argv[1:2])))
