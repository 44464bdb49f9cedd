"""Node scheduler: starts each node when its `needs` have finished, and implements `send_back`."""

from collections import deque

from sealrun.contracts.planner.topology import find_reachable, map_dependants
from sealrun.contracts.run.baselines import BASELINE_WAIT_SECONDS, is_failure_allowed
from sealrun.contracts.run.state import FeedbackEntry, NodeState, Outcome
from sealrun.workflows import waits
from sealrun.workflows.baselines import wait_for_baseline
from sealrun.workflows.nodes.child import poll_children
from sealrun.workflows.nodes.dispatch import collect_input_trees, run_node
from sealrun.workflows.run_context import NODES_PER_STEP, RunContext

# Failures of the work itself, which another round may fix. Outages and unavailable lanes are excluded.
SEND_BACK_CODES = (
    "EXIT",
    "BAD_RESULT",
    "TRUNCATED",
    "TIMEOUT",
    "OUTPUT_LIMIT",
    "MEMORY_LIMIT",
    "WORKSPACE_VIOLATION",
)
UNFINISHED_STATUSES = ("pending", "running")
# With this many active nodes and this many tasks waiting for a slot, further nodes stay pending. Every task
# is resumed after each continue-as-new, and resuming thousands would trigger Temporal's deadlock detector.
SATURATION_THRESHOLD = 200


class Scheduler:
    def __init__(self, run: RunContext) -> None:
        self.run = run
        self.nodes = run.state.nodes
        self.plan = run.state.plan
        self.dependants = map_dependants(self.plan)
        self.active: dict[str, None] = {}
        self.ready: deque[str] = deque()
        self._unmet_need_counts: dict[str, int] = {}
        self._update_frozen_nodes()
        self._count_unmet_needs(self.nodes)

    async def resume(self) -> None:
        """Resume the nodes and the child polling that were active in the previous execution."""
        self.active = {name: None for name, node in self.nodes.items() if node.status == "running"}
        for name in list(self.active):
            await self.run.executor.yield_if_needed()
            self._spawn_node_task(name)
        if self.run.state.children:
            self.run.spawn_task(poll_children(self.run, list(self.run.state.children)))

    @property
    def is_finished(self) -> bool:
        """An overdue baseline does not keep the run open."""
        return not self.ready and all(self.nodes[name].overdue for name in self.active)

    @property
    def can_start(self) -> bool:
        executor = self.run.executor
        if not self.ready or self._is_saturated:
            return False
        return not (executor.is_cancelled or executor.is_rollover_due())

    @property
    def _is_saturated(self) -> bool:
        waiter_count = self.run.slots.waiter_count + self.run.executor.idempotent_slots.waiter_count
        return min(len(self.active), waiter_count) >= SATURATION_THRESHOLD

    async def start_ready_nodes(self) -> None:
        while self.can_start:
            await self.run.executor.yield_if_needed()
            if not self.ready:
                return
            name = self.ready.popleft()
            is_ready = self.nodes[name].status == "pending" and not self._unmet_need_counts[name]
            if is_ready and name not in self.run.frozen_nodes:
                self._start_node(name)

    def _start_node(self, name: str) -> None:
        planned_node, node = self.plan.nodes[name], self.nodes[name]
        if blocking_name := next(filter(self._blocks_dependants, planned_node.needs), None):
            node.blocked = True
            blocking_node = self.nodes[blocking_name]
            self._skip_node(name, blocking_node.note if blocking_node.blocked else f"{blocking_name} failed")
        elif planned_node.needs and all(self.nodes[need].status == "skipped" for need in planned_node.needs):
            self._skip_node(name, "all of its 'needs' were skipped")
        elif planned_node.approval and self.nodes[planned_node.approval].status != "completed":
            self._skip_node(name, f"{planned_node.approval} did not approve")
        else:
            node.status = "running"
            self.run.mark_node_changed(name)
            self._spawn_node_task(name)

    def _blocks_dependants(self, name: str) -> bool:
        node = self.nodes[name]
        if node.blocked:
            return True
        return node.status == "failed" and not is_failure_allowed(self.plan.nodes[name], node)

    def _spawn_node_task(self, name: str) -> None:
        async def run_and_finish_node() -> None:
            outcome = await run_node(self.run, name)
            del self.active[name]
            if outcome is None:
                self._skip_node(name, "its 'when' is false")
            else:
                self._finish_node(name, outcome)
            if self.run.state.rewinds and not self.run.executor.is_cancelled:
                self._apply_rewinds()

        self.active[name] = None
        self.run.spawn_task(run_and_finish_node())
        planned_node = self.plan.nodes[name]
        if planned_node.is_baseline and not planned_node.blocking and self.dependants[name]:
            self.run.spawn_task(self._release_dependants_when_overdue(name))

    async def _release_dependants_when_overdue(self, name: str) -> None:
        await wait_for_baseline(self.run, name)
        node = self.nodes[name]
        if node.status == "running" and not node.overdue:
            self._release_dependants(name)
            node.overdue = True
            node.note = f"not finished after {BASELINE_WAIT_SECONDS} s, so the run continues concurrently"

    def _skip_node(self, name: str, reason: str | None) -> None:
        node = self.nodes[name]
        node.status, node.note = "skipped", reason
        needs = self.plan.nodes[name].needs
        node.trees = [node.own_tree] if node.own_tree else collect_input_trees(self.run, needs)
        self._release_dependants(name)

    def _finish_node(self, name: str, outcome: Outcome) -> None:
        node, definition = self.nodes[name], self.plan.nodes[name].definition
        send_back = definition.send_back
        node.status = "failed" if outcome.failure else "completed"
        node.result, node.failure, node.note = outcome.result, outcome.failure, None
        if outcome.tree and not outcome.failure:
            node.trees = [outcome.tree]
            self.run.state.latest_tree = outcome.tree
        elif node.work:
            node.trees = [node.work.tree]
            if node.work.tree.change and (definition.approve or self._has_several_input_trees(name)):
                self.run.state.latest_tree = node.work.tree  # The tree that a merge or a pick produced.
        else:
            node.trees = collect_input_trees(self.run, definition.needs)
        if definition.baseline and outcome.failure and is_failure_allowed(self.plan.nodes[name], node):
            node.note = "before any change; this does not fail the run"
        if not outcome.failure:
            node.work = None  # A failed node retains `work`, so that a retry skips its finished items.
        elif send_back and (outcome.denied_with_note or outcome.failure.code in SEND_BACK_CODES):
            if node.sent_back < send_back.max:
                node.sent_back += 1
                node.note = f"sent back to {send_back.to} ({node.sent_back} of {send_back.max})"
                feedback_entry = FeedbackEntry(node=name, failure=outcome.failure, result=node.result)
                self._send_back(send_back.to, feedback_entry)
            else:
                node.note = f"no rounds remain: it was sent back {node.sent_back} times"
        self._release_dependants(name)

    def _has_several_input_trees(self, name: str) -> bool:
        return len(collect_input_trees(self.run, self.plan.nodes[name].needs)) > 1

    def _release_dependants(self, name: str) -> None:
        self.run.mark_node_changed(name)
        if self.nodes[name].overdue:  # Its dependants were released at its deadline.
            return
        for dependant in self.dependants[name]:
            self._unmet_need_counts[dependant] -= 1
            if not self._unmet_need_counts[dependant]:
                self.ready.append(dependant)

    def _send_back(self, target: str, feedback_entry: FeedbackEntry) -> None:
        feedback_entries = self.run.state.rewinds.setdefault(target, [])
        feedback_entries.append(feedback_entry)
        if len(feedback_entries) > 1:
            return
        self._update_frozen_nodes()
        for wait in self.run.state.waits.values():
            if not wait.outcome and wait.request.node in self.run.frozen_nodes:
                waits.resolve_wait(self.run, wait, "withdrawn")
        # Wake each node that has a child, so that it checks `frozen_nodes`.
        while self.run.child_status_events:
            self.run.child_status_events.popitem()[1].set()

    def _apply_rewinds(self) -> None:
        """Reset each `send_back` target and its dependants for a new round, once none of them is active.

        Parallel checks all finish first, so that the next round gets the feedback of each.
        """
        rewinds = self.run.state.rewinds
        direct_dependants = [name for target in rewinds for name in self.dependants[target]]
        nested = find_reachable(self.dependants, direct_dependants)
        active_frozen_nodes = [name for name in self.run.frozen_nodes if name in self.active]
        delayed = find_reachable(self.run.needs, active_frozen_nodes)
        self.run.executor.add_steps((len(nested) + len(delayed)) // NODES_PER_STEP)
        for target in [target for target in rewinds if target not in nested and target not in delayed]:
            rewound_nodes = find_reachable(self.dependants, [target])
            feedback_entries = [
                entry for inner in list(rewinds) if inner in rewound_nodes for entry in rewinds.pop(inner)
            ]
            self.run.state.feedback[target] = feedback_entries
            for name in rewound_nodes:
                self._reset_node(name, target)
            self._update_frozen_nodes()
            self._count_unmet_needs(rewound_nodes)

    def _reset_node(self, name: str, target: str) -> None:
        old_state = self.nodes[name]
        is_writer = self.plan.nodes[name].access == "write"
        counts_as_round = old_state.status != "pending" and not old_state.blocked
        new_state = self.nodes[name] = old_state.copy_as_pending(counts_as_round=counts_as_round)
        new_state.sent_back, new_state.feedback = old_state.sent_back, target
        if name == target and is_writer and len(old_state.trees) == 1:
            new_state.own_tree = old_state.trees[0]
        self.run.mark_node_changed(name)

    def _update_frozen_nodes(self) -> None:
        self.run.frozen_nodes = find_reachable(self.dependants, self.run.state.rewinds)

    def _count_unmet_needs(self, names: dict[str, None] | dict[str, NodeState]) -> None:
        for name in names:
            self._unmet_need_counts[name] = sum(
                self.nodes[need].status in UNFINISHED_STATUSES and not self.nodes[need].overdue
                for need in self.plan.nodes[name].needs
            )
            if not self._unmet_need_counts[name] and self.nodes[name].status == "pending":
                self.ready.append(name)
