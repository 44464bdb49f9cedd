"""Transcript: the parser state for a CLI's event stream, subclassed by each adapter. Token usage helpers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from sealrun.adapters.engines.error_patterns import classify_error
from sealrun.contracts.attempt import EngineRequest, ReportedUsage, UnknownUsage, Usage
from sealrun.contracts.failures import Code, SealrunError

Event = dict[str, Any]
TRUNCATION_MESSAGE = "the answer reached the model's output limit"


class Transcript(ABC):
    spans_lines = False
    """Whether the output may be a single multi-line JSON document."""

    def __init__(self, request: EngineRequest) -> None:
        self.request = request
        self.messages: list[list[str]] = []
        """The model's messages, each as its list of streamed chunks."""
        self.writing = False
        """Whether the last message is still a candidate for the answer: no other event has superseded it."""
        self.answered = False
        """Whether the CLI has marked the last message, or `structured`, as final."""
        self.structured: tuple[Any] | None = None
        self.ended = False
        """Whether the CLI has ended the turn. It then has `call.EXIT_TIMEOUT_SECONDS` to exit."""
        self.model: str | None = None
        self.usage: Usage = UnknownUsage()
        self.resets_at: datetime | None = None
        self.error: SealrunError | None = None
        """The first failure. If it follows the final answer, it is reported as a transport failure."""
        self.aborted = False

    @abstractmethod
    def read(self, event: Event) -> None:
        """Process `event`, and ignore unknown types. Raising for a malformed event marks invalid output."""

    def read_stderr(self, line: str) -> None:  # noqa: B027
        """Process one stderr line. Override this if the CLI reports some errors only on stderr."""

    def exited(self, code: int) -> None:  # noqa: B027
        """Handle the exit `code` of a CLI that was not stopped. Override this if it identifies the error."""

    def say(self, text: str) -> None:
        """Append `text` to the current message, or start a new message."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, got {type(text).__name__}")
        if not text:
            return
        if not self.writing:
            self.messages.append([])
        self.messages[-1].append(text)
        self.writing = True

    def interrupt(self) -> None:
        """Mark the current message as not the answer, because a tool call or another message follows."""
        self.writing = self.answered = self.ended = False
        self.structured = None

    @property
    def pending(self) -> str:
        return "".join(self.messages[-1]) if self.writing else ""

    def finish(self) -> None:
        """Record that the CLI reported a successful end of the turn."""
        self.ended = True
        self.answered = not self.error and bool(self.structured or self.pending.strip())

    def fail(self, message: str, code: Code | None = None, *, status: object = None) -> None:
        """Record the first failure. Without `code`, classify it by HTTP `status` and then by `message`."""
        self.error = self.error or SealrunError(code or classify_error(message, status) or "UNKNOWN", message)

    def abort(self, message: str, code: Code | None = None, *, status: object = None) -> None:
        """Record a failure and stop the CLI immediately."""
        self.fail(message, code, status=status)
        self.aborted = True

    def check_tools(self, seen: Iterable[str], declared: Collection[str]) -> None:
        """Abort the call if `seen`, the tools that the CLI offered or ran, has a tool not in `declared`."""
        if undeclared_tools := sorted(set(seen).difference(declared)):
            self.error, self.answered = None, False
            self.abort(
                f"the CLI used or offered undeclared tools: {', '.join(undeclared_tools)}", "INVALID_CONFIG"
            )


def receipt(
    *,
    inputs: Iterable[Any],
    outputs: Iterable[Any],
    cache_read: Any = None,
    cache_write: Any = None,
    cost: Any = None,
) -> Usage:
    """Sum the token counts. Return UnknownUsage if a count is missing or malformed, or if all are zero."""
    input_tokens, output_tokens = sum_token_counts(inputs), sum_token_counts(outputs)
    cached_tokens = sum_token_counts(count for count in (cache_read, cache_write) if count is not None)
    if input_tokens is None or output_tokens is None or cached_tokens is None:
        return UnknownUsage()
    if not input_tokens + output_tokens or cached_tokens > input_tokens:
        return UnknownUsage()
    return ReportedUsage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_input_tokens=cache_read,
        cache_creation_input_tokens=cache_write,
        cost_usd=sum_costs([cost]),
    )


def sum_token_counts(counts: Iterable[Any]) -> int | None:
    """Return the sum of `counts`, or None unless each is a non-negative integer below 2**53."""
    counts = list(counts)
    return sum(counts) if all(type(count) is int and 0 <= count < 2**53 for count in counts) else None


def sum_costs(costs: Iterable[Any]) -> float | None:
    """Return the sum of `costs`, or None if any is invalid. CLIs report 0 for an unknown cost."""
    costs = list(costs)
    return math.fsum(costs) if costs and all(type(c) in (int, float) and 0 < c < 1e9 for c in costs) else None


def find_effective_model(requested: str | None, models: Any) -> str | None:
    """Return `requested` if it is a key of the per-model usage `models`, else the only key, else None."""
    names = list(models) if isinstance(models, dict) else []
    return requested if requested in names else names[0] if len(names) == 1 else None
