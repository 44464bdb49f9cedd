"""Redaction of secrets that an engine streams in chunks across several events, before they are logged."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from sealrun.adapters.processes.redaction import StreamRedactor

_MAX_LINE_BYTES = 1 << 20


class ChunkRedactor:
    """Buffers events whose text may start a secret. On a match, merges them into one redacted event.

    The caller may add to `secrets` between calls.
    """

    def __init__(self, fields: Mapping[str, str], secrets: Collection[str]) -> None:
        self._fields, self._secrets = fields, secrets
        self._line = bytearray()
        self._redactor = StreamRedactor(secrets)
        self._last_event: dict[str, Any] = {}
        self._pending_lines, self._original_text, self._redacted_text = bytearray(), bytearray(), bytearray()

    def feed(self, data: bytes) -> bytes:
        output = bytearray()
        for part in data.splitlines(keepends=True):
            self._line += part
            if part.endswith(b"\n") or len(self._line) > _MAX_LINE_BYTES:
                output += self._end_line()
        return bytes(output)

    def finish(self) -> bytes:
        return self._end_line() + self._end_text()

    def _end_line(self) -> bytes:
        line, self._line = bytes(self._line), bytearray()
        if (event := self._parse_chunk_event(line)) is None:
            return self._end_text() + line
        output = self._end_text() if event["type"] != self._last_event.get("type") else b""
        text = event[self._fields[event["type"]]].encode(errors="replace")
        self._last_event = event
        self._pending_lines += line
        self._original_text += text
        self._redacted_text += self._redactor.feed(text)
        return output + (b"" if self._redactor.has_buffered_text else self._flush_pending())

    def _parse_chunk_event(self, line: bytes) -> dict[str, Any] | None:
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            event: dict[str, Any] = json.loads(line)
            if isinstance(event[self._fields[event["type"]]], str):
                return event
        return None

    def _end_text(self) -> bytes:
        if not self._last_event:
            return b""
        self._redacted_text += self._redactor.finish()
        output = self._flush_pending()
        self._last_event, self._redactor = {}, StreamRedactor(self._secrets)
        return output

    def _flush_pending(self) -> bytes:
        output = bytes(self._pending_lines)
        if self._redacted_text != self._original_text:
            text_field = self._fields[self._last_event["type"]]
            merged_event = self._last_event | {text_field: self._redacted_text.decode(errors="replace")}
            output = json.dumps(merged_event).encode() + b"\n"
        self._pending_lines, self._original_text, self._redacted_text = bytearray(), bytearray(), bytearray()
        return output
