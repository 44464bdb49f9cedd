"""Human-readable log entries for engine events. `Engine.narrate` returns them."""

import json
import re
from typing import NamedTuple

from sealrun.adapters.filesystem.state_directory import CHECKOUT_ROOT_NAME, Subdirectory

MAX_ENTRY_CHARACTERS = 400
_TARGET_KEY_PATTERN = re.compile(r"command|pattern|query|url|path|file$|directory", re.IGNORECASE)
_CHECKOUT_PREFIX_PATTERN = re.compile(
    r"(?<![^\s'\"=])/(?:Application Support|[^\s'\"=])*"
    rf"/{Subdirectory.CHECKOUTS}/[^\s/]+/{CHECKOUT_ROOT_NAME}/(?=\S)"
)


class LogEntry(NamedTuple):
    prefix: str
    """The symbol that starts the line. Empty for model output."""
    text: str


def said(text: str, *, more: bool = False) -> LogEntry:
    """Return an entry for model output. With `more`, `text` is a chunk that the next entry continues."""
    return LogEntry("", text + ("" if more or not text or text.endswith("\n") else "\n"))


def used(tool: str, arguments: object) -> LogEntry:
    """Return an entry for a tool call. Of dict `arguments`, show only the call's targets if there are any."""
    if isinstance(arguments, dict):
        targets = [
            value
            for key, value in arguments.items()
            if isinstance(value, str) and _TARGET_KEY_PATTERN.search(key)
        ]
        arguments = " ".join(targets) or json.dumps(arguments, ensure_ascii=False)
    return LogEntry("→", _summarize_text(f"{tool} {arguments}"))


def failed(message: str) -> LogEntry:
    return LogEntry("✗", _summarize_text(message))


def _summarize_text(text: str) -> str:
    """Collapse `text` to one truncated line, and make checkout paths relative to the project."""
    line = " ".join(_CHECKOUT_PREFIX_PATTERN.sub("", text[: 10 * MAX_ENTRY_CHARACTERS]).split())
    is_truncated = len(line) > MAX_ENTRY_CHARACTERS or len(text) > 10 * MAX_ENTRY_CHARACTERS
    return line[:MAX_ENTRY_CHARACTERS] + "…" * is_truncated
