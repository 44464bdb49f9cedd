"""Waits for human decisions: opening, expiry, and the recording of each decision."""

import contextlib
from datetime import timedelta
from itertools import islice
from typing import Any, Literal

from temporalio import workflow
from temporalio.exceptions import FailureError

from sealrun.contracts.approval import Decision, RecordedDecision
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Rejected
from sealrun.contracts.run.activity_messages import NotificationEvent, VerifyRequest, WaitRequest
from sealrun.contracts.run.activity_types import VERIFY_DECISION
from sealrun.contracts.run.decisions import (
    check_duplicate_approval,
    find_rejection_reason,
    find_waiting_child,
)
from sealrun.contracts.run.state import PendingRequest, Wait
from sealrun.workflows.run_context import NodeContext, RunContext

MAX_RETAINED_ENTRIES = 100


def open_wait(
    context: NodeContext,
    wait_request: WaitRequest,
    *,
    expiry_seconds: float | None = None,
    quorum: int = 1,
    approver_keys: dict[str, str] | None = None,
) -> None:
    run, now, send_back = context.run, workflow.now(), context.node.send_back
    has_remaining_rounds = bool(send_back and context.state.sent_back < send_back.max)
    request = PendingRequest(
        run=run.id,
        node=context.name,
        since=now,
        expires=now + timedelta(seconds=expiry_seconds) if expiry_seconds else None,
        sends_back=wait_request.kind in ("approval", "question") and has_remaining_rounds,
        quorum=quorum,
        approvers=tuple(approver_keys or ()),
        **dict(wait_request),
    )
    wait = run.state.waits[wait_request.digest] = Wait(request=request, keys=approver_keys or {})
    context.step.wait = wait_request.digest
    if context.name in run.frozen_nodes:
        resolve_wait(run, wait, "withdrawn")
        return
    run.pending_notifications.append(
        NotificationEvent(
            id=wait_request.digest,
            event="waiting",
            run=run.id,
            name=run.state.plan.name,
            node=context.name,
            kind=wait_request.kind,
            digest=wait_request.digest,
        )
    )
    _mark_wait_changed(run, wait)


async def wait_for_outcome(context: NodeContext) -> Wait:
    """Block until the step's wait is resolved or expires. Remove it from the state and return it."""
    assert context.step.wait
    wait = context.run.state.waits[context.step.wait]
    expires = wait.request.expires
    remaining = expires - workflow.now() if expires else None
    if not wait.outcome and (remaining is None or remaining > timedelta()):
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(wait.outcome), timeout=remaining, timeout_summary="expiry"
            )
    if not wait.outcome:
        resolve_wait(context.run, wait, "expired")
    del context.run.state.waits[context.step.wait]
    context.step.wait = None
    if wait.outcome == "approve":
        context.step.accepted.append(wait.request.digest)
    return wait


def resolve_wait(
    run: RunContext, wait: Wait, outcome: Literal["approve", "deny", "expired", "withdrawn"]
) -> None:
    wait.outcome = outcome
    decided = run.state.decided
    decided[wait.request.digest] = {"approve": "approved", "deny": "denied"}.get(outcome, outcome)
    for digest in list(islice(decided, max(0, len(decided) - MAX_RETAINED_ENTRIES))):
        del decided[digest]
    _mark_wait_changed(run, wait)


async def record_decision(
    run: RunContext, decision: Decision, route: Literal["signal", "update"]
) -> str | None:
    """Record `decision`, or forward it to the waiting child. Return the reason if it is rejected."""
    if reason := find_rejection_reason(run.state, decision, workflow.now()):
        return reason
    if child := find_waiting_child(run.state, decision.digest):
        try:
            await workflow.get_external_workflow_handle(child).signal("decide", decision)
        except FailureError:
            return f"the run {child} has ended"
        return None

    wait, signer = run.state.waits[decision.digest], None
    is_answer = wait.request.kind == "question" and decision.decision == "approve"
    if wait.keys or is_answer:
        verify_request = VerifyRequest(
            decision=decision, keys=wait.keys, answer_schema=wait.request.request if is_answer else None
        )
        try:
            verification = await run.executor.execute_idempotent(
                VERIFY_DECISION, verify_request, summary="verify", throttled=False
            )
        except SealrunError as error:
            return error.message
        signer = verification.signer
        # Another decision may have been recorded during the verification.
        reason = find_rejection_reason(run.state, decision, workflow.now())
        if reason := reason or check_duplicate_approval(wait, decision, signer):
            return reason

    wait.decisions.append(RecordedDecision(**dict(decision), route=route, at=workflow.now(), signer=signer))
    if decision.decision == "deny" or len(wait.decisions) >= wait.request.quorum:
        resolve_wait(run, wait, decision.decision)
    else:
        approved_by = (*wait.request.approved_by, signer or decision.actor)
        wait.request = wait.request.model_copy(update={"approved_by": approved_by})
        _mark_wait_changed(run, wait)
    return None


def record_rejection(rejected: list[Rejected], reason: str, payload: Any = None) -> None:
    fields = payload if isinstance(payload, dict) else {}
    digest, actor = _sanitize_field(fields.get("digest")), _sanitize_field(fields.get("actor"))
    reason = _sanitize_field(reason) or ""
    rejected.append(Rejected(reason=reason, digest=digest, actor=actor, at=workflow.now()))
    del rejected[:-MAX_RETAINED_ENTRIES]


def _sanitize_field(value: Any) -> str | None:
    """Return `value` truncated and without lone surrogates, or None if it is not a string."""
    return value[:300].encode(errors="replace").decode() if isinstance(value, str) else None


def _mark_wait_changed(run: RunContext, wait: Wait) -> None:
    run.waits_changed = True
    run.mark_node_changed(wait.request.node)
