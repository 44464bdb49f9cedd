"""Node execution: prepares the input tree, and dispatches by node kind."""

from collections.abc import Awaitable, Callable

from pydantic_core import to_json

from sealrun.contracts.attempt import AttemptRecord, StructuredPart
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Kind
from sealrun.contracts.run.state import Outcome, RoundProgress, Step
from sealrun.workflows.nodes.approval import run_apply_node, run_approve_node, run_ask_node
from sealrun.workflows.nodes.attempt import run_attempts
from sealrun.workflows.nodes.child import run_child_graph
from sealrun.workflows.nodes.fan_out import run_items
from sealrun.workflows.run_context import NodeContext, RunContext


async def run_node(run: RunContext, name: str) -> Outcome | None:
    """Run node `name`, or resume it from its state after continue-as-new. Return None if `when` is false."""
    state = run.state.nodes[name]
    context = NodeContext(run, name, run.state.plan.nodes[name].definition, run.state.snapshot, Step())
    try:
        state.work = state.work or await _prepare_node(context)
        if state.work is None:
            return None
        context.tree = state.work.tree
        if state.work.items is not None:
            return await run_items(context, state.work, _run_step)
        return await _run_step(context, state.work, 0)
    except SealrunError as error:
        return Outcome(failure=error.failure)


def collect_input_trees(run: RunContext, needs: tuple[str, ...]) -> list[Tree]:
    trees = dict.fromkeys(tree for need in needs for tree in run.state.nodes[need].trees)
    return _exclude_unmodified_snapshot(run, list(trees))


async def _prepare_node(context: NodeContext) -> RoundProgress | None:
    node, needs = context.node, context.planned_node.needs
    if node.pick is not None:
        needs = (await context.evaluate_or_raise("pick"),)
    trees = [context.state.own_tree] if context.state.own_tree else collect_input_trees(context.run, needs)
    if context.planned_node.condition_dependencies.reads_change:
        trees = [await context.merge_trees(trees)]
        context.tree = trees[0]
    if node.when is not None and not await context.evaluate_or_raise("when"):
        return None
    context.tree = await context.merge_trees(trees)
    items = None if node.for_each is None else await context.evaluate_or_raise("items")
    return RoundProgress(tree=context.tree, items=items)


def _exclude_unmodified_snapshot(run: RunContext, trees: list[Tree]) -> list[Tree]:
    return [tree for tree in trees if tree != run.state.snapshot] or [run.state.snapshot]


async def _run_step(context: NodeContext, work: RoundProgress, index: int) -> Outcome:
    context.step = work.steps.setdefault(index, Step(item=None if work.items is None else index))
    try:
        outcome = await _RUNNERS_BY_KIND[context.planned_node.kind](context)
    except SealrunError as error:
        outcome = Outcome(failure=error.failure)
    del work.steps[index]
    context.run.state.inline_bytes += len(to_json(outcome.result))
    return outcome


async def _run_value_node(context: NodeContext) -> Outcome:
    attempt_id = context.compute_attempt_id()
    evaluation = await context.evaluate_expression("value")
    record = AttemptRecord(
        id=attempt_id,
        status="failed" if evaluation.failure else "completed",
        round=context.state.round,
        item=context.step.item,
        failure=evaluation.failure,
        result=evaluation.value,
        parts=() if evaluation.failure else (StructuredPart(value=evaluation.value),),
    )
    context.run.add_attempt_record(context.name, record)
    return Outcome(result=evaluation.value, failure=evaluation.failure)


_RUNNERS_BY_KIND: dict[Kind, Callable[[NodeContext], Awaitable[Outcome]]] = {
    "agent": run_attempts,
    "run": run_attempts,
    "call": run_attempts,
    "value": _run_value_node,
    "approve": run_approve_node,
    "ask": run_ask_node,
    "apply": run_apply_node,
    "graph": run_child_graph,
}
