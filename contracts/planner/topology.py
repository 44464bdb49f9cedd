"""Traversal of a plan's edges. Results are dicts because workflow code must not iterate over sets."""

from collections.abc import Iterable, Mapping, Sequence

from sealrun.contracts.planner.plan import Plan

Edges = Mapping[str, Sequence[str]]


def map_needs(plan: Plan) -> Edges:
    return {name: node.needs for name, node in plan.nodes.items()}


def map_dependants(plan: Plan) -> Edges:
    dependants: dict[str, list[str]] = {name: [] for name in plan.nodes}
    for name, node in plan.nodes.items():
        for need in node.needs:
            dependants[need].append(name)
    return dependants


def find_reachable(edges: Edges, start_names: Iterable[str]) -> dict[str, None]:
    """Return `start_names` and every node that is reachable from them through `edges`."""
    reachable = dict.fromkeys(start_names)
    frontier = list(reachable)
    while frontier:
        for name in edges[frontier.pop()]:
            if name not in reachable:
                reachable[name] = None
                frontier.append(name)
    return reachable
