"""Updates to the record of the attempt in progress."""

from typing import Any

from sealrun.contracts.attempt import AttemptRecord, CallRecord, Identity, Lane
from sealrun.contracts.report import Totals
from sealrun.contracts.run.activity_messages import CallReport
from sealrun.contracts.run.fallback import get_lane_key
from sealrun.workflows.run_context import NodeContext


def record_call(context: NodeContext, lane: Lane | None, report: CallReport) -> None:
    call, record = report.call, get_record(context)
    if lane:
        requested = call.requested or get_lane_identity(context, lane)
        call_record = CallRecord(
            requested=requested,
            effective=call.effective,
            usage=call.usage,
            failure=call.failure,
            spawned=call.spawned,
        )
        add_call(context, call_record)
        if context.step.lane == 0:
            update_record(context, requested=requested)
    update_record(
        context,
        decision=report.decision,
        result=report.result,
        parts=report.parts,
        changed=report.changed,
        log=report.log or record.log,
        usage=call.usage,
        effective=call.effective,
        transport_failure=call.transport_failure,
        confined=call.confined if call.spawned else record.confined,
        seconds=record.seconds + call.seconds,
        command=report.command,
        sandbox=report.sandbox or record.sandbox,
        denied_access=report.denied_access,
        ignored_new_files=report.ignored_new_files,
        unshared_paths=report.unshared_paths,
        dropped_files=report.dropped_files,
        cached=call.cached,
    )


def add_call(context: NodeContext, call: CallRecord) -> None:
    record = get_record(context)
    update_record(context, calls=(*record.calls, call), requested=record.requested or call.requested)
    if call.spawned:
        context.run.state.usage += Totals.from_usage(call.usage)


def mark_unavailable(context: NodeContext, identity: Identity) -> None:
    record = get_record(context)
    update_record(
        context, unavailable=(*record.unavailable, identity), requested=record.requested or identity
    )


def get_lane_identity(context: NodeContext, lane: Lane) -> Identity:
    identity = context.run.state.identities[get_lane_key(lane)]
    return identity.model_copy(update={"capabilities": context.node.tools})


def get_record(context: NodeContext) -> AttemptRecord:
    assert context.step.record
    return context.step.record


def update_record(context: NodeContext, **fields: Any) -> AttemptRecord:
    context.step.record = get_record(context).model_copy(update=fields)
    return context.step.record
