"""Approval activities: build the subject of an approval, and verify a decision's signature and answer."""

from collections.abc import Iterator
from typing import Any

from sealrun.activities.base import Activities, define_activity
from sealrun.activities.values import resolve_template_context, validate_question
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.apply.executor import check_destination
from sealrun.adapters.apply.signatures import find_signer
from sealrun.adapters.apply.subjects import save_subject
from sealrun.adapters.stores.base import Store
from sealrun.adapters.threads import run_in_thread
from sealrun.contracts.approval import Destination, Evidence, Subject
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Node, join_command
from sealrun.contracts.results import check_schema
from sealrun.contracts.run.activity_messages import (
    ProposeRequest,
    ProposeResponse,
    VerifyRequest,
    VerifyResponse,
)
from sealrun.contracts.run.activity_types import PROPOSE_CHANGE, VERIFY_DECISION
from sealrun.contracts.run.state import EvidenceSource
from sealrun.contracts.templates.renderer import evaluate_expression, render_text
from sealrun.contracts.values import is_reference


class ApprovalActivities(Activities):
    @define_activity(PROPOSE_CHANGE)
    async def propose_change(self, request: ProposeRequest) -> ProposeResponse:
        return await run_in_thread(lambda: _propose_change(self.worker_context, request))

    @define_activity(VERIFY_DECISION)
    async def verify_decision(self, request: VerifyRequest) -> VerifyResponse:
        return await run_in_thread(lambda: _verify_decision(request))


def _propose_change(worker_context: WorkerContext, request: ProposeRequest) -> ProposeResponse:
    store, trees, options = worker_context.store, worker_context.trees, request.spec.approve
    assert options
    context = resolve_template_context(worker_context, request.scope)
    subject = Subject(
        run=request.place.run,
        execution=request.execution,
        node=request.place.node,
        round=request.round,
        plan=request.plan,
        workspace=request.place.workspace,
        question=validate_question(render_text(options.question, context)) if options.question else None,
        tree=request.tree,
        files=tuple(trees.list_pending_changes(request.tree)),
        source_globs=request.sources,
        sources=tuple(trees.list_source_files(request.tree, request.sources)) if request.sources else (),
        proof=tuple(evidence for source in request.proof for evidence in _load_evidence(store, source)),
        destination=_render_destination(request.apply_spec, context) if request.apply_spec else None,
        quorum=options.quorum,
        rule=options.when,
        approvers=options.approvers,
    )
    check_destination(store, subject)
    return ProposeResponse(
        digest=save_subject(store, subject),
        files=store.offload([change.model_dump() for change in subject.files], request.files_limit),
        question=subject.question,
        automatic=options.when is not None and bool(evaluate_expression(options.when, context)),
    )


def _load_evidence(store: Store, source: EvidenceSource) -> Iterator[Evidence]:
    for stored_record in source.attempts:
        record = store.get_json(stored_record["$ref"]) if is_reference(stored_record) else stored_record
        yield Evidence(
            node=source.node,
            kind=source.kind,
            command=join_command(source.command),
            access=source.access,
            baseline_run=source.baseline_run,
            record=AttemptRecord.model_validate(record),
        )


def _verify_decision(request: VerifyRequest) -> VerifyResponse:
    signer = find_signer(request.decision, request.keys) if request.keys else None
    if request.keys and signer is None:
        raise SealrunError(
            "BAD_INPUT", "the signature is not from a listed approver, or not for this decision"
        )
    if request.answer_schema is not None:
        try:
            check_schema(request.decision.answer, request.answer_schema)
        except SealrunError as error:
            if request.decision.answer is None:
                message = "this question needs an answer; use `sealrun answer`"
            else:
                message = f"the answer is invalid: {error.message}"
            raise SealrunError("BAD_INPUT", message) from None
    return VerifyResponse(signer=signer)


def _render_destination(apply_node: Node, context: dict[str, Any]) -> Destination:
    options = apply_node.apply
    assert options
    branch = render_text(options.branch, context) if options.branch else None
    if branch == "":
        raise SealrunError("BAD_INPUT", "the branch name is empty")
    message = render_text(options.message, context) if options.message else None
    return Destination(branch=branch, message=message, include_uncommitted=options.include_uncommitted)
