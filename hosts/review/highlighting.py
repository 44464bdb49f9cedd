"""Syntax highlighting and word-level diffs. Neither modifies a line's text."""

import contextlib
import re
import signal
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

LEXING_TIMEOUT_SECONDS = 0.25
MAX_COMPARED_CHARACTERS, MAX_HIGHLIGHTED_CHARACTERS = 300, 2_000
_WORD = re.compile(r"\w+|\s+|.")
_CSS_CLASSES = (
    *((Comment, "c"), (Keyword.Constant, "n"), (Keyword, "k"), (Operator.Word, "k"), (String, "s")),
    *((Number, "n"), (Name.Function, "f"), (Name.Class, "f"), (Name.Decorator, "f"), (Name.Builtin, "n")),
    *((Name.Exception, "n"), (Name.Tag, "t"), (Name.Attribute, "n"), (Generic.Heading, "t")),
    (Generic.Subheading, "t"),
)

Tokens = list[tuple[str, str]]
"""A CSS class and its text."""
Spans = list[tuple[int, int]]


def tokenize_lines(path: str, lines: Sequence[str], count: int) -> list[Tokens]:
    """Tokenize up to `count` lines within LEXING_TIMEOUT_SECONDS. Call it on the main thread."""
    name = PurePosixPath(path)
    lexer = _get_lexer("x" + name.suffix if name.suffix else name.name)
    token_lines: list[Tokens] = [[]]
    if lexer and count:
        with contextlib.suppress(_LexingTimeout), _limit_cpu_time(LEXING_TIMEOUT_SECONDS):
            for _, kind, text in lexer.get_tokens_unprocessed("\n".join(lines) + "\n"):
                first, *rest = text.split("\n")
                token_lines[-1].append((_get_css_class(kind), first))
                token_lines += [[(_get_css_class(kind), part)] for part in rest]
                if len(token_lines) > count:
                    break
    return token_lines[:-1]


def render_line(text: str, tokens: Tokens, changed_spans: Spans) -> Markup:
    if len(text) > MAX_HIGHLIGHTED_CHARACTERS or "".join(part for _, part in tokens) != text:
        tokens = [("", text)]
    if changed_spans:
        changed_indexes = {index for span in changed_spans for index in range(*span)}
        names = [name for name, part in tokens for _ in part]
        tokens = [(f"{name} w" if i in changed_indexes else name, text[i]) for i, name in enumerate(names)]
    html = []
    for name, group in groupby(tokens, key=lambda token: token[0]):
        part = escape("".join(part for _, part in group))
        html.append(f'<span class="{name}">{part}</span>' if name else part)
    return Markup("".join(html))


def find_changed_words(old: str, new: str) -> tuple[Spans, Spans]:
    """Return the removed and added spans, or none if the lines are too long or differ in over half."""
    if max(len(old), len(new)) > MAX_COMPARED_CHARACTERS:
        return [], []
    before, after = _WORD.findall(old), _WORD.findall(new)
    edits = [edit for edit in SequenceMatcher(None, before, after).get_opcodes() if edit[0] != "equal"]
    removed = [(len("".join(before[:i])), len("".join(before[:j]))) for _, i, j, _, _ in edits]
    added = [(len("".join(after[:i])), len("".join(after[:j]))) for _, _, _, i, j in edits]
    changed = sum(stop - start for start, stop in removed + added)
    return (removed, added) if changed * 2 <= len(old.strip()) + len(new.strip()) else ([], [])


class _LexingTimeout(BaseException):
    pass


@contextlib.contextmanager
def _limit_cpu_time(seconds: float) -> Iterator[None]:
    """Raise _LexingTimeout after `seconds` of CPU time. Only a signal interrupts regex backtracking."""
    is_active = True

    def interrupt(*_: object) -> None:
        if is_active:
            raise _LexingTimeout

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        is_active = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


@lru_cache(maxsize=256)
def _get_lexer(name: str) -> Lexer | None:
    lexer_class = find_lexer_class_for_filename(name)
    # With handlecodeblocks, importing the lexers for embedded code would count against the timeout.
    return lexer_class(handlecodeblocks=False) if lexer_class else None


@cache
def _get_css_class(kind: Any) -> str:
    return next((name for token_type, name in _CSS_CLASSES if kind in token_type), "")
