"""Incremental parsing of a CLI's stdout and stderr bytes into JSON events for a Transcript."""

import json
from collections.abc import Iterator

from sealrun.adapters.engines.transcript import Transcript


class LineSplitter:
    """Splits only on the newline byte: U+2028 and similar separators occur unescaped in JSON strings."""

    def __init__(self) -> None:
        self.partial_line = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        complete_lines, newline, remainder = chunk.rpartition(b"\n")
        if newline:
            complete_lines, self.partial_line = b"".join((self.partial_line, complete_lines)), bytearray()
        self.partial_line += remainder
        return filter(bytes.strip, complete_lines.split(b"\n"))


class OutputParser:
    """Feeds process output to a transcript. Its buffers are bounded by the process's `max_output`."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.stderr = bytearray()
        self.preamble = bytearray()
        """Non-JSON text before the first event, such as a wrapper's banner or a usage error."""
        self.parse_error: str | None = None
        self._stdout_splitter, self._stderr_splitter = LineSplitter(), LineSplitter()
        self._document = bytearray()
        self._has_events = False

    def on_stdout(self, chunk: bytes) -> None:
        for line in self._stdout_splitter.feed(chunk):
            self._read_line(line)

    def on_stderr(self, chunk: bytes) -> None:
        self.stderr += chunk
        if type(self.transcript).read_stderr is not Transcript.read_stderr:
            for line in self._stderr_splitter.feed(chunk):
                self.transcript.read_stderr(line.decode(errors="replace"))

    def close(self) -> None:
        self.on_stdout(b"\n")
        if self._document and not self._read_event(bytes(self._document)):
            self._record_parse_error("invalid JSON", bytes(self._document))

    def _read_line(self, line: bytes) -> None:
        if self.parse_error or self.transcript.aborted:
            return
        if self._document:
            self._document += b"\n" + line
            if line.rstrip() == b"}" and self._read_event(bytes(self._document)):
                self._document.clear()
        elif not self._has_events and not line.lstrip().startswith(b"{"):
            self.preamble += line + b"\n"
        elif not self._read_event(line):
            if self.transcript.spans_lines and not self._has_events:
                self._document += line
            else:
                self._record_parse_error("a line that is not a JSON event", line)

    def _read_event(self, data: bytes) -> bool:
        try:
            event = json.loads(data.decode())
        except (ValueError, RecursionError):
            return False
        if not isinstance(event, dict):
            return False
        self._has_events = True
        try:
            self.transcript.read(event)
        except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
            self._record_parse_error(f"a malformed event ({type(error).__name__}: {error})", data)
        return True

    def _record_parse_error(self, description: str, data: bytes) -> None:
        self.parse_error = (
            self.parse_error or f"the CLI printed {description}: {data.decode(errors='replace')}"
        )
