"""Static rules for baseline checks: their valid positions in a graph, and which ones block the run."""

from collections.abc import Iterator, Mapping

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Node
from sealrun.contracts.planner.errors import Problem
from sealrun.contracts.planner.node_order import NodeOrder
from sealrun.contracts.templates.renderer import compile_template, ensure_braces


def check_baselines(nodes: Mapping[str, Node], order: NodeOrder) -> Iterator[Problem]:
    baselines = [name for name, node in nodes.items() if node.baseline]
    if not baselines:
        return
    writers = order.to_mask(name for name, node in nodes.items() if node.access == "write")
    loop_targets = order.to_mask({n.send_back.to for n in nodes.values() if n.send_back} & nodes.keys())
    for name in baselines:
        node, location = nodes[name], ("nodes", name, "baseline")
        if node.access != "read":
            yield location, f"a baseline reads the unmodified snapshot, so 'access' cannot be {node.access!r}"
        elif previous_writers := order.ancestors[name] & writers:
            writer = order.get_last_name(previous_writers)
            message = f"a baseline reads the unmodified snapshot, so it cannot follow the writer {writer!r}"
            yield location, message
        if node.for_each is not None:
            yield location, "a baseline runs once, so it cannot have 'for_each'"
        if node.send_back or order.ancestors_and_self[name] & loop_targets:
            yield location, "a baseline runs once, so it cannot be part of a 'send_back' loop"


def find_blocking_baselines(nodes: Mapping[str, Node]) -> set[str]:
    """Return the baselines that a `when`, `pick` or `for_each` reads: their results decide what runs."""
    baselines = {name for name, node in nodes.items() if node.baseline}
    referenced: set[str] = set()
    for node in nodes.values() if baselines else ():
        for expression in (node.when, node.pick, node.for_each):
            if not isinstance(expression, str):
                continue
            try:
                paths = compile_template(ensure_braces(expression)).paths
            except SealrunError:
                continue  # The template check reports it.
            for path in paths:
                if path[0] == "nodes":
                    referenced.update(map(str, path[1:2] or node.needs))
    return baselines & referenced
