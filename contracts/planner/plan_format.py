"""Formatting of a plan as text and as a Mermaid flowchart."""

from collections.abc import Iterator

from sealrun.contracts.display import sanitize_line, truncate_text
from sealrun.contracts.graph import Graph, Node
from sealrun.contracts.planner.node_order import NodeOrder
from sealrun.contracts.planner.plan import Plan

_MAX_DETAIL_LENGTH = 60
_MERMAID_BRACKETS = {"approve": ("{{", "}}"), "ask": ("{{", "}}"), "apply": ("[(", ")]"), "value": ("(", ")")}


def format_plan_text(plan: Plan) -> str:
    """Format `plan` with one line for each node, in topological order. Child graphs are indented."""
    return "\n".join([sanitize_line(plan.name), *_iter_text_lines(_parse_nodes(plan), "  ")])


def format_plan_mermaid(plan: Plan) -> str:
    return "\n".join(["flowchart TD", *_iter_mermaid_lines(_parse_nodes(plan), "n", "  ")])


def _parse_nodes(plan: Plan) -> dict[str, Node]:
    return {name: node.definition for name, node in plan.nodes.items()}


def _sort_nodes(graph: Graph) -> dict[str, Node]:
    order = NodeOrder({name: node.needs for name, node in graph.nodes.items()})
    return {name: graph.nodes[name] for name in order.names}


def _iter_text_lines(nodes: dict[str, Node], indent: str) -> Iterator[str]:
    width = max(map(len, nodes))
    for name, node in nodes.items():
        annotations = [f"after {', '.join(node.needs)}"] if node.needs else []
        annotations += _iter_annotations(node)
        if node.send_back:
            annotations.append(f"back to {node.send_back.to}, at most {node.send_back.max}×")
        suffix = f"  [{'; '.join(annotations)}]" if annotations else ""
        yield f"{indent}{name:{width}}  {_format_summary(node)}{suffix}"
        if isinstance(node.graph, Graph):
            yield from _iter_text_lines(_sort_nodes(node.graph), indent + "    ")


def _iter_mermaid_lines(nodes: dict[str, Node], prefix: str, indent: str) -> Iterator[str]:
    # Ids are numbers, because a node may be named like one of Mermaid's keywords, such as `end`.
    ids = {name: f"{prefix}{index}" for index, name in enumerate(nodes)}
    for name, node in nodes.items():
        label = "<br>".join(map(_escape_mermaid, [name, _format_summary(node), *_iter_annotations(node)]))
        if isinstance(node.graph, Graph):
            yield f'{indent}subgraph {ids[name]}["{label}"]'
            yield from _iter_mermaid_lines(_sort_nodes(node.graph), f"{ids[name]}_", indent + "  ")
            yield f"{indent}end"
        else:
            opening, closing = _MERMAID_BRACKETS.get(node.kind, ("[", "]"))
            yield f'{indent}{ids[name]}{opening}"{label}"{closing}'
        yield from (f"{indent}{ids[need]} --> {ids[name]}" for need in node.needs)
        if node.send_back:
            yield f'{indent}{ids[name]} -. "at most {node.send_back.max}×" .-> {ids[node.send_back.to]}'


def _escape_mermaid(text: str) -> str:
    return "".join(char if char.isalnum() or char in " .,-_/" else f"#{ord(char)};" for char in text)


def _format_summary(node: Node) -> str:
    detail = node.call or ""
    if node.agent:
        detail = ", else ".join(f"{lane.engine} {lane.model or ''}".strip() for lane in node.agent.lanes)
    elif node.run:
        detail = node.run if isinstance(node.run, str) else " ".join(node.run)
    elif node.apply:
        detail = f"to the branch {node.apply.branch}" if node.apply.branch else "to the workspace"
    elif isinstance(node.graph, Graph):
        detail = node.graph.name
    return f"{node.kind} {_format_detail(detail)}".strip()


def _iter_annotations(node: Node) -> Iterator[str]:
    if node.access == "write":
        yield f"writes {_format_detail(' '.join(node.writes or ['any file']))}"
    if isinstance(node.for_each, list):
        yield f"for each of {len(node.for_each)} items"
    elif node.for_each is not None:
        yield f"for each of {_format_detail(node.for_each)}"
    rules = {"when": node.when, "picks": node.pick, "requires": node.require}
    rules["approves automatically when"] = node.approve.when if node.approve else None
    yield from (f"{label} {_format_detail(rule)}" for label, rule in rules.items() if rule is not None)
    if node.baseline:
        yield "baseline"
    if node.allow_failure:
        yield "may fail"


def _format_detail(value: object) -> str:
    return sanitize_line(truncate_text(" ".join(str(value).split()), _MAX_DETAIL_LENGTH))
