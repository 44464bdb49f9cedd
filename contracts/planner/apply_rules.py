"""Graph rules for apply nodes: each has exactly one approval, and none can write during a loop."""

from collections.abc import Iterator, Mapping

from sealrun.contracts.display import format_suggestion
from sealrun.contracts.graph import Node
from sealrun.contracts.planner.errors import Problem
from sealrun.contracts.planner.node_order import NodeOrder


class ApplyRules:
    def __init__(self, nodes: Mapping[str, Node], order: NodeOrder) -> None:
        self._nodes, self._order = nodes, order
        self._apply_names = [name for name in order.names if nodes[name].apply]
        self._approve_mask = order.to_mask(name for name, node in nodes.items() if node.approve)
        self._modifier_mask = order.to_mask(
            name for name, n in nodes.items() if n.access == "write" or n.pick
        )
        self.approval_by_apply: dict[str, str] = {}
        self.apply_by_approval: dict[str, str] = {}

    def check(self) -> Iterator[Problem]:
        """Yield each violation of the rules. Also populate `approval_by_apply` and `apply_by_approval`."""
        for apply in self._apply_names:
            yield from self._check_apply(apply)
        yield from self._check_loops()

    def _check_apply(self, apply: str) -> Iterator[Problem]:
        order, location = self._order, ("nodes", apply, "apply")
        if not (preceding_approvals := order.ancestors[apply] & self._approve_mask):
            yield location, "an apply needs an approve node before it"
            return
        approve = self.approval_by_apply[apply] = order.get_last_name(preceding_approvals)
        uncovered = order.ancestors_and_self[apply] & ~order.ancestors_and_self[approve]
        if other_approvals := uncovered & self._approve_mask:
            approval_names = f"{order.get_last_name(other_approvals)!r} and {approve!r}"
            hint = "make one need the other, or use one with a quorum"
            yield location, f"{approval_names} both precede this apply; {hint}"
        elif late_modifiers := uncovered & self._modifier_mask:
            modifier = order.get_last_name(late_modifiers)
            yield location, f"{modifier!r} could alter the change after {approve!r}; put it before that"
        if (first_apply := self.apply_by_approval.setdefault(approve, apply)) != apply:
            hint = "add another approve"
            yield location, f"an approval is used once, and {first_apply!r} uses {approve!r}; {hint}"
        if self._nodes[approve].allow_failure:
            yield ("nodes", approve, "allow_failure"), f"this would let {apply!r} run after a denial"

    def _check_loops(self) -> Iterator[Problem]:
        loops = {name: node.send_back.to for name, node in self._nodes.items() if node.send_back}
        downstream_applies = self._compute_downstream_applies() if loops else {}
        for sender, target in loops.items():
            location = ("nodes", sender, "send_back", "to")
            if target not in self._nodes:
                yield location, f"there is no node {target!r}{format_suggestion(target, self._nodes)}"
            elif target != sender and not self._order.comes_before(target, sender):
                yield location, f"{target!r} must be {sender!r} itself or come before it"
            elif unguarded_applies := downstream_applies[target] & ~downstream_applies[sender]:
                apply = self._apply_names[unguarded_applies.bit_length() - 1]
                hint = f"it must come after {sender!r}"
                yield location, f"{apply!r} could write before this loop has ended; {hint}"

    def _compute_downstream_applies(self) -> dict[str, int]:
        """Map each node to a bit mask of the apply nodes among itself and its descendants."""
        masks = dict.fromkeys(self._nodes, 0) | {name: 1 << bit for bit, name in enumerate(self._apply_names)}
        for name in reversed(self._order.names):
            for need in self._nodes[name].needs:
                masks[need] |= masks[name]
        return masks
