"""The `apply` activity: authorizes an approved change on this worker, and writes it."""

from sealrun.activities.base import Activities, define_activity
from sealrun.activities.policy import evaluate_policy
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.apply.executor import apply_change
from sealrun.adapters.apply.signatures import find_signer
from sealrun.adapters.apply.subjects import load_subject
from sealrun.adapters.environments import resolve_environment
from sealrun.adapters.threads import run_in_thread
from sealrun.contracts.approval import ApplyResult, Subject
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.policy import Action
from sealrun.contracts.report import Written
from sealrun.contracts.run.activity_messages import ApplyRequest, ApplyResponse, NodeLocation, WaitRequest
from sealrun.contracts.run.activity_types import APPLY_CHANGE


class ApplyActivities(Activities):
    @define_activity(APPLY_CHANGE)
    async def apply_approved_change(self, request: ApplyRequest) -> ApplyResponse:
        worker_context = self.worker_context
        subject = await run_in_thread(lambda: _load_authorized_subject(worker_context, request))
        action = Action(
            **request.place.model_dump(exclude={"accepted"}),
            kind="apply",
            paths=tuple(change.path for change in subject.files),
            branch=subject.destination.branch if subject.destination else None,
            decisions=request.decisions,
        )
        _, blocker = await evaluate_policy(worker_context, action, request.place.accepted)
        if isinstance(blocker, Failure):
            return ApplyResponse(failure=blocker)
        if blocker:
            return ApplyResponse(pause=blocker)

        def write_change() -> ApplyResponse:
            applied = apply_change(
                worker_context.store,
                worker_context.state_directory,
                request.digest,
                request.decisions,
                action_id=request.place.id,
                accepted_mismatches=request.place.accepted,
                environment=resolve_environment(worker_context.state_directory, request.environment),
            )
            return _build_response(worker_context, request.digest, applied)

        # Once the write has started, the run must receive its result, even after a cancel.
        return await run_in_thread(write_change, suppress_cancel=True)


def _load_authorized_subject(worker_context: WorkerContext, request: ApplyRequest) -> Subject:
    subject = load_subject(worker_context.store, request.digest)
    if not _matches_location(worker_context, subject, request.place):
        raise SealrunError("DENIED", "the approval belongs to another run or workspace")
    required_approvers = worker_context.config.read().approvers
    if required_approvers and not any(
        decision.decision == "approve" and find_signer(decision, required_approvers)
        for decision in request.decisions
    ):
        names = ", ".join(required_approvers)
        raise SealrunError("DENIED", f"this workspace accepts only changes signed by one of: {names}")
    return subject


def _matches_location(worker_context: WorkerContext, subject: Subject, location: NodeLocation) -> bool:
    if subject.run != location.run:
        return False
    return subject.workspace == str(worker_context.resolve_workspace(location.workspace))


def _build_response(worker_context: WorkerContext, digest: str, applied: ApplyResult) -> ApplyResponse:
    offload, wait_request = worker_context.store.offload, None
    targets = offload([target.model_dump() for target in applied.targets])
    if mismatch := applied.mismatch:
        files = offload([change.model_dump() for change in mismatch.files])
        wait_request = WaitRequest(
            kind="mismatch", digest=mismatch.digest, message=mismatch.message, files=files
        )
    written = Written(digest=digest, backup=applied.backup, branch=applied.branch, commit=applied.commit)
    return ApplyResponse(targets=targets, written=written, failure=applied.failure, pause=wait_request)
