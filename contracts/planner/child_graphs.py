"""Traversal of a graph's nodes, including those of its child graphs."""

from collections.abc import Iterator

from sealrun.contracts.graph import Graph, Node


def walk_nodes(graph: Graph) -> Iterator[tuple[tuple[str, ...], Node]]:
    """Yield each node with its path of node names from the root graph."""
    for name, node in graph.nodes.items():
        yield (name,), node
        if isinstance(node.graph, Graph):
            yield from (((name, *path), child_node) for path, child_node in walk_nodes(node.graph))
