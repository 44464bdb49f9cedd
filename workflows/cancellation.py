"""Cancellation of a run that still has active tasks, activities or child runs."""

import contextlib

from temporalio import workflow

from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.budget import BudgetRequest, UsageCharge
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.workflows import waits
from sealrun.workflows.nodes.child import cancel_children
from sealrun.workflows.run_context import RunContext

CANCELLED_FAILURE = Failure(code="CANCELLED", message="the run was cancelled")
BASELINE_CANCELLED_FAILURE = Failure(code="CANCELLED", message="the run ended before the baseline check did")


async def cancel_active_work(run: RunContext) -> None:
    """Cancel all tasks and children, wait until they and their processes stop, and settle the budget."""
    run.executor.is_stopping = True
    await workflow.wait_condition(lambda: True)  # Yield, to record results that arrived with the cancel.
    # If an activity completes despite the cancel, its task continues and may open a wait. Cancel it again.
    while run.tasks or run.executor.in_flight_count:
        for wait in run.state.waits.values():
            if not wait.outcome:
                waits.resolve_wait(run, wait, "withdrawn")
        for task in list(run.tasks):
            task.cancel()
        await workflow.wait_condition(lambda: not run.executor.in_flight_count)
    await cancel_children(run)
    for child_status in run.state.children.values():
        run.state.usage += child_status.usage
    records = [record for name in run.state.nodes for record in _close_node(run, name)]
    charges = tuple(map(UsageCharge.from_record, records))
    with contextlib.suppress(SealrunError):
        await run.request_budget(BudgetRequest(settle=charges, release=(run.id, *run.state.children)))


def _close_node(run: RunContext, name: str) -> list[AttemptRecord]:
    """Mark an unfinished node `name` as skipped or cancelled. Return the attempts that were cancelled."""
    node, records = run.state.nodes[name], []
    if node.status == "pending":
        node.status, node.blocked = "skipped", True
    elif node.status == "running":
        failure = BASELINE_CANCELLED_FAILURE if node.overdue else CANCELLED_FAILURE
        node.status, node.failure, node.note = "cancelled", failure, None
        for step in node.work.steps.values() if node.work else ():
            if step.record and step.record.started:
                records.append(step.record.model_copy(update={"status": "cancelled", "failure": failure}))
                run.add_attempt_record(name, records[-1])
            step.record = step.wake_at = None
    run.mark_node_changed(name)
    return records
