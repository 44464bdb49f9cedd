"""The `graph` node, which runs a child workflow.

A child reports its status by signal, because a child handle does not survive the parent's continue-as-new.
"""

import asyncio
import contextlib

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from sealrun.contracts.budget import BudgetRequest
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.run.activity_types import LIST_CLOSED_RUNS
from sealrun.contracts.run.state import ChildStatus, Outcome, ParentContext
from sealrun.contracts.values import MAX_INLINE_BYTES
from sealrun.contracts.wire import WORKFLOW_TYPE, StartRequest
from sealrun.workflows.baselines import collect_child_baselines
from sealrun.workflows.run_context import NodeContext, RunContext

# A terminated child sends no signal, so the children of a previous execution are polled at this interval.
CHILD_POLL_INTERVAL_SECONDS = 300
MAX_WORKFLOW_ID_BYTES = 1000


async def run_child_graph(context: NodeContext) -> Outcome:
    run, step = context.run, context.step
    # A child that is waiting for a decision releases its slot.
    if not step.child or not _is_ended_or_waiting(run.state.children[step.child]):
        async with run.slots:
            child_id = step.child or await _start_child(context)
            while not _is_ended_or_waiting(run.state.children[child_id]):
                await _get_status_event(run, child_id).wait()
    context.on_idle()
    assert step.child
    while not run.state.children[step.child].ended:
        status_event = _get_status_event(run, step.child)
        if context.name in run.frozen_nodes and run.state.children[step.child].waiting:
            await _cancel_child(run, step.child)  # Its request is obsolete, because the work was sent back.
        await status_event.wait()

    child_status = run.state.children.pop(step.child)
    run.state.usage += child_status.usage
    if child_status.ended == "cancelled":  # A terminated child has not released its budget reservations.
        await run.request_budget(BudgetRequest(release=(child_status.run,)))
    result = await run.offload_value(
        {"run": child_status.run, "status": child_status.ended, "results": child_status.results}
    )
    failure = child_status.failure and Failure(
        code=child_status.failure.code, message=f"{child_status.run}: {child_status.failure.message}"
    )
    if not failure and context.node.require is not None:
        failure = (await context.evaluate_expression("require", result)).failure
    return Outcome(result=result, failure=failure)


def update_child_status(run: RunContext, child_status: ChildStatus) -> None:
    if run.state.children[child_status.run].ended:
        return
    run.state.children[child_status.run] = child_status
    run.state.retirements.update(child_status.retirements)
    run.waits_changed = True
    run.state.version += 1
    if status_event := run.child_status_events.pop(child_status.run, None):
        status_event.set()


async def poll_children(run: RunContext, child_ids: list[str]) -> None:
    while child_ids := [child_id for child_id in child_ids if child_id in run.state.children]:
        await workflow.sleep(CHILD_POLL_INTERVAL_SECONDS, summary="roll call")
        closed_ids = await run.executor.execute_idempotent(
            LIST_CLOSED_RUNS, child_ids, summary="roll call", throttled=False
        )
        for child_id in closed_ids:
            _mark_child_terminated(run, child_id)


async def cancel_children(run: RunContext) -> None:
    children = [child_id for child_id, child_status in run.state.children.items() if not child_status.ended]
    await asyncio.gather(*(_cancel_child(run, child_id) for child_id in children))
    run.spawn_task(poll_children(run, children))
    await workflow.wait_condition(
        lambda: all(child_status.ended for child_status in run.state.children.values())
    )


async def _start_child(context: NodeContext) -> str:
    run, state, step = context.run, context.run.state, context.step
    inputs = await context.evaluate_or_raise("inputs")
    baseline_count = len(run.baseline_nodes) + len(state.inherited_baselines)
    await run.executor.throttle(
        context.planned_node.size + run.inline_limit + baseline_count * 2 * MAX_INLINE_BYTES
    )
    child_id = ".".join([run.id, context.name, *([] if step.item is None else [str(step.item)])])
    child_id += f".round{context.state.round}" if context.state.round > 1 else ""
    if len(child_id.encode()) > MAX_WORKFLOW_ID_BYTES:
        raise SealrunError("BAD_INPUT", "the child's id would be too long for Temporal; shorten the run's")
    assert isinstance(context.node.graph, Graph)
    start = StartRequest(
        workspace=state.workspace, graph=context.node.graph.to_document(), environment=state.environment
    )
    parent_context = ParentContext(
        inputs=inputs,
        tree=context.tree,
        workspace_queue=state.workspace_queue,
        bank=state.bank,
        limits=state.limits,
        retirements=state.retirements,
        baselines=collect_child_baselines(run, context.planned_node.needs),
    )
    state.children[child_id] = ChildStatus(run=child_id)
    start_task = asyncio.create_task(
        workflow.start_child_workflow(
            WORKFLOW_TYPE,
            args=[start, parent_context],
            id=child_id,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            static_summary=context.label,
        )
    )
    try:
        with run.executor.track_in_flight():
            # Shield `start_task`: a cancel sent before the child workflow starts would leave it running.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.shield(start_task)
            handle = await start_task
    except WorkflowAlreadyStartedError:
        del state.children[child_id]
        raise SealrunError("BAD_INPUT", f"a run named {child_id} is still open; cancel it first") from None
    handle.add_done_callback(lambda future: _on_child_closed(run, child_id, future))
    step.child = child_id
    context.state.children.append(child_id)
    return child_id


async def _cancel_child(run: RunContext, child_id: str) -> None:
    try:
        async with run.child_cancel_slots:
            await workflow.get_external_workflow_handle(child_id).cancel()
    except FailureError:
        _mark_child_terminated(run, child_id)


def _get_status_event(run: RunContext, child_id: str) -> asyncio.Event:
    return run.child_status_events.setdefault(child_id, asyncio.Event())


def _is_ended_or_waiting(child_status: ChildStatus) -> bool:
    return bool(child_status.ended or child_status.waiting)


def _on_child_closed(run: RunContext, child_id: str, handle: asyncio.Future[object]) -> None:
    with contextlib.suppress(asyncio.CancelledError):
        handle.exception()
        _mark_child_terminated(run, child_id)


def _mark_child_terminated(run: RunContext, child_id: str) -> None:
    """Record `child_id` as cancelled, unless it has already reported its final status."""
    failure = Failure(code="CANCELLED", message="it was terminated")
    if child_id in run.state.children:
        update_child_status(run, ChildStatus(run=child_id, ended="cancelled", failure=failure))
