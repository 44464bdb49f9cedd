"""Worker startup on a cluster: check the server, the store and the other workers before polling."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable
from datetime import timedelta

import psutil
import structlog
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import Runtime
from temporalio.service import RPCError, RPCStatusCode

from sealrun.activities.cluster import list_pollers
from sealrun.adapters.filesystem.private_files import read_or_create_file
from sealrun.adapters.stores.base import ObjectError, Store
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.wire import build_worker_identity
from sealrun.hosts.temporal.connection import ServerConfig, connect_to_server, translate_rpc_error
from sealrun.hosts.temporal.worker_identity import (
    describe_key_mismatch,
    format_key_attribute,
    get_identity_attribute,
)
from sealrun.hosts.workers.outage_recovery import UNLIMITED_RETRY_CONFIG

RETRY_DELAY_SECONDS = 1
MAX_IDENTITY_LENGTH = 1000
# A new server accepts connections before it has created its namespaces.
NAMESPACE_TIMEOUT_SECONDS = 15
# A long poll lasts 60 s, and the server lists a poller for 5 minutes after its last poll.
POLLER_EXPIRY_SECONDS = 90
RPC_TIMEOUT = timedelta(seconds=3)

log = structlog.get_logger()


class StartupCancelled(Exception):
    """The stop event was set before the worker joined the cluster."""


async def join_cluster(
    server: ServerConfig,
    store: Store,
    queues: list[str],
    runtime: Runtime,
    stop: asyncio.Event,
    on_waiting: Callable[[str], None],
) -> Client:
    """Return a connected client once all checks pass.

    Retry TRANSIENT errors until `stop` is set, passing each new message to `on_waiting`. Raise other errors.
    """
    last_reason, first_connected_at = None, None
    while not stop.is_set():
        try:
            await asyncio.to_thread(store.put, b"")
            identity = _build_identity(server, store, queues)
            client = await connect_to_server(
                server, store, identity=identity, retry_config=UNLIMITED_RETRY_CONFIG, runtime=runtime
            )
            first_connected_at = first_connected_at or time.monotonic()
            may_be_starting = time.monotonic() - first_connected_at < NAMESPACE_TIMEOUT_SECONDS
            await _check_server(server, client, may_be_starting=may_be_starting)
            await _check_peers(server, client)
            return client
        except SealrunError as error:
            if error.code != "TRANSIENT":
                raise
            if error.message != last_reason:
                log.warning("worker waiting", reason=error.message)
                on_waiting(last_reason := error.message)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), RETRY_DELAY_SECONDS)
    raise StartupCancelled


def _build_identity(server: ServerConfig, store: Store, queues: list[str]) -> str:
    """Return the worker identity. It lists `queues`, and the store and key that all workers must share."""
    store_id = os.environ.get("SEALRUN_STORE", "")
    if not store_id.startswith("s3://"):  # A shared directory may be mounted at different paths.
        store_id = read_or_create_file(store.root / "id", os.urandom(8).hex().encode()).decode()
    attributes = f"store={digest_json(store_id.rstrip('/'))[-8:]} {format_key_attribute(server)}"
    identity = build_worker_identity(f"{os.getpid()}@{socket.gethostname()} {attributes}", queues)
    if len(identity) > MAX_IDENTITY_LENGTH:
        problem = f"{len(queues)} workspaces, engines and functions are too many for one worker"
        raise SealrunError("BAD_INPUT", f"{problem}; distribute them over several workers, up to 120 each")
    return identity


async def check_connectivity(server: ServerConfig, client: Client, store: Store) -> None:
    """Raise unless both the server and the store respond."""
    await _check_server(server, client, may_be_starting=False)
    with contextlib.suppress(ObjectError):
        await asyncio.to_thread(store.peek, digest_json("any object"), 1)


async def _check_server(server: ServerConfig, client: Client, *, may_be_starting: bool) -> None:
    request = DescribeNamespaceRequest(namespace=client.namespace)
    try:
        await client.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
    except RPCError as error:
        translated_error = translate_rpc_error(server, error, None)
        if may_be_starting and error.status == RPCStatusCode.NOT_FOUND:
            raise SealrunError("TRANSIENT", translated_error.message) from None
        raise translated_error from None


async def _check_peers(server: ServerConfig, client: Client) -> None:
    """Raise TRANSIENT if a live worker has a different payload key or store.

    Any worker may receive any run's tasks, so a mismatched worker would fail the other workers' runs.
    """
    try:
        active_pollers = await list_pollers(client)
    except RPCError as error:
        raise SealrunError("TRANSIENT", translate_rpc_error(server, error, None).message) from None
    local_store_id = get_identity_attribute(client.identity, "store")
    for peer in active_pollers:
        is_expired = time.time() - peer.last_access_time.seconds > POLLER_EXPIRY_SECONDS
        if is_expired or _is_exited_local_process(peer.identity):
            continue
        mismatch = describe_key_mismatch(server, peer.identity)
        if not mismatch and get_identity_attribute(peer.identity, "store") not in (None, local_store_id):
            name = peer.identity.split()[0]
            mismatch = f"the worker {name} has another store; set the same SEALRUN_STORE on all workers"
        if mismatch:
            raise SealrunError("TRANSIENT", f"{mismatch}, or stop it and wait {POLLER_EXPIRY_SECONDS} s")


def _is_exited_local_process(identity: str) -> bool:
    """Return whether `identity` names an exited process on this host.

    A worker restarted with new settings then need not wait for its predecessor to expire. In a container,
    the predecessor had the same pid as this process.
    """
    pid, _, host = identity.partition(" ")[0].partition("@")
    if host != socket.gethostname() or not pid.isdecimal():
        return False
    return int(pid) == os.getpid() or not psutil.pid_exists(int(pid))
