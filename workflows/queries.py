"""Builds the results of the status and progress queries, and the details text for Temporal's UI."""

import json
from collections import Counter
from itertools import islice
from typing import Any

from sealrun.contracts.failures import Failure
from sealrun.contracts.report import RunStatus
from sealrun.contracts.run.baselines import is_failure_allowed
from sealrun.contracts.run.decisions import list_open_requests
from sealrun.contracts.run.state import NodeState, PendingRequest, RunState

# Temporal accepts at most 20,000 bytes of details.
MAX_DISPLAYED_NODES, MAX_DISPLAYED_WAITS = 40, 10


def find_run_failure(state: RunState) -> Failure | None:
    for name, node in state.nodes.items():
        if node.failure and not is_failure_allowed(state.plan.nodes[name], node):
            return Failure(code=node.failure.code, message=f"{name}: {node.failure.message}")
    return None


def build_report(run_id: str, state: RunState, final_status: RunStatus | None) -> dict[str, Any]:
    requests = [] if final_status else list_open_requests(state)
    waiting_nodes = _find_waiting_nodes(run_id, state, requests)
    return {
        "name": state.plan.name,
        "workspace": state.workspace,
        "status": _get_run_status(final_status, requests),
        "waiting": requests,
        "nodes": {name: _build_node_report(state, name, name in waiting_nodes) for name in state.nodes},
        "usage": state.usage,
        "budget": state.ledger.accounts.get(run_id),
        "tree": state.latest_tree,
    }


def build_progress(
    run_id: str, state: RunState, final_status: RunStatus | None, since_version: int
) -> dict[str, Any]:
    requests = [] if final_status else list_open_requests(state)
    waiting_nodes = _find_waiting_nodes(run_id, state, requests)
    return {
        "version": state.version,
        "status": _get_run_status(final_status, requests),
        "waiting": [request.digest for request in requests],
        "nodes": {
            name: _build_node_progress(state, name, name in waiting_nodes)
            for name, node in state.nodes.items()
            if node.version > since_version
        },
    }


def format_details(state: RunState) -> str:
    """Return Markdown. It contains only names and digests, so model output cannot inject markup."""
    lines = []
    requests = list_open_requests(state)
    for request in requests[:MAX_DISPLAYED_WAITS]:
        signal = json.dumps({"digest": request.digest, "decision": "approve"}, indent=1)
        lines += [
            f"**`{request.node}` waits ({request.kind}).** Send the signal `decide` with:",
            f"```json\n{signal}\n```",
        ]
    waiting_nodes = {request.node for request in requests}
    rows = [
        f"- `{name}` {'waiting' if name in waiting_nodes else node.status}"
        + f", round {node.round}" * (node.round > 1)
        for name, node in islice(state.nodes.items(), MAX_DISPLAYED_NODES)
    ]
    lines.append("\n".join(rows))
    if len(state.nodes) > MAX_DISPLAYED_NODES:
        counts = Counter(node.status for node in state.nodes.values())
        lines.append("Total: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    return "\n\n".join(lines)


def _get_run_status(final_status: RunStatus | None, requests: list[PendingRequest]) -> RunStatus:
    return final_status or ("waiting" if requests else "running")


def _find_waiting_nodes(run_id: str, state: RunState, requests: list[PendingRequest]) -> set[str]:
    local_nodes = {request.node for request in requests if request.run == run_id}
    if len(local_nodes) == len(requests):
        return local_nodes
    waiting_children = {child for child, child_status in state.children.items() if child_status.waiting}
    return local_nodes | {
        name for name, node in state.nodes.items() if not waiting_children.isdisjoint(node.children)
    }


def _build_node_progress(state: RunState, name: str, is_waiting: bool) -> dict[str, Any]:
    node = state.nodes[name]
    node_progress: dict[str, Any] = {
        "kind": state.plan.nodes[name].kind,
        "status": "waiting" if is_waiting else node.status,
        "round": node.round,
        "failure": node.failure,
    }
    if node.note:
        node_progress["note"] = node.note
    if node.work and node.work.items is not None:
        node_progress["items"] = (len(node.work.done), len(node.work.items))
    if node.work and (wake_times := [step.wake_at for step in node.work.steps.values() if step.wake_at]):
        node_progress["sleeping_until"] = min(wake_times)
    return node_progress


def _build_node_report(state: RunState, name: str, is_waiting: bool) -> dict[str, Any]:
    node = state.nodes[name]
    optional_fields = {
        key: getattr(node, key) for key in ("approval", "earlier_decisions", "written", "children")
    }
    optional_fields["sends_back_to"] = state.plan.nodes[name].send_back_target
    return {
        **_build_node_progress(state, name, is_waiting),
        "needs": state.plan.nodes[name].needs,
        "result": node.result,
        "attempts": node.attempts + _list_running_attempts(node),
        **{key: value for key, value in optional_fields.items() if value},
    }


def _list_running_attempts(node: NodeState) -> list[Any]:
    steps = node.work.steps.values() if node.work else ()
    return [step.record for step in steps if step.record and step.record.started]
