"""Fan-out of a node with `for_each`: one step for each item."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from sealrun.contracts.failures import Failure
from sealrun.contracts.run.state import Outcome, RoundProgress
from sealrun.workflows.run_context import NodeContext

StepRunner = Callable[[NodeContext, RoundProgress, int], Awaitable[Outcome]]


async def run_items(context: NodeContext, work: RoundProgress, run_step: StepRunner) -> Outcome:
    """Call `run_step` for each unfinished item, at most `parallel` at once, and combine the outcomes."""
    assert work.items is not None
    run, item_node = context.run, context.node.copy_without_for_each()
    item_slots = asyncio.Semaphore(run.state.plan.parallel)
    all_done = asyncio.Event()
    item_count = len(work.items)

    async def run_item(index: int, holds_slot: bool) -> None:
        def release_slot() -> None:
            nonlocal holds_slot
            if holds_slot:
                item_slots.release()
            holds_slot = False

        assert work.items is not None
        item_context = replace(context, node=item_node, item=work.items[index], on_idle=release_slot)
        work.done[index] = await run_step(item_context, work, index)
        run.mark_node_changed(context.name)
        release_slot()
        if len(work.done) == item_count:
            all_done.set()

    running_indexes = dict.fromkeys(work.steps)
    for index in running_indexes:
        await run.executor.yield_if_needed()
        run.spawn_task(run_item(index, holds_slot=False))
    for index in range(item_count):
        if index not in work.done and index not in running_indexes:
            await item_slots.acquire()
            await run.executor.yield_if_needed()
            await run.executor.throttle()
            run.spawn_task(run_item(index, holds_slot=True))
    if len(work.done) < item_count:
        await all_done.wait()
    return await _combine_item_outcomes(context, [work.done[index] for index in range(item_count)])


async def _combine_item_outcomes(context: NodeContext, outcomes: list[Outcome]) -> Outcome:
    failures = [(index, outcome.failure) for index, outcome in enumerate(outcomes) if outcome.failure]
    trees = list(dict.fromkeys(outcome.tree for outcome in outcomes if outcome.tree))
    tree = await context.merge_trees(trees) if trees and not failures else None
    result = await context.run.offload_value([outcome.result for outcome in outcomes])
    if not failures:
        return Outcome(result=result, tree=tree)
    index, first_failure = failures[0]
    message = f"{len(failures)} of {len(outcomes)} items failed; item {index}: {first_failure.message}"
    return Outcome(result=result, failure=Failure(code=first_failure.code, message=message))
