"""Incremental formatting of an agent's stored JSON event log as human-readable text."""

import json
from contextlib import suppress

from sealrun.adapters.engines.notes import LogEntry
from sealrun.adapters.engines.registry import load_available_engines

MAX_LINE_BYTES, MAX_DISPLAYED_BYTES = 4 * 2**20, 4000
_VERBATIM_PREFIX = "│"


class LogFormatter:
    """Buffers at most one line. Model output is indented, so that it cannot imitate a prefixed line.

    A log does not identify its engine, and after a fallback it contains the events of two engines. So each
    event is formatted by the first engine that recognizes it. Any other line is displayed verbatim.
    """

    def __init__(self) -> None:
        self._engines = load_available_engines()
        self._line = bytearray()
        self._has_unterminated_line = False
        self._last_entry: LogEntry | None = None

    def feed(self, chunk: bytes) -> bytes:
        *line_endings, remainder = chunk.split(b"\n")
        text = "".join(map(self._end_line, line_endings))
        self._append_to_line(remainder)
        return text.encode(errors="backslashreplace")

    def finish(self) -> bytes:
        return self.feed(b"\n") + b"\n" * self._has_unterminated_line

    def _append_to_line(self, chunk: bytes) -> None:
        self._line += chunk[: MAX_LINE_BYTES + 1 - len(self._line)]

    def _end_line(self, line_ending: bytes) -> str:
        self._append_to_line(line_ending)
        line, self._line = self._line, bytearray()
        # Unterminated stderr output may precede the event on the same line.
        leading_text, brace, event = line.partition(b'{"')
        entries = self._parse_entries(brace + event) if brace and len(line) <= MAX_LINE_BYTES else None
        if entries is None:
            leading_text, entries = line, []
        return "".join(map(self._format_entry, _build_verbatim_entries(leading_text) + entries))

    def _parse_entries(self, data: bytearray) -> list[LogEntry] | None:
        try:
            event = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        for engine in self._engines:
            with suppress(Exception):  # Another engine's event, a malformed event, or a plugin bug.
                if (entries := engine.narrate(event)) is not None:
                    return entries
        return None

    def _format_entry(self, entry: LogEntry) -> str:
        is_duplicate, self._last_entry = entry == self._last_entry, entry
        # Most CLIs report their last error twice.
        if not entry.text or (is_duplicate and entry.prefix == "✗"):
            return ""
        if entry.prefix:
            text = "\n" * self._has_unterminated_line + f"{entry.prefix} {entry.text}\n"
        else:
            body = entry.text.removesuffix("\n")
            indent = "" if self._has_unterminated_line else "  "
            text = indent + body.replace("\n", "\n  ") + entry.text[len(body) :]
        self._has_unterminated_line = not text.endswith("\n")
        return text


def _build_verbatim_entries(line: bytearray) -> list[LogEntry]:
    text = line[:MAX_DISPLAYED_BYTES].decode(errors="backslashreplace").rstrip()
    suffix = "… (--raw has the rest)" if len(line) > MAX_DISPLAYED_BYTES else ""
    return [LogEntry(_VERBATIM_PREFIX, text + suffix)] if text else []
