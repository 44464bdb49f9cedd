"""The review diff of one changed file, computed from the stored content that will be written.

Control characters in every returned string are escaped. A web page must still apply HTML escaping.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sealrun.adapters.diffs.hunks import MAX_TEXT_BYTES, Block, compute_hunks
from sealrun.adapters.stores.base import Store
from sealrun.contracts.change import SYMLINK_MODE, FileChange
from sealrun.contracts.display import escape_unprintable

MAX_LINES = 100_000
_LINE_PATTERN = re.compile(r"[^\n]*\n|[^\n]+")
_UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")
_UTF16_BOMS = ((codecs.BOM_UTF16_LE, "UTF-16LE"), (codecs.BOM_UTF16_BE, "UTF-16BE"))

ContentKind = Literal["text", "link", "binary", "too large", "unchanged"]


class Line(NamedTuple):
    """`text` lacks the final LF. A CR before it shows as `\\r`, unless every line on both sides has one."""

    kind: Literal["context", "added", "removed"]
    old: int | None
    new: int | None
    text: str
    no_newline: bool = False


@dataclass(frozen=True)
class Hunk:
    old_start: int
    old_count: int
    new_start: int
    new_count: int
    lines: tuple[Line, ...]

    @property
    def header(self) -> str:
        return f"@@ -{self.old_start},{self.old_count} +{self.new_start},{self.new_count} @@"


@dataclass(frozen=True)
class FileReview:
    """A renderer must display all `notes`: they describe changes that the hunks do not show."""

    path: str
    kind: Literal["created", "deleted", "edited", "mode"]
    content: ContentKind
    notes: tuple[str, ...]
    before_size: int | None
    after_size: int | None
    added: int = 0
    removed: int = 0
    hunks: tuple[Hunk, ...] = ()


class _Side(NamedTuple):
    content: ContentKind = "text"
    size: int | None = None
    text: str = ""
    encoding: str | None = None


def review_file(store: Store, change: FileChange) -> FileReview:
    path, notes = escape_unprintable(change.path).replace("\t", "\\t"), list(_iter_mode_notes(change))
    is_link = SYMLINK_MODE in (change.before_mode, change.after_mode)
    if change.before == change.after and not is_link:
        size = store.get_size(change.before) if change.before else None
        return FileReview(path, "mode", "unchanged", tuple(notes), size, size)
    kind: Literal["created", "deleted", "edited"]
    kind = "created" if not change.before else "edited" if change.after else "deleted"
    old, new = _read_side(store, change.before), _read_side(store, change.after)
    content: ContentKind = "link" if is_link else "text"
    if omitted_kinds := [side.content for side in (new, old) if side.content != "text"]:
        content = omitted_kinds[0]
        notes += _iter_omission_notes(change, old, new)
        if new.content != "text" or not new.text:
            return FileReview(path, kind, content, tuple(notes), old.size, new.size)
    only_endings_differ = (
        kind == "edited" and not omitted_kinds and _differs_only_in_line_endings(old.text, new.text)
    )
    notes += _iter_text_notes(old, new, only_endings_differ)
    file_hunks = tuple(_build_hunks(old.text, new.text, replace_all=is_link))
    kinds = [line.kind for hunk in file_hunks for line in hunk.lines]
    counts = kinds.count("added"), kinds.count("removed")
    return FileReview(path, kind, content, tuple(notes), old.size, new.size, *counts, file_hunks)


def _read_side(store: Store, digest: str | None) -> _Side:
    if not digest:
        return _Side()
    size = store.get_size(digest)
    if size > MAX_TEXT_BYTES:
        return _Side("too large", size)
    text, encoding = _decode_text(store.get(digest))
    # A script with a NUL byte can still run, so a single NUL must not hide it as binary.
    if "\0" in text and (text.count("\0") + len(_UNDECODED_BYTE.findall(text))) * 10 > len(text):
        return _Side("binary", size)
    return _Side("too large", size) if text.count("\n") > MAX_LINES else _Side("text", size, text, encoding)


def _decode_text(data: bytes) -> tuple[str, str]:
    try:
        for bom, encoding in _UTF16_BOMS:
            if data.startswith(bom) and b"\0" in data:  # Otherwise a BOM could disguise an ASCII script.
                return data[len(bom) :].decode(encoding), encoding
        return data.decode(), "UTF-8 with a byte-order mark" if data.startswith(codecs.BOM_UTF8) else "UTF-8"
    except UnicodeDecodeError:
        return data.decode(errors="surrogateescape"), "not UTF-8 (other bytes show as \\xNN)"


def _iter_mode_notes(change: FileChange) -> Iterator[str]:
    before, after = change.before_mode, change.after_mode
    if before and after and before != after:
        yield f"{_describe_mode(before)} becomes {_describe_mode(after)}"
    elif (mode := after or before) and (mode == SYMLINK_MODE or (not before and mode != "100644")):
        yield _describe_mode(mode)


def _describe_mode(mode: str) -> str:
    if mode == SYMLINK_MODE:
        return "symbolic link"
    return f"{'executable ' if int(mode, 8) & 0o111 else ''}file with mode {mode[3:]}"


def _iter_omission_notes(change: FileChange, old: _Side, new: _Side) -> Iterator[str]:
    for name, side, digest in (("before", old, change.before), ("after", new, change.after)):
        if digest and (side.content != "text" or new.content != "text"):
            reason = "" if side.content == "text" else f"{side.content}, "
            yield f"{name}: {reason}not shown ({side.size:,} bytes, {digest})"


def _iter_text_notes(old: _Side, new: _Side, only_endings_differ: bool) -> Iterator[str]:
    if old.encoding and new.encoding and old.encoding != new.encoding:
        yield f"encoding: {old.encoding} becomes {new.encoding}"
    elif (encoding := new.encoding or old.encoding) not in (None, "UTF-8"):
        yield f"encoding: {encoding}"
    before, after = _detect_line_endings(old.text), _detect_line_endings(new.text)
    if only_endings_differ:
        yield "only line ends change"
    if before and after and before != after:
        yield f"line ends: {before} becomes {after}"
    elif (before or after) not in (None, "LF"):
        yield f"line ends: {before or after}"
    if not old.size and not new.size:
        yield "empty file"


def _detect_line_endings(text: str) -> str | None:
    line_count, crlf_count = text.count("\n"), text.count("\r\n")
    if not crlf_count:
        return "LF" if line_count else None
    return "CRLF" if crlf_count == line_count else "mixed"


def _differs_only_in_line_endings(old: str, new: str) -> bool:
    return old != new and len({text.replace("\r\n", "\n").removesuffix("\n") for text in (old, new)}) == 1


def _build_hunks(old_text: str, new_text: str, *, replace_all: bool) -> Iterator[Hunk]:
    """Yield the hunks. `replace_all` is for symlinks: a target never equals a file with the same bytes."""
    old, new = _LINE_PATTERN.findall(old_text), _LINE_PATTERN.findall(new_text)
    is_crlf = {_detect_line_endings(old_text), _detect_line_endings(new_text)} <= {"CRLF", None}
    ending = "\r\n" if is_crlf else "\n"
    hunks = [[Block(False, range(len(old)), range(len(new)))]] if replace_all else compute_hunks(old, new)
    for blocks in hunks:
        lines = tuple(line for block in blocks for line in _iter_block_lines(block, old, new, ending))
        first, last = blocks[0], blocks[-1]
        old_count, new_count = last.old.stop - first.old.start, last.new.stop - first.new.start
        starts = first.old.start + bool(old_count), first.new.start + bool(new_count)
        yield Hunk(starts[0], old_count, starts[1], new_count, lines)


def _iter_block_lines(block: Block, old: list[str], new: list[str], ending: str) -> Iterator[Line]:
    if block.is_equal:
        for i, j in zip(block.old, block.new, strict=True):
            yield Line("context", i + 1, j + 1, *_escape_line(old[i], ending))
        return
    yield from (Line("removed", i + 1, None, *_escape_line(old[i], ending)) for i in block.old)
    yield from (Line("added", None, j + 1, *_escape_line(new[j], ending)) for j in block.new)


def _escape_line(line: str, ending: str) -> tuple[str, bool]:
    text = _UNDECODED_BYTE.sub(lambda match: f"\\x{ord(match[0]) - 0xDC00:02x}", line.removesuffix(ending))
    return escape_unprintable(text), not line.endswith("\n")
