"""LogFormatter: formatting of an agent's event log as text."""

import json
import re
import tracemalloc

import pytest

from sealrun.adapters.engines import log_formatter
from sealrun.adapters.engines.log_formatter import MAX_LINE_BYTES, LogFormatter
from sealrun.adapters.engines.notes import said, used
from sealrun.adapters.engines.registry import load_available_engines
from support.recordings import load_recordings

RECORDINGS = load_recordings()
parametrize_engines = pytest.mark.parametrize("engine", RECORDINGS)


def format_log(lines, chunk_size=1 << 16):
    data = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines).encode()
    formatter = LogFormatter()
    chunks = [formatter.feed(data[start : start + chunk_size]) for start in range(0, len(data), chunk_size)]
    return b"".join([*chunks, formatter.finish()]).decode()


def get_recorded_stdout(engine, name):
    return RECORDINGS[engine][name]["stdout"]


@parametrize_engines
def test_text_tool_calls_and_all_recorded_events_are_formatted(engine):
    assert re.fullmatch(
        r"  Writing\.\n→ \w+ \S+/a\.txt\n  Done\.\n", format_log(get_recorded_stdout(engine, "file_edit"))
    )
    assert re.fullmatch(
        r'→ \w+ .*printf "%s\|%s" .*\n  Done\.\n', format_log(get_recorded_stdout(engine, "shell_call"))
    )
    assert [name for name in RECORDINGS[engine] if "│" in format_log(get_recorded_stdout(engine, name))] == []


@parametrize_engines
def test_repeated_error_is_displayed_once(engine):
    lines = format_log(get_recorded_stdout(engine, "unauthorized")).splitlines()
    assert lines[-1].startswith("✗ ") and "Invalid API key" in lines[-1] and len(set(lines)) == len(lines)


@pytest.mark.parametrize("engine", sorted(RECORDINGS.keys() - {"codex"}))  # Codex reports it only on stderr.
def test_tool_denial_is_displayed_after_tool_call(engine):
    lines = format_log(get_recorded_stdout(engine, "denied_tool")).splitlines()
    assert [line[0] for line in lines] == list("→✗→✗ ")


def test_codex_file_tools_and_failed_command_are_displayed():
    read = {"type": "mcp_tool_call", "tool": "read_file", "arguments": {"path": "a.py"}}
    command = {
        "type": "command_execution",
        "exit_code": 2,
        "aggregated_output": "no\nfile",
        "status": "failed",
    }
    events = [
        {"type": "item.started", "item": read},
        {"type": "item.completed", "item": {**read, "status": "failed", "error": {"message": "not found"}}},
        {"type": "item.completed", "item": command},
    ]
    assert format_log(events) == "→ read_file a.py\n✗ not found\n✗ exit code 2 no file\n"


@parametrize_engines
@pytest.mark.parametrize("chunk_size", [1, 7])
def test_formatted_text_is_independent_of_chunk_size(engine, chunk_size):
    answer = "  Héllo \u2028 🌍\n  You've hit your usage limit. 401 Unauthorized\n"
    assert format_log(get_recorded_stdout(engine, "text"), chunk_size) == answer


@parametrize_engines
def test_fallback_log_formats_both_engines_and_stderr(engine):
    failure_lines = get_recorded_stdout(engine, "billing")
    for fallback_engine in RECORDINGS:
        edit_lines = get_recorded_stdout(fallback_engine, "file_edit")
        combined_log = format_log([*failure_lines, "a warning", *edit_lines])
        assert combined_log == f"{format_log(failure_lines)}│ a warning\n{format_log(edit_lines)}"


def test_stderr_is_displayed_on_separate_lines():
    events = [{"type": "text", "data": "Hal"}, "warning", 'no line end{"type":"text","data":"f"}']
    assert format_log(events) == "  Hal\n│ warning\n│ no line end\n  f\n"


@pytest.mark.parametrize(
    "line",
    [
        '{"type":"text","text":"From a plugin."}',
        '{"type":"result","answer":1}',
        '{"type":"text","data":5}',
        '{"type":"assistant","message":{"content":[7]}}',
        '{"type":"text","da',
        '{"a":' + "[" * 3000,
    ],
)
def test_unrecognized_line_is_displayed_verbatim(line):
    assert format_log([line]) == f"│ {line}\n"


def test_plugin_formats_custom_events(monkeypatch):
    class Acme:
        def narrate(self, event):
            return [said(event["message"])]

    monkeypatch.setattr(log_formatter, "load_available_engines", lambda: [*load_available_engines(), Acme()])
    assert format_log([{"message": "Hi."}, {"other": 1}]) == '  Hi.\n│ {"other": 1}\n'


def test_model_output_cannot_imitate_tool_call():
    chunks = ["→ a\n", "✗ b\n→ c", "\n", "│ \ud800"]
    text = format_log([{"type": "text", "data": chunk} for chunk in chunks])
    assert text == "  → a\n  ✗ b\n  → c\n  │ \\ud800\n"


@pytest.mark.parametrize("home", ["/home/a/.local/state", "/Users/a/Library/Application Support"])
def test_tool_call_is_one_line_with_relative_paths(home):
    arguments = {"file_path": f"{home}/sealrun/checkouts/ab-0/work/src/a.py", "content": "x"}
    assert used("Write", arguments).text == "Write src/a.py"
    assert used("Bash", {"command": "a\n" * 9000}).text == "Bash " + "a " * 197 + "a…"


def test_unterminated_line_uses_bounded_memory():
    formatter, chunk = LogFormatter(), b"x" * 2**16
    tracemalloc.start()
    try:
        assert not any(formatter.feed(chunk) for _ in range(10 * MAX_LINE_BYTES // len(chunk)))
        assert tracemalloc.get_traced_memory()[1] < 3 * MAX_LINE_BYTES
    finally:
        tracemalloc.stop()
    text = formatter.feed(b'\n{"type":"text","data":"On."}\n').decode()
    assert text.endswith("x… (--raw has the rest)\n  On.")
