"""Attempts of `agent`, `run` and `call` nodes: lane fallback, budget reservation, retries, interruptions."""

import asyncio
import contextlib
from datetime import datetime, timedelta

from temporalio import workflow

from sealrun.contracts.attempt import AttemptRecord, CallRecord, CallResult, Lane
from sealrun.contracts.budget import BudgetRequest, Reservation, UsageCharge
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.run.activity_messages import AttemptRequest, CallReport, WaitRequest
from sealrun.contracts.run.baselines import classify_baseline_failure
from sealrun.contracts.run.call_outcome import (
    Aborted,
    CallOutcome,
    Finished,
    Lost,
    NotStarted,
    Paused,
    Stopped,
)
from sealrun.contracts.run.decisions import get_wait_failure
from sealrun.contracts.run.fallback import disable_lane, find_disabled_lane, triggers_fallback
from sealrun.contracts.run.sandbox_options import SandboxOptions, resolve_sandbox_options
from sealrun.contracts.run.state import Outcome
from sealrun.contracts.wire import COMMAND_QUEUE, get_engine_queue, get_function_queue
from sealrun.workflows.activity_executor import QueueRoute
from sealrun.workflows.nodes.attempt_record import (
    add_call,
    get_lane_identity,
    get_record,
    mark_unavailable,
    record_call,
    update_record,
)
from sealrun.workflows.run_context import NodeContext
from sealrun.workflows.waits import open_wait, wait_for_outcome

# Limits the reruns of a `retry_safe` attempt that crashes its worker every time.
MAX_AUTOMATIC_RERUNS = 5
MAX_QUOTA_SLEEPS = 20
MAX_BACKOFF_SECONDS = 3600
# How long to wait for a worker with the lane's engine, if a fallback lane exists.
ENGINE_WORKER_TIMEOUT_SECONDS = 15


async def run_attempts(context: NodeContext) -> Outcome:
    step = context.step
    while True:
        if step.wake_at:
            if step.wake_at > workflow.now():
                summary = f"{context.label}: {context.state.note}"
                await workflow.sleep(step.wake_at - workflow.now(), summary=summary)
            step.wake_at = None
            context.set_status_message(None)
        if step.record is None:
            step.record = AttemptRecord(
                id=context.compute_attempt_id(),
                status="running",
                round=context.state.round,
                item=step.item,
                tree=context.tree.id,
            )
        try:
            outcome = await _run_attempt(context)
        except SealrunError as error:
            outcome = Outcome(failure=error.failure)
        if context.node.baseline and outcome.failure:
            last_record = get_record(context)
            spawned = last_record.cached or last_record.confined is not None
            outcome.failure = classify_baseline_failure(outcome.failure, spawned=spawned)
        record = update_record(
            context, status="failed" if outcome.failure else "completed", failure=outcome.failure
        )
        await context.run.request_budget(BudgetRequest(settle=(UsageCharge.from_record(record),)))
        context.run.add_attempt_record(context.name, record)
        step.record = None
        if not outcome.failure or not _schedule_retry(context, outcome.failure):
            return outcome
        step.tries, step.lane, step.interruptions = step.tries + 1, 0, 0


async def _run_attempt(context: NodeContext) -> Outcome:
    step, lanes = context.step, _get_lanes(context)
    while True:
        if step.wait and (failure := get_wait_failure(await wait_for_outcome(context))):
            return Outcome(failure=failure)
        # A baseline takes no slot: under `parallel: 1` it would delay the writer until it ends.
        async with contextlib.nullcontext() if context.node.baseline else context.run.slots:
            lane = _select_enabled_lane(context, lanes) if lanes else None
            call_outcome = await _execute_call(context, lane)
        if outcome := _apply_call_outcome(context, lane, call_outcome):
            return outcome


def _apply_call_outcome(context: NodeContext, lane: Lane | None, call_outcome: CallOutcome) -> Outcome | None:
    """Record `call_outcome`. Return the attempt's outcome, or None if another call follows."""
    executor, step = context.run.executor, context.step
    if not isinstance(call_outcome, Aborted | Lost):
        step.lost_ticket = None
    match call_outcome:
        case Finished(report):
            record_call(context, lane, report)
            if not _fall_back(context, lane, report.call):
                return Outcome(result=report.result, failure=report.call.failure, tree=report.tree)
        case Stopped(report) if executor.is_cancelled:
            record_call(context, lane, report)
            raise asyncio.CancelledError
        case Stopped(report):
            _handle_interruption(context, lane, report.call)
        case Paused(wait_request, decision):
            update_record(context, status="waiting", decision=decision)
            open_wait(context, wait_request)
        case Aborted(failure):
            return Outcome(failure=failure)
        case Lost() if executor.settings.alone:  # The worker's QueuedMarker shows whether the call started.
            step.lost_ticket = _build_delivery_id(context)
        case Lost():
            _handle_interruption(context, lane, CallResult())
        case NotStarted():
            pass
    return None


def _fall_back(context: NodeContext, lane: Lane | None, call: CallResult) -> bool:
    """Disable `lane` if the failure of `call` triggers a fallback. Return whether another lane remains."""
    if not (lane and triggers_fallback(call.failure)):
        return False
    identity = get_lane_identity(context, lane)
    disable_lane(context.run.state.retirements, identity, call, workflow.now())
    mark_unavailable(context, call.requested or identity)
    context.step.lane += 1
    return context.step.lane < len(_get_lanes(context))


def _select_enabled_lane(context: NodeContext, lanes: tuple[Lane, ...]) -> Lane:
    """Return the first enabled lane from `step.lane` on. Raise the last one's failure if all are disabled."""
    while True:
        lane = lanes[context.step.lane]
        identity = get_lane_identity(context, lane)
        disabled_lane = find_disabled_lane(context.run.state.retirements, identity, workflow.now())
        # Resolve a lost delivery on its own lane first.
        if disabled_lane is None or context.step.lost_ticket:
            return lane
        mark_unavailable(context, identity)
        context.step.lane += 1
        if context.step.lane == len(lanes):
            raise SealrunError(disabled_lane.failure.code, disabled_lane.failure.message)


async def _execute_call(context: NodeContext, lane: Lane | None) -> CallOutcome:
    run, node, record = context.run, context.node, get_record(context)
    timeout = node.timeout - record.seconds
    if timeout <= 0:
        raise SealrunError(
            "TIMEOUT", f"the first lane used all {node.timeout:g} s; none is left to fall back"
        )
    remaining_seconds = await _reserve_budget(context)
    is_limited_by_budget = remaining_seconds is not None and remaining_seconds - record.seconds < timeout
    if is_limited_by_budget:
        assert remaining_seconds is not None
        timeout = max(remaining_seconds - record.seconds, 0.001)

    plan = run.state.plan
    options = resolve_sandbox_options(plan, node)
    scope, encoded_scope = await context.build_encoded_scope()
    context.step.tickets += 1
    is_send_back_target = context.state.feedback == context.name
    request = AttemptRequest(
        place=context.build_location(record.id),
        spec=context.node,
        scope=scope,
        tree=context.tree,
        lane=lane,
        is_fallback=context.step.lane > 0,
        timeout=timeout,
        light=context.can_evaluate_inline(encoded_scope),
        append_feedback=is_send_back_target and not context.planned_node.prompt_has_feedback,
        rerun=context.step.interruptions > 0,
        ticket=_build_delivery_id(context) if run.executor.settings.alone else None,
        lost_ticket=context.step.lost_ticket,
        setup=plan.setup,
        **options._asdict(),
        cacheable=node.baseline and not context.planned_node.blocking,
        environment=run.state.environment,
        earlier_log=record.log,
    )
    update_record(context, status="running", started=record.started or workflow.now())
    summary = context.label + (f": {lane.engine}"[:100] if lane else "")
    size_bytes = context.planned_node.size + len(encoded_scope)
    route = _select_route(context, lane, options)
    outcome = await run.executor.execute_attempt(request, summary, route, size_bytes)
    if is_limited_by_budget and isinstance(outcome, Finished):
        return Finished(_report_timeout_as_budget_failure(outcome.report))
    return outcome


def _report_timeout_as_budget_failure(report: CallReport) -> CallReport:
    if not report.call.failure or report.call.failure.code != "TIMEOUT":
        return report
    failure = Failure(code="BUDGET", message="the budget's time ran out during this attempt")
    return report.model_copy(update={"call": report.call.model_copy(update={"failure": failure})})


async def _reserve_budget(context: NodeContext) -> float | None:
    node, state = context.node, context.run.state
    if state.bank is None:
        return None
    tokens = len(node.agent.lanes) * (node.allowance.tokens if node.allowance else 0) if node.agent else None
    reservation = Reservation(
        attempt=get_record(context).id, run=context.run.id, limits=state.limits, tokens=tokens
    )
    budget_response = await context.run.request_budget(BudgetRequest(reserve=reservation))
    if budget_response.failure:
        raise SealrunError(budget_response.failure.code, budget_response.failure.message)
    return budget_response.seconds_left


def _select_route(context: NodeContext, lane: Lane | None, options: SandboxOptions) -> QueueRoute:
    if context.node.call:
        queue = get_function_queue(context.node.call)
        return QueueRoute(queue, f"the function {context.node.call}", context.set_status_message)
    if options.share or options.readable or (lane and lane.executable):
        return context.build_workspace_route()  # These options name paths on the workspace's host.
    if lane is None:
        return QueueRoute(COMMAND_QUEUE, "slots for commands", context.set_status_message)
    has_fallback = context.step.lane + 1 < len(_get_lanes(context))
    timeout_seconds = ENGINE_WORKER_TIMEOUT_SECONDS if has_fallback else None
    queue = get_engine_queue(lane.engine)
    return QueueRoute(queue, f"the engine {lane.engine}", context.set_status_message, timeout_seconds)


def _handle_interruption(context: NodeContext, lane: Lane | None, call: CallResult) -> None:
    step, record = context.step, get_record(context)
    step.interruptions += 1
    failure = Failure(code="INTERRUPTED", message="its worker stopped before it reported")
    if lane:
        requested = get_lane_identity(context, lane)
        add_call(context, CallRecord(requested=requested, usage=call.usage, failure=failure))
    if context.node.retry_safe and step.interruptions <= MAX_AUTOMATIC_RERUNS:
        return
    # The run can continue without the result of a non-blocking baseline.
    if context.node.baseline and not context.planned_node.blocking:
        raise SealrunError(failure.code, failure.message)
    update_record(context, status="waiting")
    message = f"Attempt {record.id} of {context.label} was interrupted: {failure.message}."
    digest = digest_json(["interrupted", record.id, step.interruptions])
    open_wait(context, WaitRequest(kind="interrupted", digest=digest, message=message))


def _schedule_retry(context: NodeContext, failure: Failure) -> bool:
    """Set `step.wake_at` for a retry after a backoff or a quota reset. Return False if there is no retry."""
    step, retry, now = context.step, context.node.retry, workflow.now()
    if failure.code in ("RATE_LIMIT", "TRANSIENT") and retry and step.retries < retry.max:
        step.wake_at = now + timedelta(seconds=min(retry.backoff * 2**step.retries, MAX_BACKOFF_SECONDS))
        step.retries += 1
        context.set_status_message(
            f"{failure.code}: retry {step.retries} of {retry.max} at {_format_time(step.wake_at)}"
        )
        return True
    reset_time = _find_earliest_quota_reset(context) if triggers_fallback(failure) else None
    if reset_time is None or step.quota_sleeps >= MAX_QUOTA_SLEEPS:
        return False
    step.quota_seconds += (reset_time - now).total_seconds()
    if step.quota_seconds > context.run.state.plan.quota_wait:
        return False
    step.quota_sleeps += 1
    step.wake_at = reset_time
    context.set_status_message(f"out of quota: sleeping until {_format_time(reset_time)}")
    return True


def _find_earliest_quota_reset(context: NodeContext) -> datetime | None:
    disabled_lanes, now = context.run.state.retirements, workflow.now()
    identities = [get_lane_identity(context, lane) for lane in _get_lanes(context)]
    entries = [find_disabled_lane(disabled_lanes, identity, now) for identity in identities]
    return min((entry.until for entry in entries if entry and entry.until), default=None)


def _build_delivery_id(context: NodeContext) -> str:
    return f"{workflow.info().run_id} {get_record(context).id} {context.step.tickets}"


def _format_time(timestamp: datetime) -> str:
    return f"{timestamp:%Y-%m-%d %H:%M:%S %Z}"


def _get_lanes(context: NodeContext) -> tuple[Lane, ...]:
    return context.node.agent.lanes if context.node.agent else ()
