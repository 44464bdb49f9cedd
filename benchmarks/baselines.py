"""Baselines: equivalent workloads without Sealrun, on Temporal alone, LangGraph and DBOS."""

import asyncio
import contextlib
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path
from typing import TypedDict

from interfaces import run_subprocess
from rows import measure_best
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from sealrun.hosts.embedded.binary import ensure_temporal_binary
from sealrun.hosts.embedded.server import build_server_arguments, reserve_ports


@activity.defn
async def spawn_process() -> int:
    return await (await asyncio.create_subprocess_exec("/bin/true")).wait()


@workflow.defn
class BaselineWorkflow:
    @workflow.run
    async def run(self, length: int, width: int) -> None:
        for _ in range(length):
            timeout = timedelta(minutes=1)
            await asyncio.gather(
                *(
                    workflow.execute_activity(spawn_process, start_to_close_timeout=timeout)
                    for _ in range(width)
                )
            )


class BaselineLauncher:
    """Run baseline workflows of `length` sequential steps, each with `width` parallel activities."""

    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address = client, address

    async def __call__(self, length: int, width: int) -> None:
        await self._client.execute_workflow(
            BaselineWorkflow.run, args=[length, width], id=str(uuid.uuid4()), task_queue="baseline"
        )

    async def run_with_script(self, length: int, width: int) -> None:
        await run_subprocess(
            sys.executable, Path(__file__).with_name("start_baseline.py"), self._address, length, width
        )


@contextlib.asynccontextmanager
async def start_baseline_server(directory: Path, *, tuned: bool) -> AsyncIterator[BaselineLauncher]:
    """Start a Temporal server and a worker. With `tuned`, both use Sealrun's settings."""
    [port] = reserve_ports(0)
    database = directory / f"baseline-{uuid.uuid4()}.db"
    default_arguments = ["server", "start-dev", "--port", str(port), "--db-filename", str(database)]
    arguments = build_server_arguments(database, port) if tuned else default_arguments
    server = subprocess.Popen(
        [ensure_temporal_binary(), *arguments, "--headless"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            await asyncio.sleep(0.05)
        client = await Client.connect(address := f"127.0.0.1:{port}")
        baseline = BaselineLauncher(client, address)
        async with Worker(
            client,
            task_queue="baseline",
            workflows=[BaselineWorkflow],
            activities=[spawn_process],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_eager_activity_reservations_per_workflow_task=32 if tuned else 3,
        ):
            await baseline(3, 1)
            yield baseline
    finally:
        server.kill()
        server.wait()


def measure_langgraph_step(directory: Path, step_count: int = 200) -> float:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class CounterState(TypedDict):
        n: int

    # Loop over one node, because a long chain slows down each LangGraph step.
    builder = StateGraph(CounterState)
    builder.add_node("add", lambda state: {"n": state["n"] + 1})
    builder.add_edge(START, "add")
    builder.add_conditional_edges("add", lambda state: "add" if state["n"] < step_count else END)
    graph = builder.compile(SqliteSaver(sqlite3.connect(directory / "langgraph.db", check_same_thread=False)))

    def invoke_graph() -> None:
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 2 * step_count}
        assert graph.invoke({"n": 0}, config, durability="sync") == {"n": step_count}

    return measure_best(3, invoke_graph) / step_count


def measure_dbos_step(directory: Path, step_count: int = 200) -> float:
    from dbos import DBOS

    DBOS(
        config={
            "name": "baseline",
            "system_database_url": f"sqlite:///{directory}/dbos.db",
            "log_level": "ERROR",
        }
    )

    @DBOS.step()
    def add(n: int) -> int:
        return n + 1

    @DBOS.workflow()
    def run_steps() -> None:
        n = 0
        for _ in range(step_count):
            n = add(n)

    DBOS.launch()
    try:
        return measure_best(3, run_steps) / step_count
    finally:
        DBOS.destroy()
