"""Engine-specific output formats that the recordings do not cover, and the scripted CLI."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from sealrun.adapters.engines.builtin.codex import parse_reset_time
from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.contracts.attempt import Lane
from support.engines import ROOT

USAGE = {"input_tokens": 9, "output_tokens": 4}
OPENCODE_TOKENS = {"input": 5, "output": 2, "reasoning": 1, "cache": {"read": 3, "write": 0}}


def build_print_source(*events, indent=None):
    return "\n".join(f"print({json.dumps(event, indent=indent)!r})" for event in events)


def build_codex_item(**fields):
    return {"type": "item.completed", "item": fields}


def build_opencode_step(reason, tokens=OPENCODE_TOKENS):
    return {"type": "step_finish", "part": {"reason": reason, "tokens": tokens, "cost": 0}}


OPENCODE_TEXT = {"type": "text", "part": {"text": "Hi."}}
CODEX_TURN_COMPLETED = {"type": "turn.completed", "usage": USAGE}
GEMINI_CALL = {"type": "tool_use", "tool_id": "1", "tool_name": "write_file"}


@pytest.mark.parametrize(
    ("engine", "events", "code"),
    [
        (
            "codex",
            [build_codex_item(type="agent_message", text="Hm.", phase="commentary"), CODEX_TURN_COMPLETED],
            "BAD_RESULT",
        ),
        (
            "codex",
            [
                build_codex_item(type="agent_message", text="Hm."),
                build_codex_item(type="mcp_tool_call"),
                CODEX_TURN_COMPLETED,
            ],
            "BAD_RESULT",
        ),
        ("codex", [{"type": "error", "message": "unexpected status 402"}], "BILLING"),
        ("codex", [build_codex_item(type="command_execution"), CODEX_TURN_COMPLETED], "INVALID_CONFIG"),
        (
            "codex",
            [build_codex_item(type="file_change", status="completed"), CODEX_TURN_COMPLETED],
            "INVALID_CONFIG",
        ),
        ("grok", [{"text": "Half", "stopReason": "max_tokens"}], "TRUNCATED"),
        ("grok", [{"text": "No.", "stopReason": "refusal"}], "BAD_RESULT"),
        ("grok", [{"type": "available_commands", "tools": ["write"]}], "INVALID_CONFIG"),
        (
            "opencode",
            [OPENCODE_TEXT, build_opencode_step("unknown"), OPENCODE_TEXT, build_opencode_step("stop")],
            "TRANSIENT",
        ),
        ("opencode", [OPENCODE_TEXT, build_opencode_step("tool-calls")], "BAD_RESULT"),
        (
            "opencode",
            [OPENCODE_TEXT, build_opencode_step("tool-calls"), build_opencode_step("stop")],
            "BAD_RESULT",
        ),
        (
            "opencode",
            [{"type": "tool_use", "part": {"tool": "bash", "state": {"status": "completed"}}}],
            "INVALID_CONFIG",
        ),
        (
            "gemini",
            [GEMINI_CALL, {"type": "tool_result", "tool_id": "1", "status": "success"}],
            "INVALID_CONFIG",
        ),
        (
            "gemini",
            [{"type": "error", "message": "Loop detected"}, {"type": "result", "status": "success"}],
            "BAD_RESULT",
        ),
    ],
)
async def test_failure_events_fail_call_despite_exit_code_zero(stubs, engine, events, code):
    result = await stubs.call(build_print_source(*events), engine)
    assert (result.failure.code, result.result) == (code, None)


@pytest.mark.parametrize(
    ("extra_fields", "model", "usage"),
    [
        ({"modelUsage": {"requested": {}, "other": {}}}, "requested", "reported"),
        ({"modelUsage": {"one": {}, "two": {}}}, None, "reported"),
        ({"modelUsage": {"other": {}}, "usage_is_incomplete": True}, "other", "unknown"),
        ({"usage": dict.fromkeys(USAGE, 0)}, None, "unknown"),
    ],
)
async def test_grok_single_document_output_is_parsed(stubs, extra_fields, model, usage):
    document = {"text": "Hi.", "stopReason": "end_turn", "usage": USAGE, **extra_fields}
    result = await stubs.call(build_print_source(document, indent=2), "grok", model="requested")
    assert (result.result, result.effective.model, result.usage.kind) == ("Hi.", model, usage)


async def test_response_without_usage_makes_total_unknown(stubs):
    zeros = {**dict.fromkeys(OPENCODE_TOKENS, 0), "cache": {"read": 0, "write": 0}}
    opencode = await stubs.call(
        build_print_source(
            build_opencode_step("tool-calls", zeros), OPENCODE_TEXT, build_opencode_step("stop")
        ),
        "opencode",
    )
    end = {"type": "end", "stopReason": "end_turn", "usage": USAGE}
    grok = await stubs.call(
        build_print_source({"type": "usage"}, {"type": "text", "data": "Hi."}, end), "grok"
    )
    assert [(r.result, r.usage.kind) for r in (opencode, grok)] == [("Hi.", "unknown")] * 2


def test_codex_reset_time_is_rounded_up():
    now = datetime(2027, 1, 4, 12, tzinfo=UTC)
    assert parse_reset_time("or try again at 8:26 PM.", now) == datetime(2027, 1, 4, 20, 27, tzinfo=UTC)
    assert parse_reset_time("Try again at Jan 6th, 2027 7:00 AM.", now) == datetime(
        2027, 1, 6, 7, 1, tzinfo=UTC
    )
    assert parse_reset_time("Try again later.", now) is None


async def call_scripted_cli(stubs, dialect, steps, **request):
    path = write_scripted_cli(stubs.directory / "scripted", steps, dialect=dialect)
    return await stubs.call_lane(Lane(engine=dialect, executable=str(path)), **request)


@pytest.mark.parametrize("dialect", ["claude", "codex"])
async def test_scripted_cli_executes_matching_step(stubs, dialect):
    steps = [
        {
            "if_prompt_has": "edit",
            "shell": "echo out; touch a b",
            "write": {"a": None, "c/d": "é"},
            "echo": True,
        },
        {"structured": [1], "usage": False},
    ]
    edit_result = await call_scripted_cli(stubs, dialect, steps, prompt="Please edit.")
    assert edit_result.result == "Please edit."
    assert edit_result.effective.model == "scripted"
    assert edit_result.usage.kind == "reported"
    assert sorted(path.name for path in stubs.cwd.rglob("*")) == ["b", "c", "d"]
    list_result = await call_scripted_cli(stubs, dialect, steps, result_schema={"type": "array"})
    assert (list_result.result, list_result.usage.kind) == ([1], "unknown")


@pytest.mark.parametrize("dialect", ["claude", "codex"])
async def test_scripted_cli_fails_with_configured_code(stubs, dialect):
    for code in ("AUTH", "BILLING", "RATE_LIMIT", "TRANSIENT", "MODEL_UNAVAILABLE", "QUOTA"):
        result = await call_scripted_cli(stubs, dialect, [{"fail": code, "resets_in": 3600}])
        assert result.failure.code == code
    assert timedelta(minutes=59) < result.resets_at - datetime.now(UTC) < timedelta(minutes=62)


def test_safe_attempt_example_prints_expected_report():
    report = json.loads(subprocess.check_output([sys.executable, ROOT / "examples/safe_attempt.py"]))
    fields = ("adapter", "adapter_version", "provider", "model_family", "model", "capabilities", "executable")
    grok = dict(
        zip(fields, ("grok", "1.0.5", "xai", "grok-4", "grok-4-example", [], "grok-stub"), strict=True)
    )
    opencode_values = (
        "opencode",
        "1.18.23",
        "opencode",
        None,
        "opencode/x-preview-f-free",
        [],
        "opencode-stub",
    )
    opencode = dict(zip(fields, opencode_values, strict=True))
    final = {"answer": 42}
    assert report == {
        "grok": {"requested": grok, "effective": grok, "final": final, "usage": "reported"},
        "opencode": {
            "requested": opencode,
            "effective": {**opencode, "model": None},
            "final": final,
            "usage": "unknown",
        },
        "temporary_directory_removed": True,
    }
