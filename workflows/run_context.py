"""RunContext and NodeContext: the state of a run or a node, and the operations that all node kinds share."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import to_json
from temporalio import workflow

from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.budget import BudgetRequest, BudgetResponse
from sealrun.contracts.change import Tree
from sealrun.contracts.digests import digest_json, encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Node
from sealrun.contracts.planner.plan import PlannedNode, TemplateDependencies
from sealrun.contracts.planner.topology import Edges, map_needs
from sealrun.contracts.run.activity_messages import (
    EvaluateRequest,
    EvaluateResponse,
    EvaluationKind,
    NodeLocation,
    NotificationEvent,
    OffloadRequest,
    RoutedBudgetRequest,
    TemplateScope,
)
from sealrun.contracts.run.activity_types import (
    ARCHIVE_RECORDS,
    EVALUATE_EXPRESSION,
    MERGE_TREES,
    OFFLOAD_VALUE,
    REQUEST_BUDGET,
)
from sealrun.contracts.run.evaluation import build_template_context, evaluate_node_key
from sealrun.contracts.run.state import NodeState, RunState, Step
from sealrun.contracts.values import MAX_INLINE_BYTES, InlineOrReference, fits_inline, is_reference
from sealrun.workflows.activity_executor import ActivityExecutor, QueueRoute, SlotSemaphore

MAX_INLINE_SCOPE_BYTES, BYTES_PER_STEP = 32 * 1024, 1024
# Step costs of listing nodes and of copying bytes, for `ActivityExecutor.yield_if_needed`.
NODES_PER_STEP, COPIED_BYTES_PER_STEP = 50, 64 * 1024
# Once results total INLINE_BUDGET_BYTES, the reduced inline limit bounds the state for continue-as-new.
INLINE_BUDGET_BYTES, REDUCED_INLINE_LIMIT_BYTES = 4 * 2**20, 256
MIN_RECORDS_TO_ARCHIVE, MAX_INLINE_RECORDS = 200, 5_000
MAX_ATTEMPTS = 100_000
# The server allows at most 2,000 pending cancel requests.
MAX_CONCURRENT_CHILD_CANCELS = 100


class RunContext:
    def __init__(self, state: RunState, executor: ActivityExecutor) -> None:
        self.id = workflow.info().workflow_id
        self.state = state
        self.executor = executor
        self.slots = SlotSemaphore(state.plan.parallel)
        self.child_cancel_slots = asyncio.Semaphore(MAX_CONCURRENT_CHILD_CANCELS)
        self.tasks: dict[asyncio.Task[None], None] = {}
        self.task_error: BaseException | None = None
        self.pending_notifications: list[NotificationEvent] = []
        self.waits_changed = False
        self.displayed_version = -1
        self.child_status_events: dict[str, asyncio.Event] = {}
        """By child run id: an event that is set at the child's next status update."""
        self.frozen_nodes: dict[str, None] = {}
        """The nodes that a pending send-back will run again."""
        executor.idle_rollover_event_count += 2 * len(state.nodes)

    @cached_property
    def needs(self) -> Edges:
        return map_needs(self.state.plan)

    @cached_property
    def node_indexes(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.state.plan.nodes)}

    @cached_property
    def baseline_nodes(self) -> list[str]:
        return [name for name, node in self.state.plan.nodes.items() if node.is_baseline]

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self.tasks[task] = None
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        del self.tasks[task]
        if not task.cancelled():
            self.task_error = self.task_error or task.exception()

    def mark_node_changed(self, name: str) -> None:
        """Increment the state version and assign it to node `name`, so that progress queries return it."""
        self.state.version += 1
        self.state.nodes[name].version = self.state.version

    @property
    def inline_limit(self) -> int:
        is_within_budget = self.state.inline_bytes < INLINE_BUDGET_BYTES
        return MAX_INLINE_BYTES if is_within_budget else REDUCED_INLINE_LIMIT_BYTES

    async def offload_value(self, value: Any, *, is_literal: bool = False) -> InlineOrReference:
        """Return `value` if it fits inline. Otherwise write it to the store and return a reference.

        References nested in `value` are resolved before it is stored, unless `is_literal` is set.
        """
        if fits_inline(value, encode_canonical(value), self.inline_limit):
            return value
        request = OffloadRequest(value=value, plain=is_literal)
        return await self.executor.execute_idempotent(
            OFFLOAD_VALUE, request, summary="store a result", throttled=False
        )

    async def request_budget(self, request: BudgetRequest) -> BudgetResponse:
        budget_owner = self.state.bank
        if budget_owner is None:
            return BudgetResponse()
        if budget_owner == self.id:
            return self.state.ledger.handle_request(request)
        routed_request = RoutedBudgetRequest(bank=budget_owner, draw=request)
        return await self.executor.execute_idempotent(
            REQUEST_BUDGET, routed_request, summary="budget", throttled=False
        )

    def add_attempt_record(self, name: str, record: AttemptRecord) -> None:
        self.state.nodes[name].attempts.append(record)
        self.state.attempt_count += 1
        self.state.inline_records += 1
        self.executor.is_rollover_pending |= self.state.inline_records > MAX_INLINE_RECORDS

    async def archive_records(self) -> bool:
        """Replace inline attempt records with store references, to shrink the state for continue-as-new.

        Return False, without yielding, if there are fewer than MIN_RECORDS_TO_ARCHIVE.
        """
        if self.state.inline_records < MIN_RECORDS_TO_ARCHIVE:
            return False
        locations = [
            (node.attempts, index)
            for node in self.state.nodes.values()
            for index, record in enumerate(node.attempts)
            if not is_reference(record)
        ]
        records = [attempts[index] for attempts, index in locations]
        references = await self.executor.execute_idempotent(
            ARCHIVE_RECORDS, records, summary="archive", throttled=False
        )
        for (attempts, index), reference in zip(locations, references, strict=True):
            attempts[index] = reference
        self.state.inline_records = 0
        return True


@dataclass
class NodeContext:
    """The context of one node in one round, or of one of its `for_each` items."""

    run: RunContext
    name: str
    node: Node
    """For an item this omits `for_each`, so that the list is not sent with every item."""
    tree: Tree
    step: Step
    item: InlineOrReference = None
    on_idle: Callable[[], None] = lambda: None

    @property
    def planned_node(self) -> PlannedNode:
        return self.run.state.plan.nodes[self.name]

    @property
    def template_reads(self) -> TemplateDependencies:
        return self.planned_node.condition_dependencies if self.step.item is None else self.planned_node

    @property
    def state(self) -> NodeState:
        return self.run.state.nodes[self.name]

    @property
    def label(self) -> str:
        item = "" if self.step.item is None else f"[{self.step.item}]"
        return self.name + item + (f" (round {self.state.round})" if self.state.round > 1 else "")

    def compute_attempt_id(self) -> str:
        if self.run.state.attempt_count >= MAX_ATTEMPTS:
            raise SealrunError("BUDGET", f"a run may make at most {MAX_ATTEMPTS:,} attempts")
        info = workflow.info()
        position = [self.state.round, self.step.item, self.step.tries]
        return digest_json([info.namespace, self.run.id, info.first_execution_run_id, self.name, position])

    def build_location(self, attempt_id: str) -> NodeLocation:
        return NodeLocation(
            run=self.run.id,
            node=self.name,
            id=attempt_id,
            workspace=self.run.state.workspace,
            accepted=tuple(self.step.accepted),
        )

    def set_status_message(self, message: str | None) -> None:
        self.state.note = message
        self.run.mark_node_changed(self.name)

    def build_workspace_route(self) -> QueueRoute:
        state = self.run.state
        return QueueRoute(state.workspace_queue, f"the workspace {state.workspace}", self.set_status_message)

    def build_scope(self, result: InlineOrReference = None) -> TemplateScope:
        state, template_reads = self.run.state, self.template_reads
        return TemplateScope(
            run=self.run.id,
            inputs={name: state.inputs[name] for name in template_reads.reads_inputs},
            nodes={name: _build_node_scope(state.nodes[name]) for name in template_reads.reads},
            item=self.item,
            result=result,
            complaints=tuple(state.feedback[self.state.feedback]) if self.state.feedback else (),
            change=self.tree if template_reads.reads_change else None,
            inline_limit=self.run.inline_limit,
        )

    async def build_encoded_scope(self, result: InlineOrReference = None) -> tuple[TemplateScope, bytes]:
        """Return the scope and its JSON. The cost counts as steps: each item of a wide join builds one."""
        await self.run.executor.yield_if_needed(len(self.template_reads.reads) // NODES_PER_STEP)
        scope = self.build_scope(result)
        encoded_scope = to_json(scope)
        self.run.executor.add_steps(len(encoded_scope) // COPIED_BYTES_PER_STEP)
        return scope, encoded_scope

    def can_evaluate_inline(self, encoded_scope: bytes) -> bool:
        """Return whether the templates are guaranteed to be cheap on `encoded_scope`, and need no store."""
        is_cheap = self.template_reads.light and len(encoded_scope) < MAX_INLINE_SCOPE_BYTES
        return is_cheap and not self.template_reads.reads_change and b'"$ref":' not in encoded_scope

    async def evaluate_expression(
        self, expression_kind: EvaluationKind, result: InlineOrReference = None
    ) -> EvaluateResponse:
        """Evaluate in workflow code if that is cheap and the value fits inline; otherwise in an activity."""
        scope, encoded_scope = await self.build_encoded_scope(result)
        if self.can_evaluate_inline(encoded_scope):
            await self.run.executor.yield_if_needed(len(encoded_scope) // BYTES_PER_STEP)
            evaluation = evaluate_node_key(expression_kind, self.node, build_template_context(scope))
            if fits_inline(evaluation.value, encode_canonical(evaluation.value), scope.inline_limit):
                return evaluation
        return await self.run.executor.execute_idempotent(
            EVALUATE_EXPRESSION,
            EvaluateRequest(question=expression_kind, spec=self.node, scope=scope),
            summary=f"{self.label}: {expression_kind}",
            size_bytes=self.planned_node.size + len(encoded_scope),
            throttled=expression_kind != "require",
        )

    async def merge_trees(self, trees: list[Tree]) -> Tree:
        if len(trees) == 1:
            return trees[0]
        return await self.run.executor.execute_idempotent(
            MERGE_TREES, trees, summary=f"{self.label}: merge", size_bytes=300 * len(trees)
        )

    async def evaluate_or_raise(self, expression_kind: EvaluationKind) -> InlineOrReference:
        evaluation = await self.evaluate_expression(expression_kind)
        if evaluation.failure:
            raise SealrunError(evaluation.failure.code, evaluation.failure.message)
        return evaluation.value


def _build_node_scope(node: NodeState) -> dict[str, InlineOrReference]:
    failure = node.failure and node.failure.model_dump()
    return {"result": node.result, "status": node.status, "failure": failure}
