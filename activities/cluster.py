"""Activities that call the Temporal server: worker lookup, budget requests and the status of other runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode

from sealrun.activities.base import Activities, define_activity
from sealrun.contracts.budget import BudgetResponse
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.run.activity_messages import RoutedBudgetRequest
from sealrun.contracts.run.activity_types import HAS_WORKER, LIST_CLOSED_RUNS, REQUEST_BUDGET
from sealrun.contracts.wire import DEFAULT_QUEUE, identity_has_queue

_OPEN_STATUSES = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


@contextmanager
def translate_rpc_errors(run_id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            message = f"the run {run_id!r} cannot be reached: {error.message}"
            raise SealrunError("BAD_INPUT", message) from None
        raise SealrunError("TRANSIENT", f"Temporal: {error.message}") from None


async def list_pollers(client: Client) -> list[PollerInfo]:
    """Return the pollers of the workflow task queue.

    Every worker polls it, even when all its slots are in use, and its identity lists its other queues.
    """
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=DEFAULT_QUEUE),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    return list((await client.workflow_service.describe_task_queue(request)).pollers)


async def list_worker_identities(client: Client) -> list[str]:
    return [poller.identity for poller in await list_pollers(client)]


class ClusterActivities(Activities):
    @define_activity(HAS_WORKER)
    async def has_worker(self, queue: str) -> bool:
        with translate_rpc_errors(DEFAULT_QUEUE):
            identities = await list_worker_identities(activity.client())
        return any(identity_has_queue(identity, queue) for identity in identities)

    @define_activity(REQUEST_BUDGET)
    async def request_budget(self, request: RoutedBudgetRequest) -> BudgetResponse:
        handle = activity.client().get_workflow_handle(request.bank)
        try:
            with translate_rpc_errors(request.bank):
                budget_response: BudgetResponse = await handle.execute_update(
                    "draw", request.draw, result_type=BudgetResponse
                )
        except WorkflowUpdateFailedError as error:
            message = f"budget update in run {request.bank} failed: {error.cause}"
            raise SealrunError("TRANSIENT", message) from None
        except SealrunError as error:
            if error.code == "TRANSIENT":
                raise
            message = f"the run {request.bank}, which owns the budget, has ended"
            return BudgetResponse(failure=Failure(code="BUDGET", message=message))
        return budget_response

    @define_activity(LIST_CLOSED_RUNS)
    async def list_closed_runs(self, run_ids: list[str]) -> list[str]:
        closed_ids = []
        for run_id in run_ids:
            try:
                with translate_rpc_errors(run_id):
                    description = await activity.client().get_workflow_handle(run_id).describe()
                if description.status not in _OPEN_STATUSES:
                    closed_ids.append(run_id)
            except SealrunError as error:
                if error.code == "TRANSIENT":
                    raise
                closed_ids.append(run_id)
        return closed_ids
