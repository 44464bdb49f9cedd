"""Build one file's diff as paginated table rows."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import NamedTuple

from markupsafe import Markup

from sealrun.adapters.diffs.review import FileReview, Line
from sealrun.contracts.change import FileChange
from sealrun.hosts.changes import Change
from sealrun.hosts.review.highlighting import Spans, Tokens, find_changed_words, render_line, tokenize_lines
from sealrun.hosts.review.images import load_images

LINES_PER_PAGE = 1_000


class Cell(NamedTuple):
    line: Line
    html: Markup


class Block(NamedTuple):
    """A group of context lines, a replacement of `old` by `new`, or a `gap` of omitted lines."""

    old: list[Cell]
    new: list[Cell]
    is_context: bool = False
    gap: int = 0

    @property
    def pairs(self) -> Iterator[tuple[Cell | None, Cell | None]]:
        return zip_longest(self.old, self.new)


@dataclass(frozen=True)
class Diff:
    review: FileReview
    images: list[tuple[str, str, int]]
    blocks: list[Block]
    next_start: int
    remaining_line_count: int


async def build_diff(change: Change, file: FileChange, *, start: int = 0, expanded: bool = False) -> Diff:
    review = await asyncio.to_thread(change.review, file)
    images = [] if start else await asyncio.to_thread(load_images, change, file, review)
    old, new = await asyncio.to_thread(_read_both_sides, change, file, review)
    entries = list(_iter_entries(review, new, expanded))
    page = entries[start : start + LINES_PER_PAGE]
    lines = [entry for entry in page if isinstance(entry, Line)]
    last_removed_line = max((line.old or 0 for line in lines if not line.new), default=0)
    old_tokens = tokenize_lines(file.path, old, last_removed_line)
    new_tokens = tokenize_lines(file.path, new, max((line.new or 0 for line in lines), default=0))
    blocks = await asyncio.to_thread(list, _iter_blocks(page, old_tokens, new_tokens))
    remaining = sum(isinstance(entry, Line) for entry in entries[start + LINES_PER_PAGE :])
    return Diff(review, images, blocks, start + LINES_PER_PAGE, remaining)


def _read_both_sides(change: Change, file: FileChange, review: FileReview) -> tuple[list[str], list[str]]:
    """Return all old and new lines. A hunk can start inside a string, so it cannot be lexed in isolation."""

    def read_lines(digest: str | None) -> list[str]:
        if not digest or not review.hunks or review.content != "text":
            return []
        as_new_file = change.review(FileChange.from_raw_path(file.raw_path, None, (digest, "100644")))
        return [line.text for hunk in as_new_file.hunks for line in hunk.lines]

    return read_lines(file.before), read_lines(file.after)


def _iter_entries(review: FileReview, new: list[str], expanded: bool) -> Iterator[Line | int]:
    """Yield the lines to display. An integer is a count of omitted context lines."""
    old_line_number = new_line_number = 0

    def iter_context(count: int) -> Iterator[Line | int]:
        if expanded:
            for i in range(1, count + 1):
                yield Line("context", old_line_number + i, new_line_number + i, new[new_line_number + i - 1])
        elif count > 0:
            yield count

    for hunk in review.hunks:
        gap = hunk.new_start - bool(hunk.new_count) - new_line_number
        yield from iter_context(gap)
        yield from hunk.lines
        old_line_number += gap + hunk.old_count
        new_line_number += gap + hunk.new_count
    yield from iter_context(len(new) - new_line_number)


def _iter_blocks(
    page: list[Line | int], old_tokens: list[Tokens], new_tokens: list[Tokens]
) -> Iterator[Block]:
    def build_cell(line: Line, changed_spans: Spans) -> Cell:
        tokens, number = (new_tokens, line.new) if line.new else (old_tokens, line.old or 0)
        line_tokens = tokens[number - 1] if number <= len(tokens) else []
        return Cell(line, render_line(line.text, line_tokens, changed_spans))

    for is_context, group in groupby(page, key=lambda e: None if isinstance(e, int) else e.kind == "context"):
        entries = list(group)
        lines = [entry for entry in entries if isinstance(entry, Line)]
        if is_context is None:
            yield Block([], [], gap=sum(entry for entry in entries if isinstance(entry, int)))
        elif is_context:
            cells = [build_cell(line, []) for line in lines]
            yield Block(cells, cells, is_context=True)
        else:
            old, new = [line for line in lines if line.old], [line for line in lines if line.new]
            span_pairs = [find_changed_words(a.text, b.text) for a, b in zip(old, new, strict=False)]
            span_pairs += [([], [])] * abs(len(old) - len(new))
            yield Block(
                [build_cell(line, spans[0]) for line, spans in zip(old, span_pairs, strict=False)],
                [build_cell(line, spans[1]) for line, spans in zip(new, span_pairs, strict=False)],
            )
