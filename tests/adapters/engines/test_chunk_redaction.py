"""ChunkRedactor: no chunk of a secret that a model streams across events may reach the log."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun.adapters.engines.chunk_redaction import ChunkRedactor

SECRET, API_KEY = 'hünter-"2"-0123456789', "xai-" + "Qx7" * 8


def split_text(text, offsets):
    return [text[start:end] for start, end in pairwise([0, *sorted(offsets), len(text)])]


def redact_events(events, chunk_size=7):
    data = b"".join(json.dumps(event).encode() + b"\n" for event in events)
    redactor = ChunkRedactor({"text": "data", "thought": "data"}, [SECRET])
    output_chunks = [
        redactor.feed(data[start : start + chunk_size]) for start in range(0, len(data), chunk_size)
    ]
    return [json.loads(line) for line in b"".join([*output_chunks, redactor.finish()]).splitlines()]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 70), max_size=30), st.integers(1, 99))
def test_secret_is_redacted_for_any_split(offsets, chunk_size):
    chunks = split_text(f"Use {SECRET} or {API_KEY} there", offsets)
    events = redact_events(
        [*({"type": "text", "data": chunk} for chunk in chunks), {"type": "end"}], chunk_size
    )

    assert "".join(event["data"] for event in events[:-1]) == "Use [redacted] or [redacted] there"
    assert events[-1] == {"type": "end"}


def test_events_matching_only_secret_prefix_are_unmodified():
    kinds = ["thought", "text", "text", "tool", "text"]
    events = [{"type": k, "data": d} for k, d in zip(kinds, ["hü", "hün", "gry x", "a", "h"], strict=True)]

    assert redact_events([*events, [], {"type": []}]) == [*events, [], {"type": []}]


@pytest.mark.parametrize(
    ("engine", "event", "field"),
    [
        ("grok", {"type": "text"}, "data"),
        ("grok", {"type": "thought"}, "data"),
        ("gemini", {"type": "message", "role": "assistant", "delta": True}, "content"),
    ],
)
async def test_streamed_secret_is_redacted_in_log(stubs, engine, event, field):
    stubs.environment |= {"TOKEN": "first-half-second-half", "GEMINI_API_KEY": "dummy-key"}
    body = f"for chunk in ('It is first-', 'half-sec', 'ond-half'): emit(**{event!r}, {field}=chunk)"
    await stubs.call(
        body, engine, spec_fields={"secrets": ("TOKEN",), "log": (log := stubs.directory / "log")}
    )

    assert [json.loads(line)[field] for line in log.read_text().splitlines()] == ["It is [redacted]"]
