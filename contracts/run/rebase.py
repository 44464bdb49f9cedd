"""The state transition of a rebase: which trees of a run it needs, and their replacement."""

from collections.abc import Iterator, Mapping, Sequence

from sealrun.contracts.change import Tree
from sealrun.contracts.planner.topology import find_reachable, map_dependants
from sealrun.contracts.run.state import RunState


def find_all_trees(state: RunState) -> set[Tree]:
    trees = {
        tree for name, node in state.nodes.items() for tree in (*node.trees, *_iter_input_trees(state, name))
    }
    return trees | {state.latest_tree} if state.latest_tree else trees


def find_required_trees(state: RunState) -> set[Tree]:
    """Return the trees that the run continues from. A conflict in one of them fails the rebase."""
    return {tree for name in _find_contributing_nodes(state) for tree in _iter_input_trees(state, name)}


def replace_trees(state: RunState, rebased_trees: Mapping[Tree, Tree], new_base: Tree) -> None:
    """Make `new_base` the snapshot of `state`, and replace each of its trees by `rebased_trees[tree]`."""
    contributing_nodes = _find_contributing_nodes(state)
    for name, node in state.nodes.items():
        node.trees = [rebased_trees[tree] for tree in node.trees]
        if node.status == "pending":
            node.own_tree = node.own_tree and rebased_trees[node.own_tree]
            is_on_old_base = len(node.trees) == 1 and node.trees[0].snapshot != new_base.snapshot
            is_excluded = is_on_old_base and name not in contributing_nodes
            if is_excluded and state.plan.nodes[name].definition.pick is None:
                # Some of its `needs` may be rebased, and could no longer be merged with the others.
                node.own_tree = node.trees[0]
            if node.work:
                node.work.tree = rebased_trees[node.work.tree]
                for outcome in node.work.done.values():
                    outcome.tree = outcome.tree and rebased_trees[outcome.tree]
    state.latest_tree = state.latest_tree and rebased_trees[state.latest_tree]
    state.snapshot = new_base


def _find_contributing_nodes(state: RunState) -> dict[str, None]:
    """Return the nodes whose trees reach a sink of the graph: all except those that a `pick` excluded."""
    sink_nodes = [name for name, dependants in map_dependants(state.plan).items() if not dependants]
    return find_reachable({name: _list_source_nodes(state, name) for name in state.nodes}, sink_nodes)


def _list_source_nodes(state: RunState, name: str) -> Sequence[str]:
    """Return the `needs` whose trees node `name` receives. An unevaluated `pick` may select any of them."""
    planned_node, trees = state.plan.nodes[name], state.nodes[name].trees
    if planned_node.definition.pick is None or not trees:
        return planned_node.needs
    return [need for need in planned_node.needs if state.nodes[need].trees == trees] or planned_node.needs


def _iter_input_trees(state: RunState, name: str) -> Iterator[Tree]:
    node = state.nodes[name]
    if node.status != "pending":
        return
    if node.own_tree:
        yield node.own_tree
    else:
        sources = (state.nodes[need] for need in _list_source_nodes(state, name))
        yield from (tree for source in sources if source.status != "pending" for tree in source.trees)
    if node.work:
        yield node.work.tree
        yield from (outcome.tree for outcome in node.work.done.values() if outcome.tree)
