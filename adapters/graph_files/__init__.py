"""Loading of graphs from YAML and JSON, with errors that name the file and line."""

from sealrun.adapters.graph_files.loader import (
    load_graph,
    load_graph_and_plan,
    parse_graph,
    parse_graph_and_plan,
)

__all__ = ["load_graph", "load_graph_and_plan", "parse_graph", "parse_graph_and_plan"]
