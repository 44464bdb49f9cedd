"""Observability of a cluster worker: health, metrics and traces."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Self

from temporalio.client import Client
from temporalio.runtime import Runtime
from temporalio.worker import Interceptor

from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.stores.base import Store
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.temporal.connection import ServerConfig
from sealrun.hosts.workers import startup_checks
from sealrun.hosts.workers.health import HealthServer
from sealrun.hosts.workers.metrics import create_sdk_runtime, poll_waiting_approvals


@dataclass(frozen=True)
class Observability:
    stop: asyncio.Event
    health: HealthServer
    runtime: Runtime
    has_metrics: bool
    interceptors: list[Interceptor]

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, stop: asyncio.Event, *, health_address: str | None, metrics_address: str | None, traces: bool
    ) -> AsyncIterator[Self]:
        health_server = HealthServer()
        async with contextlib.AsyncExitStack() as exit_stack:
            if health_address:
                await exit_stack.enter_async_context(health_server.serve(health_address))
            interceptors = [exit_stack.enter_context(_load_tracing())] if traces else []
            yield cls(
                stop, health_server, create_sdk_runtime(metrics_address), bool(metrics_address), interceptors
            )

    async def join_cluster(self, server: ServerConfig, store: Store, queues: list[str]) -> Client:
        return await startup_checks.join_cluster(
            server, store, queues, self.runtime, self.stop, self.health.set_not_ready
        )

    @contextlib.contextmanager
    def monitor_worker(
        self, server: ServerConfig, client: Client, worker_context: WorkerContext
    ) -> Iterator[None]:
        """Report readiness and update the gauges, from the worker's first poll until it drains."""
        self.health.set_readiness_probe(
            lambda: startup_checks.check_connectivity(server, client, worker_context.store)
        )
        tasks = []
        # All workers would compute the same count. Only workspace owners do, so more workers add no load.
        if self.has_metrics and worker_context.workspaces:
            tasks.append(asyncio.create_task(poll_waiting_approvals(client, self.runtime)))
        try:
            yield
        finally:
            self.health.set_not_ready("draining")
            for task in tasks:
                task.cancel()


def _load_tracing() -> contextlib.AbstractContextManager[Interceptor]:
    try:
        from sealrun.hosts.workers.tracing import open_tracing_interceptor
    except ModuleNotFoundError:
        raise SealrunError("INVALID_CONFIG", "traces need OpenTelemetry: install 'sealrun[otel]'") from None
    return open_tracing_interceptor()
