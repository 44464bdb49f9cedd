"""Check that recorded decisions approve a digest. The result is recomputed on each use, never cached."""

from collections.abc import Sequence

from sealrun.adapters.apply.signatures import find_signer
from sealrun.contracts.approval import RecordedDecision, Subject
from sealrun.contracts.failures import SealrunError


def require_approval(subject: Subject, digest: str, decisions: Sequence[RecordedDecision]) -> None:
    """The approval check: verify that a change is approved, before any file or branch is written.

    Raise DENIED if a decision denies `digest`, or if neither a rule nor a quorum of approvers approves it.
    Ignore a decision with an invalid required signature, or for another digest, such as a mismatch's.
    """
    approver_names: set[str] = set()
    is_approved_by_rule = False
    for decision in decisions:
        if decision.digest != digest:
            continue
        decider = identify_decider(subject, decision)
        if decider is None:
            continue
        if decision.decision == "deny":
            raise SealrunError("DENIED", f"{digest} was denied")
        if decision.route == "rule":
            is_approved_by_rule = True
        else:
            approver_names.add(decider)
    required_count = max(subject.quorum, 1)
    if not is_approved_by_rule and len(approver_names) < required_count:
        kind = "signed approvals" if subject.approvers else "approvals"
        raise SealrunError(
            "DENIED", f"{digest} has {len(approver_names)} of {required_count} required {kind}"
        )


def identify_decider(subject: Subject, decision: RecordedDecision) -> str | None:
    """Return who decided, or None if a required signature is invalid. `decision.signer` is not trusted."""
    if subject.approvers and not (subject.rule and decision.route == "rule"):
        return find_signer(decision, subject.approvers)
    return decision.actor or ""
