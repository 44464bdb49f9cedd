"""Validation of a run's inputs, and parsing of inputs from the command line."""

import pytest

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.planner.inputs import bind_inputs, parse_input

TASKS_SCHEMA = {"type": "array", "items": {"type": "string"}}


def build_graph(**inputs):
    return Graph.model_validate({"inputs": inputs, "nodes": {"a": {"value": 1}}})


def test_omitted_inputs_get_defaults():
    graph = build_graph(a={"type": "string"}, b={"default": 2}, c={"type": "string", "default": None})
    assert bind_inputs(graph, {"a": "x"}) == {"a": "x", "b": 2, "c": None}


@pytest.mark.parametrize(
    ("provided", "expected_message"),
    [
        ({}, "'count' is missing"),
        ({"cuont": 1}, "did you mean 'count'?"),
        ({"count": True}, "not of type 'integer'"),
        ({"count": "1"}, "does not match its schema: '1' is not of type 'integer'"),
        ({"count": float("nan")}, "not JSON"),
        ({"count": {1}}, "'count' is not JSON: Object of type set"),
        ({"count": 1, "tasks": ["a", 2]}, "does not match its schema: at $[1]: 2 is not"),
    ],
)
def test_invalid_inputs_are_rejected(provided, expected_message):
    with pytest.raises(SealrunError) as caught:
        bind_inputs(build_graph(count={"type": "integer"}, tasks={**TASKS_SCHEMA, "default": []}), provided)
    assert (caught.value.code, expected_message in caught.value.message) == ("BAD_INPUT", True)


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({"type": "string"}, " 010\r\n", " 010\r\n"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "integer"}, "12\n", 12),
        ({"type": "number"}, "1.50", 1.5),
        ({"type": "boolean"}, "No", False),
        ({"type": "object"}, '\ufeff{"a": 1}', {"a": 1}),
        ({}, "1.10", "1.10"),
        ({}, "words", "words"),
        ({}, "[1]", [1]),
        (TASKS_SCHEMA, '["a", "b"]', ["a", "b"]),
        (TASKS_SCHEMA, "\ufeffone, two\r\n\r\n 12 \r\n", ["one, two", "12"]),
        (TASKS_SCHEMA, "[bug] crash\n[docs] typo [easy]", ["[bug] crash", "[docs] typo [easy]"]),
        (TASKS_SCHEMA, "[bug] crash\nsecond", ["[bug] crash", "second"]),
        (TASKS_SCHEMA, "", []),
        ({"type": "array", "items": {"type": "integer"}}, "1\n2", [1, 2]),
    ],
)
def test_parse_input_converts_text_by_schema(schema, text, expected):
    assert repr(parse_input(build_graph(x=schema), "x", text)) == repr(expected)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "integer"}, "ten"),
        ({"type": "number"}, "NaN"),
        (TASKS_SCHEMA, '["a", "b"'),
        (TASKS_SCHEMA, "[a, b]"),
        (TASKS_SCHEMA, '```json\n["a", "b"]\n```'),
        (TASKS_SCHEMA, '// tasks\n[\n  "a"\n]'),
    ],
)
def test_parse_input_rejects_text_of_wrong_type(schema, text):
    with pytest.raises(SealrunError, match="'x' cannot be read"):
        parse_input(build_graph(x=schema), "x", text)
