"""Rules for decisions: whether one is valid for a wait, and the failure that a resolved wait causes."""

from datetime import datetime

from sealrun.contracts.approval import Decision
from sealrun.contracts.failures import Code, Failure
from sealrun.contracts.run.state import PendingRequest, RunState, Wait


def list_open_requests(state: RunState) -> list[PendingRequest]:
    """Return the unresolved requests of this run, followed by those of its children."""
    local_requests = [wait.request for wait in state.waits.values() if not wait.outcome]
    return local_requests + [request for child in state.children.values() for request in child.waiting]


def find_rejection_reason(state: RunState, decision: Decision, now: datetime) -> str | None:
    """Return why `decision` is invalid, or None. The `verify` activity checks signatures and answers."""
    wait = state.waits.get(decision.digest)
    if wait is None or wait.outcome:
        if find_waiting_child(state, decision.digest):
            return None
        if outcome := state.decided.get(decision.digest):
            return f"that request is already {outcome}"
        return "nothing waits for that digest"
    request = wait.request
    if request.expires and now >= request.expires:
        return "that request is already expired"
    if decision.answer is not None and request.kind != "question":
        return "only a question takes an answer"
    if wait.keys:
        return None if decision.signature else "only a signed decision counts here; use --sign KEY"
    if decision.decision == "approve" and request.quorum > 1 and not (decision.actor or "").strip():
        return "a quorum counts distinct approvers, so the decision needs an actor"
    return check_duplicate_approval(wait, decision, decision.actor)


def check_duplicate_approval(wait: Wait, decision: Decision, approver: str | None) -> str | None:
    if decision.decision == "approve" and approver in wait.request.approved_by:
        return f"{approver} has already approved this"
    return None


def find_waiting_child(state: RunState, digest: str) -> str | None:
    if digest in state.waits:
        return None
    return next((request.run for request in list_open_requests(state) if request.digest == digest), None)


def get_wait_failure(wait: Wait) -> Failure | None:
    match wait.outcome:
        case "approve":
            return None
        case "withdrawn":
            return Failure(code="CANCELLED", message="withdrawn, because the work was sent back")
        case "expired":
            return Failure(code="DENIED", message="nobody decided before the request expired")
    denial = wait.decisions[-1]
    actor, note = denial.decider, denial.note
    message = "denied" + (f" by {actor}" if actor else "") + (f": {note[:500]}" if note else "")
    if wait.request.kind in ("interrupted", "mismatch"):
        code: Code = "INTERRUPTED" if wait.request.kind == "interrupted" else "STALE"
        return Failure(code=code, message=f"{wait.request.message} Going on was {message}")
    return Failure(code="DENIED", message=message)
