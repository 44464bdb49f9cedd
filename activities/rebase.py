"""Rebases the changes of a run onto a new snapshot of the workspace."""

from collections.abc import Mapping
from pathlib import Path

from sealrun.adapters.trees.objects import TreeObjects
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.rebase import find_all_trees, find_required_trees, replace_trees
from sealrun.contracts.run.state import RunState


def rebase_run(trees: Trees, state: RunState, environment: Mapping[str, str]) -> None:
    """Rebase every tree in `state`, in place.

    Raise CONFLICT only for a tree that the run continues from. Any other conflicting tree stays unchanged.
    """
    new_base, objects = trees.take_snapshot(Path(state.workspace), environment), trees.objects
    required_trees = find_required_trees(state)
    rebased_trees: dict[Tree, Tree] = {}
    rebased_lineages: dict[str | None, str | None] = {}

    def get_lineage_depth(tree: Tree) -> int:
        return objects.get_lineage(tree.lineage).depth if tree.lineage else 0

    for old_tree in sorted(find_all_trees(state), key=get_lineage_depth):
        try:
            new_tree = trees.rebase(old_tree, new_base)
        except SealrunError as error:
            if error.code != "CONFLICT" or old_tree in required_trees:
                raise
            rebased_trees[old_tree] = old_tree
            continue
        if old_tree.lineage:
            # Preserve the lineage, or a later merge would report conflicts in the common ancestry.
            parents = _find_rebased_ancestors(objects, old_tree.lineage, rebased_lineages)
            new_tree = objects.create_descendant(
                new_tree, objects.get_change(new_tree.change), parents, salt=old_tree.lineage
            )
        rebased_trees[old_tree], rebased_lineages[old_tree.lineage] = new_tree, new_tree.lineage

    replace_trees(state, rebased_trees, new_base)


def _find_rebased_ancestors(
    objects: TreeObjects, lineage: str, rebased_lineages: dict[str | None, str | None]
) -> set[str | None]:
    """Return the rebased lineages of the nearest ancestors of `lineage` that are in `rebased_lineages`."""
    visited: set[str] = set()
    pending = list(objects.get_lineage(lineage).parents)
    while pending:
        if (ancestor := pending.pop()) not in visited:
            visited.add(ancestor)
            pending += () if ancestor in rebased_lineages else objects.get_lineage(ancestor).parents
    return {rebased_lineages[ancestor] for ancestor in visited if ancestor in rebased_lineages}
