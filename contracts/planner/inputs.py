"""Validation of a run's inputs against the graph, and parsing of inputs from the command line."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from sealrun.contracts.digests import NotJsonError, encode_canonical
from sealrun.contracts.display import format_suggestion, sanitize_line
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.planner.errors import MAX_PROBLEMS, Problem
from sealrun.contracts.planner.schema_validation import find_value_error, get_schema_types

BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def bind_inputs(graph: Graph, provided: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `provided` and return every input of `graph`, with defaults for the omitted ones."""
    problems = [message for _, message in islice(check_input_names(graph, provided), MAX_PROBLEMS)]
    for name, schema in graph.inputs.items():
        if name in provided and (error_message := find_input_error(name, schema, provided[name])):
            problems.append(error_message)
    if problems:
        raise SealrunError("BAD_INPUT", "\n".join(map(sanitize_line, problems[:MAX_PROBLEMS])))
    return {
        name: provided[name] if name in provided else spec["default"] for name, spec in graph.inputs.items()
    }


def check_input_names(graph: Graph, provided: Mapping[str, Any]) -> Iterator[Problem]:
    for name in provided:
        if name not in graph.inputs:
            yield (name,), _format_unknown_input(graph, name)
    for name, schema in graph.inputs.items():
        if name not in provided and "default" not in schema:
            description = f" ({schema['description']})" if "description" in schema else ""
            yield (), f"the input {name!r} is missing{description}"


def find_input_error(name: str, schema: dict[str, Any], value: Any) -> str | None:
    """Return an error message if `value` is not valid for `schema`, otherwise None."""
    try:
        encode_canonical(value)
    except NotJsonError as error:
        return f"the input {name!r} is not JSON: {error.reason}"
    if value is None and schema.get("default", ...) is None:
        return None
    error_message = find_value_error(schema, value)
    return f"the input {name!r} does not match its schema: {error_message}" if error_message else None


def parse_input(graph: Graph, name: str, text: str) -> Any:
    """Parse the `text` of `-i NAME=TEXT` by the input's schema. `bind_inputs` validates the value."""
    if name not in graph.inputs:
        raise SealrunError("BAD_INPUT", sanitize_line(_format_unknown_input(graph, name)))
    try:
        return parse_by_schema(graph.inputs[name], text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        message = sanitize_line(f"the input {name!r} cannot be read: {error}")
        raise SealrunError("BAD_INPUT", message) from None


def parse_by_schema(schema: Any, text: str) -> Any:
    types, stripped = get_schema_types(schema), text.strip()
    if "string" in types:
        return text
    if "boolean" in types and stripped.lower() in BOOLEAN_WORDS:
        return BOOLEAN_WORDS[stripped.lower()]
    if "array" in types and not _looks_like_json_list(stripped):
        lines = [line.strip() for line in text.replace("\r", "\n").split("\n")]
        if any(line.startswith(("```", '["', "[{")) or line == "[" for line in lines):
            raise ValueError("expected a JSON list with no surrounding text, or one item per line")
        return [parse_by_schema(schema.get("items", {}), line) for line in lines if line]
    try:
        value = json.loads(stripped)
        encode_canonical(value)
    except ValueError as error:
        if not types:
            return text
        detail = f" in JSON ({error})" if types & {"array", "object"} else ""
        type_names = " or ".join(sorted(types))
        raise ValueError(f"{stripped[:80]!r} is not of the type {type_names}{detail}") from None
    return text if not types and is_lossy_float(value, stripped) else value


def is_lossy_float(value: Any, text: str) -> bool:
    """Return whether `value` is a float that does not reproduce its source `text`, such as 1.1 for "1.10"."""
    return isinstance(value, float) and repr(value) != text


def _looks_like_json_list(text: str) -> bool:
    """Distinguish a JSON list, even a malformed one, from an item such as `[bug] Fix the parser`."""
    if not text.startswith("["):
        return False
    if text[1:].lstrip().startswith(('"', "'", "{", "[")) or "]" not in text:
        return True
    return text.endswith("]") and text.count("]") == 1


def _format_unknown_input(graph: Graph, name: str) -> str:
    return f"the graph {graph.name!r} has no input {name!r}{format_suggestion(name, graph.inputs)}"
