"""The three interfaces that start a run (CLI, Python client, Temporal), and async timing helpers."""

import asyncio
import contextlib
import json
import os
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.client import Client
from sealrun.hosts.embedded import control

SEALRUN_EXECUTABLE = str(Path(sys.executable).with_name("sealrun"))
Graph = dict[str, Any]


class RunLauncher:
    def __init__(self, client: Client, workspace: Path) -> None:
        self.client, self.workspace = client, workspace
        self.interfaces = {
            "CLI": self.run_with_cli,
            "client": self.run_with_client,
            "Temporal start": self.run_with_temporal,
        }

    async def run_with_cli(self, graph: Graph) -> None:
        path = self.workspace.parent / f"graphs/{uuid.uuid4()}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(graph))
        await run_subprocess(SEALRUN_EXECUTABLE, "run", path, "--workspace", self.workspace, "--json")

    async def run_with_client(self, graph: Graph) -> None:
        report = await self.client.wait(await self.client.start(graph, workspace=self.workspace))
        assert report.status == "completed", report.failure

    async def run_with_temporal(self, graph: Graph) -> None:
        start = {"graph": graph, "workspace": str(self.workspace)}
        await self.client.temporal.execute_workflow(
            "Graph", start, id=str(uuid.uuid4()), task_queue="sealrun"
        )


@contextlib.contextmanager
def shut_down_on_exit(state_path: Path) -> Iterator[None]:
    """On exit, stop the embedded server and worker of the state directory `state_path`."""
    try:
        yield
    finally:
        control.shut_down(StateDirectory(state_path))


@contextlib.asynccontextmanager
async def start_embedded_server(work_directory: Path) -> AsyncIterator[RunLauncher]:
    """Start the embedded server with default settings, and create a workspace with one file."""
    state_path, workspace = work_directory / "state", work_directory / "workspace"
    workspace.mkdir(exist_ok=True)
    (workspace / "a.txt").write_text("one\n")
    os.environ["SEALRUN_HOME"] = str(state_path)
    with shut_down_on_exit(state_path):
        yield RunLauncher(await Client.connect(), workspace)


async def run_subprocess(*argv: object) -> None:
    process = await asyncio.create_subprocess_exec(
        *map(str, argv),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, stderr = await process.communicate()
    assert process.returncode == 0, stderr.decode()


async def measure_best_async(repetitions: int, action: Callable[[], Awaitable[object]]) -> float:
    """Return the shortest duration of `repetitions` calls of `action`, in milliseconds."""
    durations = []
    for _ in range(repetitions):
        start = time.perf_counter()
        await action()
        durations.append(time.perf_counter() - start)
    return min(durations) * 1000


async def measure_marginal_step(
    run: Callable[[int], Awaitable[object]], small_size: int, large_size: int, repetitions: int = 3
) -> float:
    """Return the time in ms of one additional step, which excludes a run's fixed start and end costs."""
    large_ms = await measure_best_async(repetitions, lambda: run(large_size))
    small_ms = await measure_best_async(repetitions, lambda: run(small_size))
    return (large_ms - small_ms) / (large_size - small_size)


def build_chain(length: int, build_node: Callable[[int], dict[str, Any]]) -> Graph:
    return {"nodes": {f"n{i}": {**build_node(i), "needs": [f"n{i - 1}"] if i else []} for i in range(length)}}
