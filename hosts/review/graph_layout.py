"""Layered layout of a run's graph: horizontal, and vertical for narrow screens."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import chain, starmap
from statistics import fmean

from sealrun.contracts.report import NodeReport

MAX_NODES, MAX_VERTICES_AND_EDGES = 120, 800
WIDTH, HEIGHT, GAP, LAYER_GAP, MARGIN = 148, 48, 12, 32, 4
LOOP_DEPTH, LOOP_CLEARANCE = 18, 8

Vertex = tuple[str, int]
"""(node, layer): the node itself in its own layer, or a waypoint of its edges in a later layer."""
Point = tuple[float, float]
"""(main axis, cross axis). Layers advance along the main axis."""


@dataclass(frozen=True)
class GraphLayout:
    width: float
    height: float
    boxes: dict[str, tuple[float, float]]
    edges: list[tuple[str, bool]]
    """An SVG path, and whether it ends at a node."""
    loops: dict[str, list[Point]]
    """Send-back polylines by source node. Each starts at its target, so that overlapping dashes align."""


def compute_layouts(nodes: Mapping[str, NodeReport]) -> tuple[GraphLayout, GraphLayout] | None:
    """Return the horizontal and vertical layouts, or None for an empty graph or one over the size limits."""
    if not 0 < len(nodes) <= MAX_NODES:
        return None
    depth: dict[str, int] = {}
    for name in TopologicalSorter({name: node.needs for name, node in nodes.items()}).static_order():
        depth[name] = max((depth[need] + 1 for need in nodes[name].needs), default=0)
    predecessors = {
        (name, depth[name]): [(need, depth[name] - 1) for need in nodes[name].needs] for name in nodes
    }
    for name, node in nodes.items():
        for need in node.needs:
            predecessors |= {
                (need, layer): [(need, layer - 1)] for layer in range(depth[need] + 1, depth[name])
            }
    if len(predecessors) + sum(map(len, predecessors.values())) > MAX_VERTICES_AND_EDGES:
        return None
    targets = {name: node.sends_back_to for name, node in nodes.items() if node.sends_back_to}
    horizontal = _compute_layout(predecessors, depth, targets, is_vertical=False)
    return horizontal, _compute_layout(predecessors, depth, targets, is_vertical=True)


def _compute_layout(
    predecessors: dict[Vertex, list[Vertex]],
    depth: dict[str, int],
    targets: dict[str, str],
    *,
    is_vertical: bool,
) -> GraphLayout:
    length, breadth = (HEIGHT, WIDTH) if is_vertical else (WIDTH, HEIGHT)
    cross_positions = _compute_cross_positions(predecessors, depth, breadth)
    low, high = min(cross_positions.values()) - breadth / 2, max(cross_positions.values()) + breadth / 2

    def to_coordinates(main_position: float, cross_position: float) -> tuple[float, float]:
        x, y = round(main_position + MARGIN, 1), round(cross_position - low + MARGIN, 1)
        return (y, x) if is_vertical else (x, y)

    boxes, edges = {}, []
    for vertex, origins in predecessors.items():
        name, layer = vertex
        start, cross_position = layer * (length + LAYER_GAP), cross_positions[vertex]
        is_node = depth[name] == layer
        if is_node:
            boxes[name] = to_coordinates(start, cross_position - breadth / 2)
        for origin in origins:
            bend = start - LAYER_GAP / 2
            control_points = [
                (start - LAYER_GAP, cross_positions[origin]),
                (bend, cross_positions[origin]),
                (bend, cross_position),
                (start - 6, cross_position),
                (start - 1 if is_node else start + length, cross_position),
            ]
            coordinates = ["{},{}".format(*to_coordinates(*point)) for point in control_points]
            edges.append(("M{} C{} {} {} L{}".format(*coordinates), is_node))
    sides = {
        name: (layer * (length + LAYER_GAP), cross_positions[name, layer] + breadth / 2)
        for name, layer in depth.items()
    }
    loops = _route_loops(targets, sides, length, high)
    corners = [(max(depth.values()) * (length + LAYER_GAP) + length, high), *chain(*loops.values())]
    width, height = to_coordinates(*(max(axis) + MARGIN for axis in zip(*corners, strict=True)))
    polylines = {name: list(starmap(to_coordinates, loop)) for name, loop in loops.items()}
    return GraphLayout(width, height, boxes, edges, polylines)


def _route_loops(
    targets: dict[str, str], sides: Mapping[str, Point], length: int, boundary: float
) -> dict[str, list[Point]]:
    """Route each send-back edge outside `boundary`. `sides` has the corner of each box that faces it."""
    outermost = dict(sorted(sides.values()))
    # One track per target. Later targets get inner tracks, so that nested loops do not cross.
    tracks = sorted(dict.fromkeys(targets.values()), key=sides.__getitem__, reverse=True)

    def route_to_track(name: str, fraction: float, track: float) -> list[Point]:
        start, side = sides[name]
        port = start + length * fraction
        if side == outermost[start]:
            return [(port, side + 1), (port, track)]
        gap, clearance = start + length + LAYER_GAP * fraction / 2, side + LOOP_CLEARANCE
        return [(port, side + 1), (port, clearance), (gap, clearance), (gap, track)]

    loops = {}
    for name, target in targets.items():
        track = boundary + LOOP_DEPTH + tracks.index(target) * GAP
        loops[name] = route_to_track(target, 0.3, track) + route_to_track(name, 0.7, track)[::-1]
    return loops


def _compute_cross_positions(
    predecessors: dict[Vertex, list[Vertex]], depth: dict[str, int], breadth: int
) -> dict[Vertex, float]:
    """Return each vertex's cross-axis position. A layer is sorted by, and centred on, its predecessors."""
    layers = defaultdict(list)
    for vertex in predecessors:
        layers[vertex[1]].append(vertex)
    cross_positions: dict[Vertex, float] = {}
    for layer in sorted(layers):
        barycenters = {
            vertex: fmean([cross_positions[o] for o in predecessors[vertex]] or [0])
            for vertex in layers[layer]
        }
        packed, offset = {}, 0.0
        for vertex in sorted(barycenters, key=barycenters.__getitem__):
            size = (breadth if depth[vertex[0]] == layer else 0) + GAP
            packed[vertex], offset = offset + size / 2, offset + size
        anchors = [vertex for vertex in barycenters if depth[vertex[0]] == layer]
        direct = {
            vertex: [cross_positions[o] for o in predecessors[vertex] if depth[o[0]] == o[1]]
            for vertex in anchors
        }
        shift = fmean(fmean(direct[vertex] or [0]) - packed[vertex] for vertex in anchors)
        cross_positions |= {vertex: cross_position + shift for vertex, cross_position in packed.items()}
    return cross_positions
