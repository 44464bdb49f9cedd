"""Topological sort of a graph's nodes, with cycle detection and ancestor sets."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

from sealrun.contracts.planner.errors import GraphError


class NodeOrder:
    """Node names in topological order. Sets of nodes are bit masks, which scales to 10,000 nodes."""

    def __init__(self, needs: Mapping[str, Sequence[str]]) -> None:
        self.names = _sort_topologically(needs)
        self._index_by_name = {name: index for index, name in enumerate(self.names)}
        self.ancestors: dict[str, int] = {}
        self.ancestors_and_self: dict[str, int] = {}
        for index, name in enumerate(self.names):
            mask = 0
            for need in needs[name]:
                mask |= self.ancestors_and_self[need]
            self.ancestors[name], self.ancestors_and_self[name] = mask, mask | 1 << index

    def comes_before(self, ancestor: str, descendant: str) -> bool:
        return bool(self.ancestors[descendant] >> self._index_by_name[ancestor] & 1)

    def to_mask(self, names: Iterable[str]) -> int:
        return sum(1 << self._index_by_name[name] for name in names)

    def get_last_name(self, mask: int) -> str:
        return self.names[mask.bit_length() - 1]


def _sort_topologically(needs: Mapping[str, Sequence[str]]) -> list[str]:
    names = list(needs)
    unmet_need_counts = {name: len(needs[name]) for name in names}
    dependants: dict[str, list[int]] = {name: [] for name in names}
    for index, name in enumerate(names):
        for need in needs[name]:
            dependants[need].append(index)
    ready = [index for index, name in enumerate(names) if not unmet_need_counts[name]]
    order = []
    while ready:
        order.append(names[heapq.heappop(ready)])
        for index in dependants[order[-1]]:
            unmet_need_counts[names[index]] -= 1
            if not unmet_need_counts[names[index]]:
                heapq.heappush(ready, index)
    if len(order) < len(names):
        cycle = _find_cycle(needs, unmet_need_counts)
        message = f"a cycle: {' needs '.join(cycle)}; to repeat work, use send_back"
        raise GraphError([(("nodes", cycle[0], "needs"), message)])
    return order


def _find_cycle(needs: Mapping[str, Sequence[str]], unmet_need_counts: Mapping[str, int]) -> list[str]:
    visit_order: dict[str, int] = {}
    name = next(name for name in needs if unmet_need_counts[name])
    while name not in visit_order:
        visit_order[name] = len(visit_order)
        name = next(need for need in needs[name] if unmet_need_counts[need])
    return [*list(visit_order)[visit_order[name] :], name]
