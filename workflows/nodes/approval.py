"""The `approve`, `ask` and `apply` nodes."""

from collections.abc import Iterator
from typing import Any

from temporalio import workflow

from sealrun.contracts.approval import RecordedDecision
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.topology import find_reachable
from sealrun.contracts.report import Approval
from sealrun.contracts.run.activity_messages import (
    ApplyRequest,
    ProposeRequest,
    ProposeResponse,
    WaitRequest,
)
from sealrun.contracts.run.activity_types import APPLY_CHANGE, PROPOSE_CHANGE
from sealrun.contracts.run.decisions import get_wait_failure
from sealrun.contracts.run.state import EvidenceSource, Outcome
from sealrun.contracts.values import MAX_PAYLOAD_BYTES, InlineOrReference
from sealrun.workflows.baselines import describe_baseline
from sealrun.workflows.run_context import NODES_PER_STEP, NodeContext, RunContext
from sealrun.workflows.waits import open_wait, wait_for_outcome


async def run_approve_node(context: NodeContext) -> Outcome:
    options = context.node.approve
    assert options
    if not context.step.wait:
        proposal = await _propose_change(context)
        context.state.approval = Approval(digest=proposal.digest)
        if proposal.automatic:
            rule_decision = RecordedDecision(
                digest=proposal.digest, decision="approve", note=options.when, route="rule", at=workflow.now()
            )
            return Outcome(result=await _store_decisions(context, [rule_decision]))
        message = proposal.question or "Approve this change?"
        wait_request = WaitRequest(
            kind="approval", digest=proposal.digest, message=message, files=proposal.files
        )
        open_wait(
            context,
            wait_request,
            expiry_seconds=options.expires,
            quorum=options.quorum,
            approver_keys=options.approvers,
        )
    wait = await wait_for_outcome(context)
    result = await _store_decisions(context, wait.decisions)
    is_decided = wait.outcome in ("approve", "deny")
    return Outcome(
        result=result if is_decided else None,
        failure=get_wait_failure(wait),
        denied_with_note=wait.denied_with_note,
    )


async def run_ask_node(context: NodeContext) -> Outcome:
    options = context.node.ask
    assert options
    if not context.step.wait:
        question = await context.evaluate_or_raise("ask")
        schema = context.node.result_schema or {"type": "string"}
        digest = digest_json(["question", context.compute_attempt_id(), question, schema])
        wait_request = WaitRequest(kind="question", digest=digest, message=question, request=schema)
        open_wait(context, wait_request, expiry_seconds=options.expires)
    wait = await wait_for_outcome(context)
    if failure := get_wait_failure(wait):
        denial = await _build_decision_result(context, wait.decisions)
        return Outcome(result=denial, failure=failure, denied_with_note=wait.denied_with_note)
    result = await context.run.offload_value(wait.decisions[-1].answer, is_literal=True)
    if context.node.require is None:
        return Outcome(result=result)
    return Outcome(result=result, failure=(await context.evaluate_expression("require", result)).failure)


async def run_apply_node(context: NodeContext) -> Outcome:
    assert context.planned_node.approval
    approve_node = context.run.state.nodes[context.planned_node.approval]
    if approve_node.status != "completed" or not approve_node.approval:
        raise SealrunError("DENIED", f"'{context.planned_node.approval}' did not approve the change")
    if approve_node.trees[0].id != context.tree.id:
        raise SealrunError(
            "STALE", f"the files here are not those that '{context.planned_node.approval}' approved"
        )
    while True:
        if context.step.wait and (failure := get_wait_failure(await wait_for_outcome(context))):
            return Outcome(result=context.state.result, failure=failure)
        approval = approve_node.approval
        request = ApplyRequest(
            place=context.build_location(context.compute_attempt_id()),
            digest=approval.digest,
            decisions=approval.decisions,
            environment=context.run.state.environment,
        )
        apply_result = await context.run.executor.execute_idempotent(
            APPLY_CHANGE,
            request,
            summary=f"{context.label}: apply",
            route=context.build_workspace_route(),
        )
        context.state.written, context.state.result = apply_result.written, apply_result.targets
        if apply_result.pause:
            open_wait(context, apply_result.pause)
            continue
        tree = None
        if not apply_result.failure and apply_result.written and not apply_result.written.branch:
            tree = context.tree.model_copy(update={"written": context.tree.change})
        return Outcome(result=apply_result.targets, failure=apply_result.failure, tree=tree)


async def _propose_change(context: NodeContext) -> ProposeResponse:
    state, planned_node = context.run.state, context.planned_node
    if planned_node.apply and context.tree.snapshot != state.snapshot.snapshot:
        raise SealrunError(
            "CONFLICT", "the change that was picked conflicts with today's files: start a new run"
        )
    scope, _ = await context.build_encoded_scope()
    ancestors = sorted(
        find_reachable(context.run.needs, planned_node.needs), key=context.run.node_indexes.__getitem__
    )
    context.run.executor.add_steps(len(ancestors) // NODES_PER_STEP)
    request = ProposeRequest(
        place=context.build_location(context.compute_attempt_id()),
        execution=workflow.info().first_execution_run_id,
        round=context.state.round,
        plan=state.plan.digest,
        spec=planned_node.definition,
        apply_spec=state.plan.nodes[planned_node.apply].definition if planned_node.apply else None,
        scope=scope,
        tree=context.tree,
        sources=state.plan.sources,
        proof=(*state.inherited_baselines, *_iter_evidence_sources(context.run, ancestors)),
        # A parent lists the waits of all its children, so each must be small.
        files_limit=1024 if workflow.info().parent else context.run.inline_limit,
    )
    return await context.run.executor.execute_idempotent(
        PROPOSE_CHANGE,
        request,
        summary=f"{context.label}: propose",
        route=context.build_workspace_route(),
        size_bytes=MAX_PAYLOAD_BYTES,
    )


def _iter_evidence_sources(run: RunContext, names: list[str]) -> Iterator[EvidenceSource]:
    for name in names:
        node = run.state.plan.nodes[name]
        if node.is_baseline:
            yield describe_baseline(run, name)
        elif node.kind in ("agent", "run", "call"):
            yield EvidenceSource(
                node=name,
                kind=node.kind,
                command=node.command,
                access=None if node.kind == "call" else node.access,
                attempts=run.state.nodes[name].attempts,
            )


async def _store_decisions(context: NodeContext, decisions: list[RecordedDecision]) -> InlineOrReference:
    assert context.state.approval
    context.state.approval = Approval(digest=context.state.approval.digest, decisions=tuple(decisions))
    return await _build_decision_result(context, decisions)


async def _build_decision_result(context: NodeContext, decisions: list[RecordedDecision]) -> Any:
    if not decisions:
        return None
    return await context.run.offload_value(decisions[-1].model_dump(mode="json"), is_literal=True)
