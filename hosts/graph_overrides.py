"""Pure transformations that adapt a ready graph to a project."""

from collections.abc import Iterator
from typing import Any

from sealrun.adapters.engines.selection import EngineSelection
from sealrun.contracts.graph import Graph
from sealrun.contracts.project_settings import ProjectSettings

# The engine names that appear in the ready graphs.
DEFAULT_WRITER, DEFAULT_REVIEWER = "claude", "codex"
_DEFAULT_BRANCH = "sealrun/{{ inputs.task | slug(40) }}-{{ (run.id | slug(4096))[-8:] }}"


def apply_overrides(graph: Graph, settings: ProjectSettings, engines: EngineSelection | None) -> Graph:
    """Return `graph` with `engines` and the setup and grants of `settings`, also in inline child graphs."""
    document = graph.to_document()
    for subgraph in _walk_graphs(document):
        nodes = subgraph["nodes"].values()
        if any("agent" in node or "run" in node for node in nodes):
            subgraph |= settings.get_grants() | ({"setup": settings.setup} if settings.setup else {})
        for node in nodes:
            if engines and "agent" in node:
                _replace_lanes(node["agent"], engines)
    return Graph.model_validate(document)


def redirect_to_branch(graph: Graph, branch: str | None) -> Graph:
    """Return the `fix` graph set to commit to `branch`. If None, the name is derived from the task."""
    document = graph.to_document()
    if branch:  # As an input, the name is not rendered as a template.
        document["inputs"]["branch"] = {"type": "string", "default": branch}
    template = "{{ inputs.branch }}" if branch else _DEFAULT_BRANCH
    for node in document["nodes"].values():
        if "apply" in node:
            node["apply"] |= {"branch": template, "message": "{{ inputs.task }}"}
    return Graph.model_validate(document)


def _walk_graphs(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield document
    for node in document["nodes"].values():
        if isinstance(node.get("graph"), dict):
            yield from _walk_graphs(node["graph"])


def _replace_lanes(agent: dict[str, Any], engines: EngineSelection) -> None:
    lanes = {DEFAULT_WRITER: engines.writer, DEFAULT_REVIEWER: engines.reviewer or engines.writer}
    primary = lanes[agent["engine"]]
    agent |= primary.model_dump(exclude_none=True)
    if (fallback := agent.pop("fallback", None)) and (lane := lanes[fallback["engine"]]) != primary:
        agent["fallback"] = lane.model_dump(exclude_none=True)
