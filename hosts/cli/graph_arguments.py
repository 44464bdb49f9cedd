"""Resolve a command's GRAPH argument, and parse its `-i` inputs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sealrun.hosts.cli.common import read_text_argument

if TYPE_CHECKING:
    from sealrun.contracts.graph import Graph


def is_ready_graph(name: str) -> bool:
    """Return whether `name` refers to a ready graph. A file of the same name takes precedence."""
    from sealrun.hosts.graphs import get_ready_graphs

    return name in get_ready_graphs() and not Path(name).is_file()


def resolve_graph_path(name: str) -> Path:
    """Return the path for `name`, which is a file path or the name of a ready graph."""
    from sealrun.contracts.display import format_suggestion
    from sealrun.contracts.failures import SealrunError
    from sealrun.hosts.graphs import get_ready_graphs

    path, ready_paths = Path(name), get_ready_graphs()
    if is_ready_graph(name):
        return ready_paths[name]
    if not path.exists():
        candidates = [*(str(other) for other in path.parent.glob("*.y*ml")), *ready_paths]
        raise SealrunError(
            "BAD_INPUT", f"{name!r} is not a file or a ready graph{format_suggestion(name, candidates)}"
        )
    return path


def load_graph_and_inputs(
    name: str, assignments: tuple[str, ...], workspace: Path, as_json: bool
) -> tuple[Graph, dict[str, Any]]:
    """Load the graph `name` and parse `assignments`. Only a ready graph is configured for `workspace`."""
    from sealrun.hosts.run_validation import load_validated_graph

    graph = load_validated_graph(resolve_graph_path(name))
    inputs = parse_inputs(graph, assignments)
    if is_ready_graph(name):
        from sealrun.hosts.cli.project_defaults import configure_ready_graph

        return configure_ready_graph(graph, inputs, workspace, as_json)
    return graph, inputs


def parse_inputs(graph: Graph, assignments: tuple[str, ...]) -> dict[str, Any]:
    from sealrun.contracts.planner.inputs import parse_input

    inputs = {}
    for assignment in assignments:
        name, separator, text = assignment.partition("=")
        if not separator or name in inputs:
            problem = "is given twice" if separator else "must have the form NAME=VALUE"
            raise click.BadParameter(f"{name[:80]!r} {problem}", param_hint="-i")
        inputs[name] = parse_input(graph, name, read_text_argument(text))
    return inputs
