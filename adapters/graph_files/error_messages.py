"""Translation of pydantic's validation errors into messages about the graph file."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sealrun.adapters.graph_files.expected_types import GRAPH_TYPE, ExpectedType
from sealrun.contracts.base import Text
from sealrun.contracts.display import find_closest_match, format_suggestion
from sealrun.contracts.graph import Agent, Budget, Graph, GroupName, Name, Node, VariableName
from sealrun.contracts.planner.errors import Location, Problem

_MAX_EXAMINED_ERRORS = 200
_MESSAGES_BY_STRING_TYPE: dict[Any, str] = {
    Text: "must not be blank",
    Name: "is not a valid name: use a letter or _, then up to 63 letters, digits, _ or -",
    GroupName: "is not a valid group name: use a letter, digit or _, then up to 63 of those, . or -",
    VariableName: "is not a valid variable name: use a letter or _, then letters, digits or _",
}
_MESSAGES_BY_PATTERN = {
    **{get_args(kind)[1].pattern: message for kind, message in _MESSAGES_BY_STRING_TYPE.items()},
    "^https?://": "must start with http:// or https://",
}
_MESSAGES_BY_ERROR_TYPE = {
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "too_short": "must not be empty",
    "too_long": "may have {max_length} entries at most",
    "string_too_long": "may have {max_length} characters at most",
    "value_error": "{error}",
    "finite_number": "must be a finite number",
    "string_unicode": "is not valid Unicode text",
}
_TYPE_NAMES = {str: "text", int: "an integer", float: "a number", bool: "true or false"}
_EXAMPLE_KEYS: dict[type, list[str]] = {Node: ["run"], Budget: ["tokens"]}
_LOCATION_DESCRIPTIONS = ((Node, "directly under a node"), (Agent, "under 'agent'"), (Graph, "at the top"))
_KEY_SYNONYMS = {
    **dict.fromkeys(("depends_on", "depends", "dependencies", "after"), "needs"),
    **dict.fromkeys(("command", "cmd", "script", "bash"), "run"),
    **dict.fromkeys(("steps", "jobs", "tasks"), "nodes"),
    "if": "when",
    "with": "inputs",
    "matrix": "for_each",
    "continue-on-error": "allow_failure",
}


def translate_validation_error(error: ValidationError, document: Any) -> list[Problem]:
    details = error.errors(include_url=False)[:_MAX_EXAMINED_ERRORS]
    located_errors = [(*_locate_error(detail, document), detail) for detail in details]
    problems = list(dict.fromkeys(_iter_specific_problems(located_errors)))
    # Each member of a union reports an error. Report a wrong type only if the location has no other problem.
    reported_locations = {location[:n] for location, _ in problems for n in range(len(location) + 1)}
    for location, expected, detail in located_errors:
        if _is_wrong_type(detail) and location not in reported_locations:
            reported_locations.add(location)
            message = f"must be {_describe_types(expected)}, not {_describe_value(detail['input'])}"
            problems.append((location, message))
    return problems


def _locate_error(detail: ErrorDetails, document: Any) -> tuple[Location, ExpectedType]:
    """Return the error's location and expected types. Drop the union member names in pydantic's path."""
    location: list[str | int] = []
    value, expected, parent_type = document, GRAPH_TYPE, GRAPH_TYPE
    for key in detail["loc"]:
        is_key = isinstance(value, dict) and key in value
        if is_key or (isinstance(value, list) and isinstance(key, int) and key < len(value)):
            location.append(key)
            value, expected, parent_type = value[key], expected.get_child(key), expected
    return tuple(location), parent_type if detail["type"] == "extra_forbidden" else expected


def _is_wrong_type(detail: ErrorDetails) -> bool:
    return detail["type"].endswith(("_type", "_parsing", "_from_float"))


def _iter_specific_problems(
    located_errors: list[tuple[Location, ExpectedType, ErrorDetails]],
) -> Iterator[Problem]:
    suggested_locations = set()
    for location, parent_type, detail in located_errors:
        if detail["type"] == "extra_forbidden":
            message, suggested_key = _describe_unknown_key(str(location[-1]), parent_type)
            suggested_locations.add((*location[:-1], suggested_key))
            yield location, message
    for location, _, detail in located_errors:
        if detail["type"] == "missing":
            key = detail["loc"][-1]
            if (*location, key) not in suggested_locations:  # A misspelled key is reported only once.
                yield location, f"the key {key!r} is missing"
        elif detail["type"] == "too_short" and detail["input"]:
            continue  # pydantic also reports a list as too short if its only item is invalid.
        elif detail["type"] != "extra_forbidden" and not _is_wrong_type(detail):
            yield location, format_error_detail(detail)


def format_error_detail(detail: ErrorDetails) -> str:
    context, value = detail.get("ctx", {}), detail["input"]
    if detail["type"] == "string_pattern_mismatch":
        rule = _MESSAGES_BY_PATTERN.get(context["pattern"], f"must match the pattern {context['pattern']}")
        return f"{_describe_value(value)} {rule}"
    if detail["type"] == "literal_error":
        return f"must be {context['expected']}, not {_describe_value(value)}"
    template = _MESSAGES_BY_ERROR_TYPE.get(detail["type"])
    return template.format(**context) if template else detail["msg"]


def _describe_unknown_key(key: str, parent_type: ExpectedType) -> tuple[str, str | None]:
    """Return the error message for `key`, and the valid key that the message suggests, if any."""
    if (synonym := _KEY_SYNONYMS.get(key)) in parent_type.fields:
        return f"unknown key {key!r}; did you mean {synonym!r}?", synonym
    for model, valid_location in _LOCATION_DESCRIPTIONS:
        if key in [field.alias or name for name, field in model.model_fields.items()]:
            return f"unknown key {key!r} here; it belongs {valid_location}", None
    message = f"unknown key {key!r}{format_suggestion(key, parent_type.fields)}"
    return message, find_closest_match(key, parent_type.fields)


def _describe_types(expected: ExpectedType) -> str:
    names = [name for kind, name in _TYPE_NAMES.items() if expected.allows(kind)]
    names += ["a list"] if expected.list_item else []
    names += [_describe_mapping(expected)] if expected.model or expected.mapping_value else []
    return " or ".join(names) or "JSON"


def _describe_mapping(expected: ExpectedType) -> str:
    if not expected.model:
        return "a mapping of keys"
    required = [name for name, field in expected.model.model_fields.items() if field.is_required()]
    keys = required or _EXAMPLE_KEYS.get(expected.model, [])
    return f"a mapping such as {{{', '.join(f'{key}: …' for key in keys)}}}"


def _describe_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return "empty" if value is None else str(value).lower()
    return repr(value[:60] if isinstance(value, str) else value)
