"""Replay the real CLI output recorded by `record.py` through the adapters."""

import json

import pytest

from sealrun.adapters.engines.output_parser import OutputParser
from sealrun.adapters.engines.registry import load_engine
from sealrun.contracts.attempt import EngineRequest, Lane
from support.recordings import load_recordings

RECORDINGS = load_recordings()
EXPECTED_ANSWERS = {
    "text": "Héllo \u2028 🌍\nYou've hit your usage limit. 401 Unauthorized",
    "structured_answer": {"answer": 42},
    "structured_list": [1, 2],
    **dict.fromkeys(("file_edit", "shell_call", "denied_tool", "changed_model", "omitted_usage"), "Done."),
}
EXPECTED_FAILURES = {
    "schema_violation": "BAD_RESULT",
    "empty_answer": "BAD_RESULT",
    "truncation": "TRUNCATED",
    "cut_stream": "TRANSIENT",
    "no_credentials": "AUTH",
    "unauthorized": "AUTH",
    "billing": "BILLING",
    "unknown_model": "MODEL_UNAVAILABLE",
    "rate_limit": "RATE_LIMIT",
    "server_error": "TRANSIENT",
    "quota": "QUOTA",
}


async def replay_recording(stubs, engine, name):
    recording = RECORDINGS[engine][name]
    request = dict(recording["request"])
    body = f"""
        recording = json.loads({json.dumps(recording)!r})
        for name in ("stderr", "stdout"):
            getattr(sys, name).buffer.write("".join(line + "\\n" for line in recording[name]).encode())
            getattr(sys, name).flush()
        sys.exit(recording["exit_code"]) if recording["exit_code"] is not None else time.sleep(60)
    """
    lane = Lane(**request.pop("lane"), executable=stubs.write(body), version=recording["version"])
    return await stubs.call_lane(lane, **request)


@pytest.mark.parametrize(("engine", "name"), [(e, name) for e in RECORDINGS for name in RECORDINGS[e]])
async def test_recorded_output_produces_expected_result(stubs, engine, name):
    result = await replay_recording(stubs, engine, name)
    assert (result.failure and result.failure.code) == EXPECTED_FAILURES.get(name)
    assert result.result == EXPECTED_ANSWERS.get(name) and result.transport_failure is None
    assert result.requested.adapter_version == load_engine(engine).tested
    if name == "file_edit":
        assert [(part.text, part.final) for part in result.parts] == [("Writing.", False), ("Done.", True)]
        usage = result.usage
        assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == (240, 60, 100)
    if name == "omitted_usage":
        assert result.usage.kind == "unknown"
    if name == "changed_model":
        assert result.effective.model == (None if engine == "opencode" else "another-model")
    if name == "quota":
        assert (result.resets_at is not None) == (engine in ("claude", "codex"))


@pytest.mark.parametrize("engine", RECORDINGS)
@pytest.mark.parametrize("chunk_size", [1, 7, 4096])
def test_answer_is_independent_of_chunk_size(engine, chunk_size):
    recording = RECORDINGS[engine]["text"]
    data = "\n".join(recording["stdout"]).encode()
    parser = OutputParser(load_engine(engine).transcript(EngineRequest(**recording["request"])))
    for start in range(0, len(data), chunk_size):
        parser.on_stdout(data[start : start + chunk_size])
    parser.close()
    assert parser.transcript.answered and parser.transcript.pending == EXPECTED_ANSWERS["text"]
