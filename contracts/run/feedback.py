"""Formatting of the `feedback` text that a node receives after a `send_back`."""

import json
from collections.abc import Iterable
from typing import Any

from sealrun.contracts.run.state import FeedbackEntry

# A test log can be megabytes long. Its start and its end are the parts that are useful to a model.
HEAD_LENGTH, TAIL_LENGTH = 8_000, 24_000


def format_feedback(entries: Iterable[FeedbackEntry]) -> str:
    return "\n\n".join(_format_entry(entry) for entry in entries)


def _format_entry(entry: FeedbackEntry) -> str:
    result, node = entry.result, entry.node
    if entry.failure.code == "DENIED":
        return f"A reviewer sent the work back at '{node}':\n{result['note']}"
    if isinstance(result, dict) and result.keys() == {"exit_code", "stdout", "stderr"}:
        summary = entry.failure.message.partition("\n")[0]
        outputs = [_truncate_output(result[stream]) for stream in ("stdout", "stderr") if result[stream]]
        return "\n".join([f"'{node}' failed: {summary}", *outputs])
    detail = "" if result is None else "\n" + _truncate_output(result)
    return f"'{node}' failed: {entry.failure.message}{detail}"


def _truncate_output(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)
    if len(text) <= HEAD_LENGTH + TAIL_LENGTH:
        return text
    omitted_count = len(text) - HEAD_LENGTH - TAIL_LENGTH
    return f"{text[:HEAD_LENGTH]}\n[{omitted_count:,} characters left out]\n{text[-TAIL_LENGTH:]}"
