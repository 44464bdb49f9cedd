"""Line diff with a cost limit. Above the limit, the hunks are still correct but not minimal."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

MAX_TEXT_BYTES = 4 * 2**20
CONTEXT_LINES = 3
_COST_PER_LINE = 30

Lines = Sequence[Hashable]
IndexPair = tuple[int, int]


class Block(NamedTuple):
    """A range of equal lines, or a range of old lines and their replacement. Indexes start at 0."""

    is_equal: bool
    old: range
    new: range


def split_lines(data: bytes) -> list[bytes]:
    """Split `data` at LF only, keeping the line terminators."""
    return io.BytesIO(data).readlines()


def compute_hunks(old: Lines, new: Lines) -> Iterator[list[Block]]:
    hunk: list[Block] = []
    for change in _iter_changed_blocks(old, new):
        if hunk and change.old.start - hunk[-1].old.stop > 2 * CONTEXT_LINES:
            yield [*hunk, _make_equal_block(hunk[-1].old.stop, hunk[-1].new.stop, CONTEXT_LINES)]
            hunk = []
        gap = change.old.start - hunk[-1].old.stop if hunk else min(CONTEXT_LINES, change.old.start)
        hunk += [_make_equal_block(change.old.start - gap, change.new.start - gap, gap), change]
    if hunk:
        context_length = min(CONTEXT_LINES, len(old) - hunk[-1].old.stop)
        yield [*hunk, _make_equal_block(hunk[-1].old.stop, hunk[-1].new.stop, context_length)]


def _make_equal_block(old_start: int, new_start: int, length: int) -> Block:
    return Block(True, range(old_start, old_start + length), range(new_start, new_start + length))


def _iter_changed_blocks(old: Lines, new: Lines) -> Iterator[Block]:
    """Yield the changed blocks by patience diff: split at unique common lines, then diff each gap."""
    budget = _CostBudget(20_000 + _COST_PER_LINE * min(len(old) + len(new), 100_000))
    pending = [(0, len(old), 0, len(new))]
    while pending:
        a, a_end, b, b_end = pending.pop()
        while a < a_end and b < b_end and old[a] == new[b]:
            a, b = a + 1, b + 1
        while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
            a_end, b_end = a_end - 1, b_end - 1
        matches: list[IndexPair] = []
        if a < a_end and b < b_end and budget.spend(a_end - a + b_end - b):
            old_lines, new_lines = old[a:a_end], new[b:b_end]
            matches = _find_unique_matches(old_lines, new_lines)
            matches = matches or _find_myers_matches(old_lines, new_lines, budget)
        if matches:
            for i, j in reversed(matches):
                if (a + i + 1, b + j + 1) != (a_end, b_end):
                    pending.append((a + i + 1, a_end, b + j + 1, b_end))
                a_end, b_end = a + i, b + j
            pending.append((a, a_end, b, b_end))
        elif a < a_end or b < b_end:
            yield Block(False, range(a, a_end), range(b, b_end))


class _CostBudget:
    def __init__(self, limit: int) -> None:
        self._remaining = limit

    def spend(self, amount: int) -> bool:
        self._remaining -= amount
        return self._remaining > 0


def _find_unique_matches(old: Lines, new: Lines) -> list[IndexPair]:
    """Return the longest increasing subsequence of the lines that occur exactly once on each side."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {line: j for j, line in enumerate(new) if new_counts[line] == 1 and old_counts[line] == 1}
    pairs = [(i, new_indexes[line]) for i, line in enumerate(old) if line in new_indexes]
    tails: list[int] = []
    previous = {}
    for _, j in pairs:
        length = bisect_left(tails, j)
        previous[j] = tails[length - 1] if length else -1
        tails[length : length + 1] = [j]
    chain = set()
    j = tails[-1] if tails else -1
    while j >= 0:
        chain.add(j)
        j = previous[j]
    return [pair for pair in pairs if pair[1] in chain]


def _find_myers_matches(old: Lines, new: Lines, budget: _CostBudget) -> list[IndexPair]:
    """Return the matching lines by Myers' algorithm, or [] if it would exceed the cost limit."""
    if set(old).isdisjoint(new):
        return []
    rounds = [{1: 0}]
    while len(rounds) < 500 and budget.spend(len(rounds)):
        furthest, edit_count = {}, len(rounds) - 1
        for diagonal in range(-edit_count, edit_count + 1, 2):
            i = start = _find_predecessor(rounds[-1], diagonal)[1]
            while i < len(old) and 0 <= i - diagonal < len(new) and old[i] == new[i - diagonal]:
                i += 1
            if not budget.spend(i - start):
                return []
            furthest[diagonal] = i
            if i >= len(old) and i - diagonal >= len(new):
                return _backtrack_matches(rounds, diagonal, i)
        rounds.append(furthest)
    return []


def _find_predecessor(previous_round: dict[int, int], diagonal: int) -> IndexPair:
    """Return the adjacent diagonal that reaches furthest into `diagonal`, and the old index it reaches."""
    inserted, deleted = previous_round.get(diagonal + 1, -1), previous_round.get(diagonal - 1, -2) + 1
    return (diagonal + 1, inserted) if inserted >= deleted else (diagonal - 1, deleted)


def _backtrack_matches(rounds: list[dict[int, int]], diagonal: int, end: int) -> list[IndexPair]:
    matches: list[IndexPair] = []
    for previous_round in reversed(rounds):
        origin, start = _find_predecessor(previous_round, diagonal)
        matches += ((i, i - diagonal) for i in reversed(range(start, end)))
        diagonal, end = origin, previous_round[origin]
    return matches[::-1]
