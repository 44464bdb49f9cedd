"""Activities on values that need the store: evaluate templates, offload large values and merge trees."""

from typing import Any

from sealrun.activities.base import Activities, define_activity
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.threads import run_in_thread
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.results import check_schema
from sealrun.contracts.run.activity_messages import (
    EvaluateRequest,
    EvaluateResponse,
    OffloadRequest,
    TemplateScope,
)
from sealrun.contracts.run.activity_types import (
    ARCHIVE_RECORDS,
    EVALUATE_EXPRESSION,
    MERGE_TREES,
    OFFLOAD_VALUE,
)
from sealrun.contracts.run.evaluation import build_template_context, evaluate_node_key
from sealrun.contracts.values import InlineOrReference

# The total inline size of a `for_each` list in the workflow state. Items over their share become references.
MAX_TOTAL_ITEM_BYTES, MIN_ITEM_INLINE_LIMIT_BYTES = 2 * 2**20, 128
MAX_QUESTION_CHARACTERS = 8_000


class ValueActivities(Activities):
    @define_activity(EVALUATE_EXPRESSION)
    async def evaluate_expression(self, request: EvaluateRequest) -> EvaluateResponse:
        return await run_in_thread(lambda: _evaluate_expression(self.worker_context, request))

    @define_activity(OFFLOAD_VALUE)
    async def offload_value(self, request: OffloadRequest) -> InlineOrReference:
        store = self.worker_context.store
        return await run_in_thread(
            lambda: store.offload(request.value if request.plain else store.resolve(request.value), 0)
        )

    @define_activity(ARCHIVE_RECORDS)
    async def archive_records(self, records: list[Any]) -> list[InlineOrReference]:
        return await run_in_thread(lambda: self.worker_context.store.offload_many(records, 0))

    @define_activity(MERGE_TREES)
    async def merge_trees(self, trees: list[Tree]) -> Tree:
        return await run_in_thread(lambda: self.worker_context.trees.merge(trees))


def resolve_template_context(worker_context: WorkerContext, scope: TemplateScope) -> dict[str, Any]:
    resolve = worker_context.store.resolve
    resolved = {
        "inputs": {name: resolve(stored_value) for name, stored_value in scope.inputs.items()},
        "nodes": {name: {**node, "result": resolve(node["result"])} for name, node in scope.nodes.items()},
        "item": resolve(scope.item),
        "result": resolve(scope.result),
        "complaints": [
            entry.model_copy(update={"result": resolve(entry.result)}) for entry in scope.complaints
        ],
    }
    context = build_template_context(scope.model_copy(update=resolved))
    if scope.change:
        context["change"] = summarize_change(worker_context, scope.change)
    return context


def summarize_change(worker_context: WorkerContext, tree: Tree) -> dict[str, Any]:
    paths = [change.path for change in worker_context.trees.list_pending_changes(tree)]
    return {"count": len(paths), "paths": paths}


def _evaluate_expression(worker_context: WorkerContext, request: EvaluateRequest) -> EvaluateResponse:
    node, inline_limit = request.spec, request.scope.inline_limit
    kind, context = request.question, resolve_template_context(worker_context, request.scope)
    evaluation = evaluate_node_key(kind, node, context)
    value, failure = evaluation.value, evaluation.failure
    if kind == "items" and value:
        item_limit = max(MAX_TOTAL_ITEM_BYTES // len(value), MIN_ITEM_INLINE_LIMIT_BYTES)
        value = worker_context.store.offload_many(value, min(inline_limit, item_limit))
    elif kind == "ask" and value:
        value = validate_question(value)
    elif kind in ("value", "inputs"):
        has_value = value is not None or not failure
        if kind == "value" and has_value and node.result_schema is not None:
            try:
                check_schema(value, node.result_schema)
            except SealrunError as error:
                return EvaluateResponse(failure=error.failure)
        value = worker_context.store.offload(value, inline_limit)
    return EvaluateResponse(value=value, failure=failure)


def validate_question(question: str) -> str:
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise SealrunError(
            "BAD_INPUT", f"the question has {len(question):,} characters, over {MAX_QUESTION_CHARACTERS:,}"
        )
    return question
