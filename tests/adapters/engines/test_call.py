"""`call_engine` with stub CLIs: results, timeouts, output limits, redaction and request validation."""

import asyncio
import json
import os
import tracemalloc

import psutil
import pytest

from sealrun.adapters.engines import call
from sealrun.adapters.processes.command import run_command
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.contracts.attempt import Lane
from sealrun.contracts.results import MARKER
from support.async_wait import wait_until_async

API_KEY = "key-0123456789-of-the-engine"
HANG = "time.sleep(600)"


def get_failure_code(result):
    return result.failure and result.failure.code


async def test_prompt_is_passed_unmodified_and_private_directory_is_removed(stubs):
    prompt = "/cost @x é\u2028\0" * 200_000
    result = await stubs.call('emit_result(json.load(sys.stdin)["message"]["content"])', prompt=prompt)
    assert result.result == prompt and result.spawned
    assert not any(stubs.scratch.iterdir())


async def test_reported_model_changes_only_effective_identity(stubs):
    result = await stubs.call('emit_text("Done.", model="claude-haiku-4-5"); emit_result()', model="sonnet")
    assert (result.requested.model, result.requested.model_family) == ("sonnet", "sonnet")
    assert (result.effective.model, result.effective.model_family) == ("claude-haiku-4-5", "haiku")
    assert (await stubs.call("emit_result()", model="sonnet")).effective.model is None


async def test_cli_hanging_after_answer_is_stopped_and_answer_is_retained(stubs, monkeypatch):
    monkeypatch.setattr(call, "EXIT_TIMEOUT_SECONDS", 0.1)
    body = f'open("a", "w").close(); emit_result(usage=dict(input_tokens=3, output_tokens=4)); {HANG}'
    result = await stubs.call(body, limits={"timeout": 600})
    assert (result.result, result.usage.output_tokens, result.failure) == ("Done.", 4, None)
    assert (result.transport_failure.code, result.transport_failure.exit_code) == ("TIMEOUT", None)
    assert (stubs.cwd / "a").exists()


@pytest.mark.parametrize(
    ("final_statement", "expected"),
    [
        ("sys.exit(3)", "EXIT"),
        ('print("{half")', "BAD_RESULT"),
        ('emit_result("429 rate limit", is_error=True); sys.exit(1)', "RATE_LIMIT"),
    ],
)
async def test_error_after_final_answer_is_transport_failure(stubs, final_statement, expected):
    result = await stubs.call(f"emit_result(); {final_statement}")
    assert (result.failure, result.result, result.transport_failure.code) == (None, "Done.", expected)


async def test_timeout_without_answer_retains_parts(stubs):
    result = await stubs.call(f'emit_text("Working."); {HANG}', limits={"timeout": 1.5})
    assert (get_failure_code(result), result.result) == ("TIMEOUT", None)
    assert [(part.text, part.final) for part in result.parts] == [("Working.", False)]


async def test_timeout_during_version_probe_is_reported_as_such(stubs):
    lane = Lane(engine="claude", executable=stubs.write(HANG))
    result = await stubs.call_lane(lane, limits={"timeout": 0.3})
    assert (get_failure_code(result), result.spawned) == ("TIMEOUT", False)
    assert result.failure.message == f"the timeout expired before {lane.executable} reported its version"


async def test_answer_is_accepted_only_within_grace_period(stubs):
    on_term = "signal.signal(signal.SIGTERM, lambda *_: (emit_result(), {})); " + HANG
    within_grace, after_grace = await asyncio.gather(
        stubs.call(on_term.format("sys.exit()"), limits={"timeout": 1.5, "grace": 30}),
        stubs.call(on_term.format("None"), limits={"timeout": 1.5, "grace": 0.5}),
    )
    assert (within_grace.result, within_grace.transport_failure.code) == ("Done.", "TIMEOUT")
    assert get_failure_code(after_grace) == "TIMEOUT"
    assert after_grace.result is None
    assert after_grace.transport_failure.code == "TIMEOUT"
    assert after_grace.parts[-1].final


async def test_error_caused_by_termination_is_reported_as_timeout(stubs):
    body = (
        "signal.signal(signal.SIGTERM, "
        f'lambda *_: (emit_result("Cancelled", is_error=True), sys.exit(1))); {HANG}'
    )
    assert get_failure_code(await stubs.call(body, limits={"timeout": 1})) == "TIMEOUT"


async def test_cancellation_propagates_after_cleanup(stubs):
    task = asyncio.create_task(stubs.call(f"os.mkdir(str(os.getpid())); {HANG}"))
    await wait_until_async(lambda: any(stubs.cwd.iterdir()))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not psutil.pid_exists(int(os.listdir(stubs.cwd)[0])) and not any(stubs.scratch.iterdir())


async def test_call_succeeds_with_large_event_and_large_stderr(stubs):
    result = await stubs.call(
        'sys.stderr.write("e" * 10**6); emit(type="unknown", data="x" * 8 * 10**6); emit_result()'
    )
    assert (result.result, result.transport_failure) == ("Done.", None)


@pytest.mark.parametrize("chunk", ["x", "y\\n", "\\n"])
async def test_infinite_output_is_stopped_with_bounded_memory(stubs, chunk):
    tracemalloc.start()
    result = await stubs.call(f'while True: os.write(1, b"{chunk}" * 4096)', limits={"max_output": 2**19})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert get_failure_code(result) == "OUTPUT_LIMIT" and peak < 16 * 2**20


async def test_parts_count_against_output_limit(stubs):
    body = """print('{"type":"result","result":"","structured_output":[' + "1e15," * 100 + '1]}')"""
    result = await stubs.call(body, result_schema={"type": "array"}, limits={"max_output": 1000})
    assert (get_failure_code(result), result.parts) == ("OUTPUT_LIMIT", ())


@pytest.mark.parametrize(
    ("body", "expected", "cause"),
    [
        ('sys.stderr.write("disk I/O error")', "BAD_RESULT", "I/O error"),
        ('sys.stderr.write("Error: not logged in")', "AUTH", "not logged in"),
        ('emit_result("internal failure", is_error=True)', "UNKNOWN", "internal failure"),
        ("""sys.stdout.write('{"type": "result", "resu')""", "BAD_RESULT", '"resu'),
        ('sys.stderr.write("crashed"); sys.exit(7)', "EXIT", "exited with 7: crashed"),
        ("os.kill(os.getpid(), 9)", "EXIT", "signal 9"),
        ('sys.exit("error: unknown option --tools")', "INVALID_CONFIG", "npm install"),
        ('emit_result("")', "BAD_RESULT", "no answer"),
        ('emit_result("Total cost: 0", num_turns=0)', "BAD_RESULT", "without calling the model"),
        ('emit_result("\\ud800")', "BAD_RESULT", "Unicode"),
        ('emit(type="system", subtype="init", tools=["Bash"]); emit_result()', "INVALID_CONFIG", "Bash"),
    ],
)
async def test_failure_message_includes_cause(stubs, body, expected, cause):
    result = await stubs.call(body)
    assert (get_failure_code(result), result.result, result.request_at_fault) == (expected, None, False)
    assert cause in result.failure.message


@pytest.mark.parametrize(
    "invalid_output", [b"401 not JSON", b"\xff\xfe", b"[1]", b'{"type": "assistant"}', b"[" * 10**5]
)
async def test_invalid_output_fails_call_and_retains_previous_parts(stubs, invalid_output):
    result = await stubs.call(
        f'emit_text("Before."); os.write(1, {invalid_output!r} + b"\\n"); emit_result(); {HANG}'
    )
    assert get_failure_code(result) == "BAD_RESULT" and [part.text for part in result.parts] == ["Before."]


async def test_banner_before_first_event_is_ignored(stubs):
    assert (await stubs.call('print("Now using node v22"); emit_result()')).result == "Done."


async def test_usage_comes_from_result_event_without_double_counting(stubs):
    body = """
        for text in "abc": emit_text(text, usage=dict(input_tokens=100, output_tokens=1))
        emit_result("abc", usage=dict(input_tokens=100, output_tokens=9))
    """
    result = await stubs.call(body)
    assert (result.usage.input_tokens, len(result.parts)) == (100, 1)


@pytest.mark.parametrize(
    "usage",
    [
        {},
        None,
        [],
        {"input_tokens": 5},
        *({"input_tokens": n, "output_tokens": 0} for n in (0, -1, 1.5, "3", True)),
    ],
)
async def test_invalid_usage_is_unknown_and_does_not_fail_call(stubs, usage):
    result = await stubs.call(f"emit_result(usage={usage!r})")
    assert (result.result, result.usage.kind) == ("Done.", "unknown")


async def test_limit_text_is_quota_failure_only_in_synthetic_message(stubs):
    notice = "You've hit your 5-hour limit"
    synthetic_result = await stubs.call(
        f'emit_text({notice!r}, model="<synthetic>"); emit_result({notice!r})'
    )
    assert get_failure_code(synthetic_result) == "QUOTA"
    assert synthetic_result.parts == ()
    assert synthetic_result.effective.model is None
    assert (await stubs.call(f"emit_text({notice!r}); emit_result({notice!r})")).result == notice
    assert (
        get_failure_code(await stubs.call(f"emit_text({notice!r}); emit_result({notice!r}, is_error=True)"))
        == "UNKNOWN"
    )


async def test_continued_answer_is_concatenated(stubs):
    body = (
        'emit_text("First, "); emit(type="user", isSynthetic=True); '
        'emit_text("second.", id="m2"); emit_result("second.")'
    )
    assert (await stubs.call(body)).result == "First, second."


async def test_surrogate_pair_split_across_events_is_joined(stubs):
    body = """
        for half in "\\ud83c", "\\udf0d": emit(type="message", role="assistant", content=half)
        emit(type="result", status="success")
    """
    assert (await stubs.call(body, "gemini")).result == "🌍"


async def test_invalid_structured_answer_retains_unmodified_parts(stubs):
    text = f'{MARKER}{{"a": 1}} and more'
    result = await stubs.call(f"emit_result({text!r})", result_schema={"type": "array"})
    assert (get_failure_code(result), result.result, result.parts[0].text) == ("BAD_RESULT", None, text)


async def test_credentials_are_passed_only_to_their_engine_and_redacted(stubs):
    stubs.environment |= {
        "ANTHROPIC_API_KEY": API_KEY,
        "OPENAI_API_KEY": "other-engine",
        "UNRELATED": "unrelated",
    }
    body = """
        key = os.environ["ANTHROPIC_API_KEY"]
        json.dump([sys.argv, dict(os.environ)], open("dump.json", "w"))
        emit_text("It is " + key)
        for chunk in "x" * 950 + key[:9], key[9:] + "\\n": os.write(2, chunk.encode())
        sys.exit(1)
    """
    log = stubs.directory / "log"
    result = await stubs.call(body, spec_fields={"log": log})
    argv, variables = json.loads((stubs.cwd / "dump.json").read_text())
    assert get_failure_code(result) == "EXIT" and len(result.failure.message) <= 1000
    assert API_KEY[:9] not in result.model_dump_json() + log.read_text() + " ".join(argv)
    assert not {"other-engine", "unrelated"} & set(variables.values())


async def test_structured_answer_redacts_only_call_credentials(stubs):
    stubs.environment["ANTHROPIC_API_KEY"] = API_KEY
    sample = "sk-" + "a" * 40
    result = await stubs.call(
        f"emit_result(structured_output={[API_KEY, sample]})", result_schema={"type": "array"}
    )
    assert result.result == ["[redacted]", sample]


@pytest.mark.parametrize(
    ("secret", "answer", "expected"),
    [
        ("123456789", {"account": 123456789, "count": 1}, {"account": "[redacted]", "count": 1}),
        ("pin-42", {"pin-42": ["is pin-42"]}, {"[redacted]": ["is [redacted]"]}),
        ('quoted"secret', {"json": '"quoted\\"secret"'}, {"json": '"[redacted]"'}),
    ],
    ids=["number", "short", "JSON in a string"],
)
async def test_engine_and_command_redact_declared_secret_identically(stubs, secret, answer, expected):
    stubs.environment["TOKEN"] = secret
    engine_result = await stubs.call(
        f"emit_result(structured_output={answer})",
        result_schema={"type": "object"},
        spec_fields={"secrets": ("TOKEN",)},
    )
    process_spec = ProcessSpec(stubs.cwd, stubs.scratch, stubs.environment, secrets=("TOKEN",))
    command = ["printf", "%s", json.dumps(answer)]
    command_result = await run_command(stubs.runner, process_spec, command, parse_json=True)
    assert (engine_result.result, command_result.result) == (expected, expected)


async def test_short_dotenv_value_is_not_redacted_from_answer(stubs):
    result = await stubs.call(
        'emit_result(structured_output=["the test passes", "long-password"])',
        result_schema={"type": "array"},
        spec_fields={"redacted_values": ("test", "long-password")},
    )
    assert result.result == ["the test passes", "[redacted]"]


async def test_placeholder_api_key_is_not_redacted_from_answer(stubs):
    stubs.environment["ANTHROPIC_API_KEY"] = "none"
    result = await stubs.call('emit_result(structured_output=["none"])', result_schema={"type": "array"})
    assert result.result == ["none"]


async def test_node_env_cannot_override_adapter_variables(stubs):
    body = 'emit_result(os.environ["CLAUDE_CODE_DISABLE_ATTACHMENTS"] + os.environ["CUSTOM"])'
    env = {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "0", "CUSTOM": "x"}
    assert (await stubs.call(body, spec_fields={"node_variables": env})).result == "1x"


def build_edit_request(*rules):
    return {"access": "write", "tools": ("read", "edit", "shell"), "allowed_tools": rules}


@pytest.mark.parametrize(
    ("engine", "request_fields"),
    [
        ("claude", {"access": "read", "tools": ("edit",)}),
        ("claude", {"access": "none", "tools": ("read",)}),
        ("claude", {"access": "read", "tools": ("read", "read")}),
        ("claude", {"access": "read", "tools": ("read",), "allowed_tools": ("shell(ls)",)}),
        ("claude", build_edit_request("read(src/**)")),
        ("claude", build_edit_request("edit(../**)")),
        ("claude", {"model": "--help"}),
        ("codex", build_edit_request("shell(ls *)")),
        ("codex", {"prompt": "x" * (2**20 + 1)}),
        ("grok", build_edit_request("shell(ls *)")),
        ("grok", build_edit_request("edit(src/**)")),
        ("grok", {"system": "x" * 2**17}),
        ("opencode", build_edit_request("shell(ls *)")),
        ("opencode", build_edit_request("edit(*.py)")),
        ("opencode", {"model": "no-provider"}),
        ("gemini", build_edit_request("shell(ls)")),
        ("gemini", build_edit_request("edit(src/**)")),
    ],
)
async def test_unsupported_request_is_rejected_before_spawn(stubs, engine, request_fields):
    result = await stubs.call('open("ran", "w")', engine, **request_fields)
    assert get_failure_code(result) == "INVALID_CONFIG"
    assert result.request_at_fault is True
    assert result.spawned is False
    assert result.requested.adapter == engine and not any(stubs.cwd.iterdir())


async def test_hard_token_limit_is_rejected_before_spawn(stubs):
    result = await stubs.call('open("ran", "w")', hard_token_limit=100)
    assert (get_failure_code(result), result.spawned) == ("BUDGET", False) and not any(stubs.cwd.iterdir())
