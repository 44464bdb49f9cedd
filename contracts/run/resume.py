"""Resuming a closed run: which nodes a retry or a rebase retains, and which it runs again."""

from sealrun.contracts.budget import BudgetState
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.plan import Plan
from sealrun.contracts.planner.topology import find_reachable, map_dependants, map_needs
from sealrun.contracts.run.baselines import is_failure_allowed
from sealrun.contracts.run.state import NodeState, RunState
from sealrun.contracts.wire import ResumeRequest


def restore_previous_state(
    run_id: str, state: RunState, previous_state: RunState, resume: ResumeRequest
) -> None:
    """Copy into `state` the retained nodes, feedback, usage and budget account of `previous_state`."""
    if previous_state.workspace != state.workspace:
        raise SealrunError("BAD_INPUT", f"the run {resume.run} used the workspace {previous_state.workspace}")
    # Compare as JSON, because `True == 1` in Python.
    changed_inputs = {
        name
        for name, stored_value in state.inputs.items()
        if encode_canonical(previous_state.inputs.get(name)) != encode_canonical(stored_value)
    }
    state.nodes = _build_resumed_nodes(
        previous_state.model_copy(deep=True), state.plan, changed_inputs, resume
    )
    state.latest_tree, state.feedback = previous_state.latest_tree, previous_state.feedback
    state.usage = previous_state.usage
    state.inline_bytes, state.inline_records = previous_state.inline_bytes, previous_state.inline_records
    state.version = previous_state.version
    state.inherited_baselines = previous_state.inherited_baselines
    if (account := previous_state.ledger.accounts.get(resume.run)) and run_id in state.limits:
        state.ledger = BudgetState(
            accounts={run_id: account.model_copy(update={"limit": state.limits[run_id], "reserved": 0})}
        )


def _build_resumed_nodes(
    previous_state: RunState, plan: Plan, changed_inputs: set[str], resume: ResumeRequest
) -> dict[str, NodeState]:
    """Return the initial node states of the run that resumes `previous_state` under `plan`."""
    if resume.node is not None and resume.node not in plan.nodes:
        raise SealrunError("BAD_INPUT", f"the graph has no node {resume.node!r}")
    dependants = map_dependants(plan)
    outdated = [
        name
        for name in plan.nodes
        if name == resume.node or _is_outdated(name, previous_state, plan, changed_inputs)
    ]
    if resume.rebase:
        outdated += _find_nodes_to_recheck(plan)
    senders = {entry.node for entries in previous_state.rewinds.values() for entry in entries}
    unfinished = [
        name
        for name in plan.nodes
        if name in senders or (name in previous_state.nodes and not _is_finished(name, previous_state))
    ]
    to_rerun = find_reachable(dependants, outdated + unfinished)
    # An approval is used once, and is valid only in the execution that requested it.
    approvals = [approval for name in to_rerun if (approval := plan.nodes[name].approval)]
    to_rerun = find_reachable(dependants, [*to_rerun, *approvals])
    if not to_rerun:
        raise SealrunError("BAD_INPUT", "every node has finished; name the one to run again with --from")

    nodes = {}
    for name, planned in plan.nodes.items():
        previous_node = previous_state.nodes.get(name, NodeState())
        if name not in to_rerun:
            nodes[name] = previous_node.model_copy(update={"sent_back": 0})
            if previous_node.overdue and previous_node.status == "running":  # Its run was terminated.
                nodes[name].status, nodes[name].work, nodes[name].note = "cancelled", None, None
            continue
        node = nodes[name] = previous_node.copy_as_pending(
            counts_as_round=previous_node.status not in ("pending", "skipped")
        )
        if resume.rebase:
            node.trees = previous_node.trees  # The rebase reads from them which change each pick selected.
        if name not in outdated and not any(need in to_rerun for need in planned.needs):
            node.own_tree, node.feedback = previous_node.own_tree, previous_node.feedback
            if previous_node.work and previous_node.work.items is not None:
                outcomes = previous_node.work.done.items()
                retained_outcomes = {index: outcome for index, outcome in outcomes if not outcome.failure}
                node.work = previous_node.work.model_copy(update={"steps": {}, "done": retained_outcomes})
    return nodes


def _is_outdated(name: str, previous_state: RunState, plan: Plan, changed_inputs: set[str]) -> bool:
    planned = plan.nodes[name]
    if name not in previous_state.nodes or previous_state.plan.nodes[name].spec != planned.spec:
        return True
    read_inputs = (*planned.reads_inputs, *planned.condition_dependencies.reads_inputs)
    return not changed_inputs.isdisjoint(read_inputs)


def _is_finished(name: str, previous_state: RunState) -> bool:
    node = previous_state.nodes[name]
    if node.overdue:  # Running this baseline again would discard the work of the nodes that need it.
        return True
    if node.failure:
        return node.failure.code != "CANCELLED" and is_failure_allowed(previous_state.plan.nodes[name], node)
    return node.status == "completed" or (node.status == "skipped" and not node.blocked)


def _find_nodes_to_recheck(plan: Plan) -> list[str]:
    """Return the descendants of the writers, except the writers themselves and their ancestors."""
    writers = plan.writers
    if not writers:
        raise SealrunError(
            "BAD_INPUT", "this run has no change of its own to rebase; name one of its children"
        )
    retained = find_reachable(map_needs(plan), writers)
    return [name for name in find_reachable(map_dependants(plan), writers) if name not in retained]
