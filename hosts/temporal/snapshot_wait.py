"""Wait for a new run's snapshot by long-polling its history, which adds no query and no delay."""

import asyncio
import time

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client as Temporal
from temporalio.service import RPCError

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.wire import get_workspace_queue, identity_has_queue
from sealrun.hosts.embedded import control
from sealrun.hosts.temporal.memo import read_memo
from sealrun.hosts.temporal.run_queries import QUERY_TIMEOUT, RunHandle

SNAPSHOT_ACTIVITY = "open"
WORKER_CHECK_INTERVAL_SECONDS = 1
# Temporal lists a worker for minutes after it has died, so a listed worker is not proof of progress.
QUEUE_TIMEOUT_SECONDS = 15


async def wait_for_snapshot(
    temporal: Temporal, run: str, embedded_state_directory: StateDirectory | None
) -> bool:
    """Return True once the snapshot activity has finished or `run` has closed.

    Return False if the workspace has no worker, if the activity was not running for QUEUE_TIMEOUT_SECONDS,
    or if the server is unreachable. `embedded_state_directory` is None unless the server is embedded.
    """
    handle = temporal.get_workflow_handle(run)
    finished = asyncio.create_task(_wait_for_activity(handle))
    deadline = time.monotonic() + QUEUE_TIMEOUT_SECONDS
    try:
        while True:
            await asyncio.wait([finished], timeout=WORKER_CHECK_INTERVAL_SECONDS)
            if finished.done():
                finished.result()
                return True
            description = await handle.describe(rpc_timeout=QUERY_TIMEOUT)
            if any(
                activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
                for activity in description.raw_description.pending_activities
            ):
                deadline = time.monotonic() + QUEUE_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                return False
            if embedded_state_directory:
                has_worker = bool(control.find_worker(embedded_state_directory))
            else:
                has_worker = await _has_worker(temporal, (await read_memo(description))["workspace"])
            if not has_worker:
                return False
    except RPCError:  # The run has started, so the caller must still get its id.
        return False
    finally:
        finished.cancel()


async def _wait_for_activity(handle: RunHandle) -> None:
    scheduled_event_id = None
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.workflow_execution_started_event_attributes.continued_execution_run_id:
            return
        if event.activity_task_scheduled_event_attributes.activity_type.name == SNAPSHOT_ACTIVITY:
            scheduled_event_id = event.event_id
        if event.activity_task_completed_event_attributes.scheduled_event_id == scheduled_event_id:
            return


async def _has_worker(temporal: Temporal, workspace: str) -> bool:
    from sealrun.activities.cluster import list_worker_identities

    queue = get_workspace_queue(workspace)
    return any(identity_has_queue(identity, queue) for identity in await list_worker_identities(temporal))
