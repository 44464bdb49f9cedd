"""Result validation, marked answers and schema checks."""

import socket

import pytest

from sealrun.contracts.attempt import AssistantPart, CallResult, Identity
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.results import MARKER, check_schema, parse_marked_result, validate_result

IDENTITY = {"adapter": "x", "executable": "/bin/x"}
FINAL_PART = {"kind": "assistant", "text": "Done.", "final": True}
VALID_RESULT = {"requested": IDENTITY, "effective": IDENTITY, "parts": [FINAL_PART], "result": "Done."}
USAGE = {"kind": "reported", "input_tokens": 1, "output_tokens": 1}


def assert_bad_result(function, *arguments):
    with pytest.raises(SealrunError) as raised:
        function(*arguments)
    assert raised.value.code == "BAD_RESULT"
    return raised.value.message


def build_parts(*texts):
    return [AssistantPart(text=text, final=n == len(texts)) for n, text in enumerate(texts, 1)]


def test_complete_result_and_failure_without_parts_are_valid():
    assert validate_result(VALID_RESULT, Identity(**IDENTITY)).result == "Done."
    assert (
        validate_result({"requested": IDENTITY, "failure": {"code": "TRUNCATED", "message": "cut"}}).parts
        == ()
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"parts": []},
        {"parts": [FINAL_PART, FINAL_PART]},
        {"parts": [{"kind": "structured", "value": float("nan")}]},
        {"parts": [{"kind": "structured", "value": 1, "final": False}]},
        {"requested": None},
        {"effective": None},
        {"effective": {"adapter": ""}},
        {"effective": {**IDENTITY, "model": " "}},
        {"effective": {**IDENTITY, "capabilities": ["read", "read"]}},
        {"effective": {**IDENTITY, "executable": "bin/x"}},
        {"requested": {**IDENTITY, "model": "another"}},
        {"usage": {**USAGE, "input_tokens": -1}},
        {"usage": {**USAGE, "input_tokens": True}},
        {"usage": {**USAGE, "cache_read_input_tokens": 2}},
        {"transport_failure": {"code": "NOPE", "message": ""}},
        {"failure": {"code": "EXIT", "message": "with a result"}},
    ],
)
def test_validator_rejects_invalid_result(overrides):
    assert "invalid" in assert_bad_result(
        validate_result, {**VALID_RESULT, **overrides}, Identity(**IDENTITY)
    )


def test_validator_revalidates_model_copy():
    unvalidated_copy = CallResult(**VALID_RESULT).model_copy(
        update={"usage": {**USAGE, "output_tokens": "many"}}
    )
    assert "output_tokens" in assert_bad_result(validate_result, unvalidated_copy)


def test_marked_value_is_parsed():
    assert parse_marked_result(build_parts("Thinking.", f'{MARKER} {{"a": [1]}}\n')) == {"a": [1]}
    assert parse_marked_result(build_parts(f"{MARKER}null")) is None


@pytest.mark.parametrize(
    "texts",
    [
        ["{}"],
        [f"Here:\n{MARKER}{{}}"],
        [f"{MARKER.strip()} {{}}"],
        [f"{MARKER}```json\n{{}}\n```"],
        [f"{MARKER}{{}} Done."],
        [f"{MARKER}{{}}{{}}"],
        [f"{MARKER}1", f"{MARKER}2"],
        [f"{MARKER}1", "Done."],
        [f"{MARKER}NaN"],
        [f"{MARKER}1e999"],
        [f'{MARKER}"\\ud800"'],
        [MARKER + "[" * 300 + "]" * 300],
        [MARKER + "[" * 100_000],
    ],
)
def test_marker_parser_rejects_misplaced_or_invalid_json(texts):
    assert assert_bad_result(parse_marked_result, build_parts(*texts))


def test_schema_violation_message_includes_path_and_is_truncated():
    schema = {"properties": {"a": {"items": {"$ref": "#/$defs/n"}}}, "$defs": {"n": {"type": "number"}}}
    check_schema({"a": [1]}, schema)
    message = assert_bad_result(check_schema, {"a": [1, "x" * 10_000]}, schema)
    assert "$.a[1]" in message and message.endswith("is not of type 'number'") and len(message) < 500


def test_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema"
        assert url in assert_bad_result(check_schema, 1, {"$ref": url})
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("schema", [{"type": "numbr"}, {"$ref": "#"}, {"pattern": "("}])
def test_invalid_schema_raises_bad_result(schema):
    assert "schema" in assert_bad_result(check_schema, "x", schema)
