"""Assemble the workflows and activities into Temporal workers, for the embedded server or a cluster."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import structlog
from temporalio.client import Client
from temporalio.worker import (
    FixedSizeSlotSupplier,
    Interceptor,
    PollerBehaviorSimpleMaximum,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerTuner,
)

from sealrun.activities.interceptor import ActivityInterceptor
from sealrun.activities.worker_context import Policy, WorkerContext
from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.stores.factory import open_store
from sealrun.contracts import wire
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.temporal.connection import ServerConfig, connect_to_server
from sealrun.hosts.workers.metrics import create_sdk_runtime
from sealrun.hosts.workers.observability import Observability
from sealrun.hosts.workers.outage_recovery import OutageInterceptor
from sealrun.hosts.workers.protected_resources import get_credential_paths
from sealrun.hosts.workers.queues import IDEMPOTENT_ACTIVITY_SLOTS, Queue, build_queues, get_owner_queue_name
from sealrun.workflows.graph import GraphWorkflow
from sealrun.workflows.notifications import NotificationWorkflow

WORKFLOWS = [GraphWorkflow, NotificationWorkflow]
# Workflow tasks share one interpreter, so many concurrent ones would trigger Temporal's deadlock detector.
MAX_CONCURRENT_WORKFLOW_TASKS = 8
MAX_CACHED_WORKFLOWS = 500

log = structlog.get_logger()


@dataclass(frozen=True)
class RunningWorker:
    worker_context: WorkerContext
    client: Client
    poller_tasks: list[asyncio.Task[None]]
    """A task ends before shutdown only if its Temporal worker has failed permanently."""


@contextlib.asynccontextmanager
async def start_worker(
    state_directory: StateDirectory,
    server: ServerConfig,
    *,
    workspaces: Sequence[Path] | None,
    restricts_secrets: bool = True,
    policy: Policy | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    engines: Sequence[str] | None = None,
    config_path: Path | None = None,
    denied_ports: frozenset[int] = frozenset(),
    drain_seconds: float | None = None,
    observability: Observability | None = None,
) -> AsyncIterator[RunningWorker]:
    """Run one Temporal worker per task queue, and drain them on exit.

    If `workspaces` is None, this is the single worker: it handles every workspace on one queue.
    """
    for workspace in workspaces or ():
        if not workspace.is_dir():
            raise SealrunError("BAD_INPUT", f"the workspace {workspace} is not a directory")
    config_file = ConfigFile(state_directory, config_path)
    config = config_file.read()
    thread_pool = ThreadPoolExecutor(config.slots + IDEMPOTENT_ACTIVITY_SLOTS)
    asyncio.get_running_loop().set_default_executor(thread_pool)
    async with ProcessRunner(SandboxPlanner) as runner:
        worker_context = WorkerContext(
            state_directory=state_directory,
            store=open_store(state_directory),
            config=config_file,
            runner=runner,
            workspaces=None if workspaces is None else tuple(path.resolve() for path in workspaces),
            workspace_queue=None if workspaces is None else get_owner_queue_name(state_directory),
            restricts_secrets=restricts_secrets,
            policy=policy,
            functions=functions or {},
            hidden_paths=(config_file.path, *get_credential_paths()),
            denied_ports=denied_ports,
        )
        with contextlib.suppress(SealrunError):  # Each attempt then fails with the same error.
            if backend := await worker_context.select_backend():
                runner.preload_port_rules(denied_ports.union(config.effective_denied_ports), backend)
        queues = build_queues(worker_context, workspaces or (), engines)
        queue_names = [queue.name for queue in queues]
        if observability:
            client = await observability.join_cluster(server, worker_context.store, queue_names[1:])
            interceptors = [ActivityInterceptor(), OutageInterceptor(client), *observability.interceptors]
        else:
            client = await connect_to_server(server, worker_context.store, runtime=create_sdk_runtime(None))
            interceptors = [ActivityInterceptor()]
        shutdown_timeout = timedelta(seconds=config.drain if drain_seconds is None else drain_seconds)
        workers = [_create_temporal_worker(client, queue, interceptors, shutdown_timeout) for queue in queues]
        poller_tasks = [asyncio.create_task(worker.run()) for worker in workers]
        log.info("worker ready", server=server.address, queues=queue_names)
        try:
            yield RunningWorker(worker_context, client, poller_tasks)
        finally:
            log.info("worker draining", seconds=shutdown_timeout.total_seconds())
            worker_context.draining.set()
            await _drain_workers(server, workers, poller_tasks)


def _create_temporal_worker(
    client: Client, queue: Queue, interceptors: list[Interceptor], shutdown_timeout: timedelta
) -> Worker:
    is_main = queue.name == wire.DEFAULT_QUEUE
    return Worker(
        client,
        task_queue=queue.name,
        workflows=WORKFLOWS if is_main else [],
        activities=queue.activities,
        interceptors=interceptors,
        # Import contracts keep I/O out of workflow code, and replay tests check its determinism.
        # Temporal's sandbox would only import every module again for each run.
        workflow_runner=UnsandboxedWorkflowRunner(),
        tuner=WorkerTuner.create_composite(
            workflow_supplier=FixedSizeSlotSupplier(MAX_CONCURRENT_WORKFLOW_TASKS),
            activity_supplier=queue.slots,
            local_activity_supplier=FixedSizeSlotSupplier(IDEMPOTENT_ACTIVITY_SLOTS),
            nexus_supplier=FixedSizeSlotSupplier(1),
        ),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(5 if is_main else 2),
        max_cached_workflows=MAX_CACHED_WORKFLOWS,
        max_eager_activity_reservations_per_workflow_task=32,
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=shutdown_timeout,
    )


async def _drain_workers(
    server: ServerConfig, workers: list[Worker], poller_tasks: list[asyncio.Task[None]]
) -> None:
    """Shut down the workflow worker last, so that runs receive the results of the draining attempts."""
    await asyncio.gather(*(worker.shutdown() for worker in workers[1:]))
    await workers[0].shutdown()
    for error in await asyncio.gather(*poller_tasks, return_exceptions=True):
        if error:
            message = f"Temporal at {server.address} stopped this worker: {error.__cause__ or error}"
            raise SealrunError("UNKNOWN", message) from error
