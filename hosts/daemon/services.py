"""Run and supervise the embedded server, the worker and the codec server."""

import asyncio
import json
import os
import secrets
import socket
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import structlog
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.client import Client as Temporal

from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.engines.registry import BUILTIN_ENGINES, load_engine
from sealrun.adapters.filesystem.private_files import read_or_create_file, write_private_file
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.factory import open_store
from sealrun.hosts.client import Client
from sealrun.hosts.collecting import collect_daily
from sealrun.hosts.daemon.busy_lock import BusyLock
from sealrun.hosts.embedded import control
from sealrun.hosts.embedded.server import (
    ServerProcess,
    reserve_ports,
    start_server,
    stop_server,
    wait_for_server,
)
from sealrun.hosts.temporal.codec_server import serve_codec
from sealrun.hosts.temporal.connection import connect_to_server, load_embedded_server
from sealrun.hosts.temporal.encryption import generate_key
from sealrun.hosts.temporal.payloads import Codec
from sealrun.hosts.workers.assembly import start_worker
from sealrun.hosts.workers.process import configure_logging, install_stop_signal_handlers, run_main_loop

HISTORY_RETENTION = timedelta(days=365)
MONITOR_INTERVAL_SECONDS = 1

log = structlog.get_logger()


def run_services(state_directory: StateDirectory, binary: Path, server: ServerProcess) -> None:
    configure_logging(as_json=True)
    # A lazy import could load an engine from a newer installation than the other modules.
    for name in BUILTIN_ENGINES:
        load_engine(name)
    os.environ.setdefault("TOKIO_WORKER_THREADS", "1")  # More SDK threads only contend for the GIL.
    run_main_loop(_run_services(state_directory, binary, server))


async def _run_services(state_directory: StateDirectory, binary: Path, server: ServerProcess) -> None:
    directory, stop = control.get_server_directory(state_directory), install_stop_signal_handlers()
    read_or_create_file(control.get_key_path(state_directory), generate_key())
    token = read_or_create_file(directory / "token", secrets.token_urlsafe(24).encode()).decode()
    wait_for_server(server, directory)
    store, server_config = open_store(state_directory), load_embedded_server(state_directory, server.address)
    if await _extend_retention(await connect_to_server(server_config, store)):
        # Restart: the server caches namespace settings, and sets a run's deletion time when the run closes.
        stop_server(directory)
        server = start_server(binary, directory)
        server_config = load_embedded_server(state_directory, server.address)
    ports = wait_for_server(server, directory)

    listener = socket.create_server(("127.0.0.1", reserve_ports(server.codec_port)[0]))
    codec_port, ui_url = listener.getsockname()[1], f"http://127.0.0.1:{server.ui_port}"
    server_config = replace(
        server_config, options={**server_config.options, "interceptors": [BusyLock(state_directory, stop)]}
    )
    async with start_worker(
        state_directory,
        server_config,
        workspaces=None,
        restricts_secrets=False,
        denied_ports=ports | {codec_port},
        drain_seconds=0,
    ) as worker:
        codec = Codec(store, server_config.cipher)
        codec_task = asyncio.create_task(serve_codec(listener, codec, token, ui_url))
        codec_url = f"http://127.0.0.1:{codec_port}/{token}"
        info = control.WorkerInfo(os.getpid(), server.address, ui_url, codec_url)
        write_private_file(control.get_info_path(state_directory), json.dumps(info._asdict()).encode())
        monitor_task = asyncio.create_task(
            _monitor_server(binary, directory, server, worker.worker_context, codec_port)
        )
        client = Client(state_directory, store, server_config, worker.client)
        gc_task = asyncio.create_task(collect_daily(client))
        stop_task = asyncio.create_task(stop.wait())
        finished_tasks, _ = await asyncio.wait(
            [stop_task, monitor_task, *worker.poller_tasks], return_when=asyncio.FIRST_COMPLETED
        )
        monitor_task.cancel()
        codec_task.cancel()
        gc_task.cancel()
    for task in finished_tasks:
        task.result()


async def _extend_retention(client: Temporal) -> bool:
    """Raise the namespace's retention from one day to HISTORY_RETENTION. Return whether it was modified."""
    service, name = client.workflow_service, client.namespace
    description = await service.describe_namespace(DescribeNamespaceRequest(namespace=name), retry=True)
    if description.config.workflow_execution_retention_ttl.ToTimedelta() > timedelta(days=1):
        return False
    request = UpdateNamespaceRequest(namespace=name)
    request.config.workflow_execution_retention_ttl.FromTimedelta(HISTORY_RETENTION)
    await service.update_namespace(request, retry=True)
    return True


async def _monitor_server(
    binary: Path, directory: Path, server: ServerProcess, worker_context: WorkerContext, codec_port: int
) -> None:
    """Restart the server when it exits. Return if its port changes: the next command starts a new worker."""
    address = server.address
    while server.address == address:
        await asyncio.sleep(MONITOR_INTERVAL_SECONDS)
        if not server.find_process():
            log.warning("the server exited; restarting it")
            server = start_server(binary, directory)
            ports = await asyncio.to_thread(wait_for_server, server, directory)
            worker_context.denied_ports = ports | {codec_port}
