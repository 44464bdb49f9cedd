"""Run a worker for a configured Temporal server. `sealrun worker` and `run_worker` both call this."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sealrun.activities.worker_context import Policy
from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.collecting import collect_daily
from sealrun.hosts.temporal.connection import load_configured_server
from sealrun.hosts.workers.assembly import start_worker
from sealrun.hosts.workers.observability import Observability
from sealrun.hosts.workers.process import install_stop_signal_handlers
from sealrun.hosts.workers.protected_resources import check_confinement, get_server_ports
from sealrun.hosts.workers.startup_checks import StartupCancelled


async def run_cluster_worker(
    workspaces: Iterable[Path | str],
    *,
    engines: Sequence[str] | None,
    config: Path | None,
    health: str | None,
    metrics: str | None,
    traces: bool,
    policy: Policy | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    stop: asyncio.Event | None = None,
) -> None:
    state_directory = StateDirectory.locate()
    server = load_configured_server(state_directory)
    if server is None:
        hint = "set TEMPORAL_ADDRESS to a server of your own, or use `sealrun up` for the embedded one"
        raise SealrunError("INVALID_CONFIG", f"a worker needs a Temporal server: {hint}")
    check_confinement(server, ConfigFile(state_directory, config))
    stop = stop or install_stop_signal_handlers()
    with contextlib.suppress(StartupCancelled):
        async with (
            Observability.open(
                stop, health_address=health, metrics_address=metrics, traces=traces
            ) as observability,
            start_worker(
                state_directory,
                server,
                workspaces=[Path(os.path.abspath(workspace)) for workspace in workspaces],
                policy=policy,
                functions=functions,
                engines=engines,
                config_path=config,
                denied_ports=get_server_ports(server),
                observability=observability,
            ) as worker,
        ):
            client = Client(state_directory, worker.worker_context.store, server, worker.client)
            gc_task = asyncio.create_task(collect_daily(client, config))
            stop_task = asyncio.create_task(stop.wait())
            try:
                with observability.monitor_worker(server, worker.client, worker.worker_context):
                    await asyncio.wait([stop_task, *worker.poller_tasks], return_when=asyncio.FIRST_COMPLETED)
            finally:
                gc_task.cancel()
                stop_task.cancel()
