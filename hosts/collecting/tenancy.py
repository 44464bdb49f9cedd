"""Tenancy markers: detect whether one Temporal namespace is the only user of a store and a state directory.

One namespace's histories do not show which objects another namespace references. So each worker stores a
marker object with a predictable digest, and the second namespace to register also stores a SHARED marker.
"""

import asyncio
import time
from itertools import count

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

from sealrun.adapters.stores.base import ObjectError, Store
from sealrun.adapters.stores.local import LocalStore
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.temporal.run_queries import QUERY_TIMEOUT

USED, SHARED = "used", "shared"
REGISTRATION_TIMEOUT_SECONDS = 2


async def register_namespace(client: Client, *, sole_user: bool = False) -> None:
    """Mark the store and the state directory as used by the client's namespace.

    With `sole_user`, the user asserts that no other namespace uses them. One that still does registers again.
    """
    namespace_id = await _get_namespace_id(client)
    for store in _get_marker_stores(client).values():
        await asyncio.to_thread(_write_markers, store, namespace_id, sole_user)


async def require_sole_use(client: Client) -> set[str]:
    """Raise unless the client's namespace is the only user. Return the digests of the markers to retain."""
    namespace_id, marker_digests = await _get_namespace_id(client), set()
    for description, store in _get_marker_stores(client).items():
        marker_digests |= await asyncio.to_thread(_require_sole_use, description, store, namespace_id)
    return marker_digests


def _get_marker_stores(client: Client) -> dict[str, Store]:
    return {
        "state directory": LocalStore(client.state_directory.ensure_subdirectory("tenants")),
        "store": client.store,
    }


async def _get_namespace_id(client: Client) -> str:
    request = DescribeNamespaceRequest(namespace=client.temporal.namespace)
    with client.errors():
        response = await client.temporal.workflow_service.describe_namespace(request, timeout=QUERY_TIMEOUT)
    return response.namespace_info.id


def _write_markers(store: Store, namespace_id: str, sole_user: bool) -> None:
    generation = _count_generations(store) if sole_user else max(_count_generations(store) - 1, 0)
    # USED is written last, so that concurrent workers of one namespace do not mark the store as SHARED.
    if _has_marker(store, generation, USED):
        if _has_marker(store, generation, namespace_id):
            return
        store.put(_encode_marker(generation, SHARED))
    store.put(_encode_marker(generation, namespace_id))
    store.put(_encode_marker(generation, USED))


def _require_sole_use(description: str, store: Store, namespace_id: str) -> set[str]:
    deadline = time.monotonic() + REGISTRATION_TIMEOUT_SECONDS
    while not _count_generations(store) and time.monotonic() < deadline:  # The first worker may be starting.
        time.sleep(0.05)
    generation = _count_generations(store) - 1
    if _has_marker(store, generation, SHARED):
        problem = f"another Temporal server or namespace has used this {description}"
    elif not _has_marker(store, generation, namespace_id):
        problem = f"no worker of this Temporal namespace has used this {description}"
    else:
        markers = [
            _encode_marker(generation, namespace_id),
            *(_encode_marker(index, USED) for index in range(generation + 1)),
        ]
        return set(map(digest_bytes, markers))
    raise SealrunError("INVALID_CONFIG", f"{problem}; if no other needs it now, run `sealrun gc --sole-user`")


def _count_generations(store: Store) -> int:
    """Return the number of generations. Markers cannot be deleted, so a reset starts a new generation."""
    return next(generation for generation in count() if not _has_marker(store, generation, USED))


def _encode_marker(generation: int, label: str) -> bytes:
    return f"sealrun-tenancy/1 {generation} {label}\n".encode()


def _has_marker(store: Store, generation: int, label: str) -> bool:
    try:
        store.get_size(digest_bytes(_encode_marker(generation, label)))
    except ObjectError:
        return False
    return True
