"""Formatting of untrusted text for display: escaping, truncation and suggestions for unknown names."""

import difflib
import re
import unicodedata
from collections.abc import Collection

_MAX_LISTED_CANDIDATES = 12
_MAX_LINE_LENGTH = 600
_NAMED_ESCAPES = {"\n": "\\n", "\r": "\\r"}

# Characters that Unicode classifies as printable, but that have no visible glyph.
_INVISIBLE_PATTERN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
_EMOJI_SELECTOR = "\ufe0f"


def escape_unprintable(text: str, *, keep_newlines: bool = False) -> str:
    """Escape controls, bidirectional marks, invisible characters, non-ASCII spaces and lone surrogates.

    Tabs are not escaped. The function is idempotent.
    """
    if text.isprintable() and not _INVISIBLE_PATTERN.search(text):
        return text
    exempt_chars = "\t" + _EMOJI_SELECTOR + ("\n" if keep_newlines else "")
    unprintable_chars = (
        char
        for char in set(text).difference(exempt_chars)
        if not char.isprintable() or _INVISIBLE_PATTERN.match(char)
    )
    return re.sub(
        _EMOJI_SELECTOR,
        _escape_emoji_selector,
        text.translate({ord(char): _escape_char(char) for char in unprintable_chars}),
    )


def truncate_text(text: str, max_length: int, *, keep_end: bool = False) -> str:
    """Replace what exceeds `max_length` with an ellipsis: the end of `text`, or its middle if `keep_end`."""
    if len(text) <= max_length:
        return text
    if keep_end:
        return f"{text[: max_length // 2]} … {text[-max_length // 2 :]}"
    return text[: max_length - 1] + "…"


def sanitize_line(text: str) -> str:
    """Truncate the middle of a long `text`, and escape it so that a terminal displays one literal line."""
    return escape_unprintable(truncate_text(text, _MAX_LINE_LENGTH, keep_end=True))


def find_closest_match(name: object, candidates: Collection[str]) -> str | None:
    return next(iter(difflib.get_close_matches(str(name)[:100].lower(), candidates, n=1)), None)


def format_suggestion(name: object, candidates: Collection[str]) -> str:
    """Return a message suffix for the unknown `name`: the closest of `candidates`, or all if they are few."""
    if (closest_match := find_closest_match(name, candidates)) is not None:
        return f"; did you mean {closest_match!r}?"
    return f"; choose from {', '.join(candidates)}" if 0 < len(candidates) <= _MAX_LISTED_CANDIDATES else ""


def _escape_emoji_selector(match: re.Match[str]) -> str:
    """Escape the selector unless it follows a symbol, where it only selects the emoji presentation."""
    after_symbol = match.start() and unicodedata.category(match.string[match.start() - 1]) == "So"
    return match[0] if after_symbol else _escape_char(match[0])


def _escape_char(char: str) -> str:
    code_point = ord(char)
    if code_point < 0x80:
        return _NAMED_ESCAPES.get(char, f"\\x{code_point:02x}")
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"
