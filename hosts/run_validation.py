"""Validate a run's graph, inputs and workspace in the client, so that an invalid request starts no run."""

import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sealrun.adapters.graph_files import load_graph, parse_graph
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.planner.child_graphs import walk_nodes
from sealrun.contracts.planner.inputs import bind_inputs
from sealrun.contracts.wire import (
    StartRequest,
    get_engine_queue,
    get_function_queue,
    get_workspace_queue,
    identity_has_queue,
)

RUN_ID_PATTERN = re.compile(r"[A-Za-z0-9][\w.:-]{0,199}", re.ASCII)


class PreparedRun(NamedTuple):
    run: str
    name: str
    start: StartRequest


def load_validated_graph(source: Graph | Path | str | dict[str, Any]) -> Graph:
    if isinstance(source, Path | str):
        return load_graph(Path(source))
    return parse_graph(source, base=Path.cwd())


def check_engine_names(graph: Graph) -> None:
    """Raise BAD_INPUT for an unknown engine. Valid only if the workers have this machine's plugins."""
    for path, node in walk_nodes(graph):
        for lane in node.agent.lanes if node.agent else ():
            from sealrun.adapters.engines.registry import BUILTIN_ENGINES, load_engine

            try:
                if lane.engine not in BUILTIN_ENGINES:
                    load_engine(lane.engine)
            except SealrunError as error:
                raise SealrunError("BAD_INPUT", f"{'.'.join(path)}: {error.message}") from None


def check_worker_coverage(graph: Graph, workspace: Path | str, workers: list[str]) -> None:
    """Raise unless the identities in `workers` cover `workspace` and the engines and functions of `graph`."""

    def has_worker(queue: str) -> bool:
        return any(identity_has_queue(identity, queue) for identity in workers)

    path = os.path.abspath(workspace)
    if not has_worker(get_workspace_queue(path)):
        raise SealrunError(
            "BAD_INPUT", f"no worker has this workspace; run `sealrun worker --workspace {path}`"
        )
    for node_path, node in walk_nodes(graph):
        lanes = node.agent.lanes if node.agent else ()
        if lanes and not any(lane.executable or has_worker(get_engine_queue(lane.engine)) for lane in lanes):
            hint = "install it on a worker's PATH and restart that worker"
            raise SealrunError(
                "MISSING_CLI", f"{'.'.join(node_path)}: no worker has {lanes[0].engine}; {hint}"
            )
        if node.call and not has_worker(get_function_queue(node.call)):
            raise SealrunError(
                "INVALID_CONFIG", f"{'.'.join(node_path)}: no worker has the function {node.call}"
            )


def prepare_run(
    graph: Graph, inputs: Mapping[str, Any], workspace: Path | str, run: str | None, *, local: bool
) -> PreparedRun:
    """Build the start request for the validated `graph`. `local` means that the worker is on this machine."""
    bound_inputs, path = bind_inputs(graph, inputs), os.path.abspath(workspace)
    if path != path.encode(errors="replace").decode():
        raise SealrunError("BAD_INPUT", f"the workspace path must be valid UTF-8: {path}")
    if local:
        check_engine_names(graph)
        if not os.path.isdir(path):
            raise SealrunError("BAD_INPUT", f"the workspace {path} is not a directory")
    if run is None:
        stem = re.sub(r"[^a-z0-9]+", "-", graph.name.lower()).strip("-")[:30] or "run"
        run = f"{stem}-{secrets.token_hex(4)}"
    if not RUN_ID_PATTERN.fullmatch(run):
        raise SealrunError("BAD_INPUT", "a run id must have 1 to 200 letters, digits and . _ : -")
    start = StartRequest(workspace=path, graph=graph.to_document(), inputs=bound_inputs)
    return PreparedRun(run, graph.name, start)
