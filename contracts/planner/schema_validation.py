"""Validation of a graph's JSON Schemas. Simple schemas are validated without the slow jsonschema import."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from sealrun.contracts.display import format_suggestion
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.errors import Location, Problem
from sealrun.contracts.results import find_schema_violation

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
SUBSCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
SUBSCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
SUBSCHEMA_KEYWORDS = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "contentSchema", "not", "if", "then"),
    *("else", "additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_KEYWORDS = (
    *SUBSCHEMA_MAP_KEYWORDS,
    *SUBSCHEMA_LIST_KEYWORDS,
    *SUBSCHEMA_KEYWORDS,
    *("type", "enum", "const", "default", "examples", "title"),
    *("description", "deprecated", "readOnly", "writeOnly", "format", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"),
    *("uniqueItems", "minContains", "maxContains", "required", "dependentRequired", "dependencies"),
    *("minProperties", "maxProperties", "contentEncoding", "contentMediaType", "$schema", "$id", "$ref"),
    *("$anchor", "$dynamicRef", "$dynamicAnchor", "$comment", "discriminator"),
)


def find_schema_problem(schema: dict[str, Any]) -> Problem | None:
    """Return the first problem in `schema`. Unlike the standard, this also rejects unknown keywords.

    A misspelled keyword would otherwise validate nothing.
    """
    for location, subschema in _iter_subschemas(schema, ()):
        for key in subschema:
            if key not in _KEYWORDS and not key.startswith("x-"):
                hint = format_suggestion(key, _KEYWORDS)
                return (*location, key), f"{key!r} is not a JSON Schema keyword{hint}"
        if isinstance(type_name := subschema.get("type"), str) and type_name not in _PYTHON_TYPES:
            hint = format_suggestion(type_name, _PYTHON_TYPES)
            return (*location, "type"), f"there is no type {type_name!r}{hint}"
        if not isinstance(subschema.get("$schema", ""), str):
            return (*location, "$schema"), "this must be text"
    return None if _is_simple_schema(schema) else _find_metaschema_problem(json.dumps(schema))


def find_value_error(schema: dict[str, Any], value: Any) -> str | None:
    """Return why `value` does not match `schema`, or None. `schema` must be valid."""
    if _is_simple_schema(schema) and _matches_simple_schema(schema, value):
        return None
    try:
        violation = find_schema_violation(value, schema)
    except SealrunError as error:
        return error.message
    if violation is None:
        return None
    return violation.reason if violation.json_path == "$" else f"at {violation.json_path}: {violation.reason}"


def get_schema_types(schema: Any) -> set[str]:
    """Return the types that `schema` declares, directly or in its alternatives. The set may be empty."""
    if not isinstance(schema, dict):
        return set()
    if type_name := schema.get("type"):
        return set(map(str, type_name)) if isinstance(type_name, list) else {str(type_name)}
    values = [schema["const"]] if "const" in schema else _get_list_or_empty(schema.get("enum"))
    options = [
        option for key in ("anyOf", "oneOf", "allOf") for option in _get_list_or_empty(schema.get(key))
    ]
    type_names = {
        name for name, python_types in _PYTHON_TYPES.items() if any(type(v) in python_types for v in values)
    }
    if not type_names and not options and isinstance(schema.get("default"), str):
        return {"string"}
    return type_names.union(*map(get_schema_types, options))


def _get_list_or_empty(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _iter_subschemas(schema: Any, location: Location) -> Iterator[tuple[Location, dict[str, Any]]]:
    if not isinstance(schema, dict):
        return
    yield location, schema
    for key, value in schema.items():
        if key in SUBSCHEMA_KEYWORDS:
            yield from _iter_subschemas(value, (*location, key))
        elif key in (*SUBSCHEMA_MAP_KEYWORDS, *SUBSCHEMA_LIST_KEYWORDS):
            members = value.items() if isinstance(value, dict) else enumerate(_get_list_or_empty(value))
            for name, subschema in members:
                yield from _iter_subschemas(subschema, (*location, key, name))


def _is_simple_schema(schema: Any) -> bool:
    """Return whether `schema` is valid and constrains only the type of a value and of its items."""
    return (
        isinstance(schema, dict)
        and schema.keys() <= {"type", "items", "default", "description", "title"}
        and all(isinstance(schema.get(key, ""), str) for key in ("type", "description", "title"))
        and ("items" not in schema or _is_simple_schema(schema["items"]))
    )


def _matches_simple_schema(schema: dict[str, Any], value: Any) -> bool:
    if "type" in schema and type(value) not in _PYTHON_TYPES.get(schema["type"], ()):
        return False
    if "items" in schema and isinstance(value, list | tuple):
        return all(_matches_simple_schema(schema["items"], item) for item in value)
    return True


@lru_cache(maxsize=16)  # The check is slow, and many nodes share a schema.
def _find_metaschema_problem(schema_json: str) -> Problem | None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(schema_json)
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return tuple(error.absolute_path), f"not a valid JSON Schema: {error.message}"
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for location, subschema in _iter_subschemas(schema, ()):
        try:
            resolver.lookup(subschema.get("$ref", "#"))
        except (Unresolvable, ValueError, TypeError):
            return (*location, "$ref"), f"{subschema['$ref']!r} is not in this schema; define it under $defs"
    return None
