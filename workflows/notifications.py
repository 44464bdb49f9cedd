"""Publishes that a run is waiting or has ended: in its memo, to its parent, and as notifications."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from sealrun.contracts.run.activity_messages import NotificationEvent, NotifyRequest
from sealrun.contracts.run.activity_types import LIST_ENDPOINTS, SEND_NOTIFICATION
from sealrun.contracts.run.decisions import list_open_requests
from sealrun.contracts.run.state import ChildStatus
from sealrun.contracts.wire import MEMO_KEY
from sealrun.workflows.run_context import RunContext

# The server warns about a memo above 2 KiB.
MAX_WAITS_IN_MEMO = 5


@workflow.defn(name="Notification")
class NotificationWorkflow:
    """A separate workflow, so that an unreachable endpoint neither fails a run nor keeps it open."""

    @workflow.run
    async def run(self, notification: NotificationEvent) -> None:
        timeout = timedelta(minutes=1)
        endpoints = await workflow.execute_activity(
            LIST_ENDPOINTS.name, notification, start_to_close_timeout=timeout
        )
        deliveries = [
            workflow.start_activity(
                SEND_NOTIFICATION.name,
                NotifyRequest(notice=notification, endpoint=endpoint),
                start_to_close_timeout=timeout,
                schedule_to_close_timeout=timedelta(days=1),
                retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
            )
            for endpoint in endpoints
        ]
        for result in await asyncio.gather(*deliveries, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result


async def publish_waits(run: RunContext) -> None:
    run.waits_changed = False
    state = run.state
    requests = list_open_requests(state)
    local_waits = [[request.node, request.kind] for request in requests if request.run == run.id]
    memo = {
        "name": state.plan.name,
        "workspace": state.workspace[-500:],
        "waiting": local_waits[:MAX_WAITS_IN_MEMO],
        "waits": bool(requests),
    }
    if memo != (state.announced or _get_initial_memo()):
        workflow.upsert_memo({MEMO_KEY: memo})
    state.announced = memo
    notifications, run.pending_notifications = run.pending_notifications, []
    await signal_parent(ChildStatus(run=run.id, waiting=requests, retirements=state.retirements))
    if run.executor.settings.notifies:
        for notification in notifications:
            await start_notification(notification)


def _get_initial_memo() -> object:
    """Return the memo that Sealrun's client set at the start, if any. It saves the server one upsert."""
    memo = workflow.memo_value(MEMO_KEY, None)
    return {"waiting": [], "waits": False} | memo if isinstance(memo, dict) else None


async def signal_parent(child_status: ChildStatus) -> None:
    if parent := workflow.info().parent:
        with contextlib.suppress(FailureError):  # The parent was terminated.
            await workflow.get_external_workflow_handle(parent.workflow_id).signal("news", child_status)


async def start_notification(notification: NotificationEvent) -> None:
    with contextlib.suppress(FailureError):
        await workflow.start_child_workflow(
            NotificationWorkflow.run,
            notification,
            id=f"notification-{workflow.uuid4()}",
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            static_summary=f"{notification.event}: {notification.run}"[:200],
        )
