"""Type conversion of unquoted YAML scalars: a string if one is expected, and otherwise the JSON value."""

import re
from collections.abc import Collection
from typing import Any

from sealrun.adapters.graph_files.expected_types import ExpectedType
from sealrun.adapters.graph_files.parser import UnquotedScalar
from sealrun.contracts.planner.inputs import BOOLEAN_WORDS, is_lossy_float
from sealrun.contracts.planner.schema_validation import (
    SUBSCHEMA_KEYWORDS,
    SUBSCHEMA_LIST_KEYWORDS,
    SUBSCHEMA_MAP_KEYWORDS,
    get_schema_types,
)

_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,300})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})?\.[0-9]+([eE][-+]?[0-9]{1,2})?|[1-9][eE][-+]?[0-9]{1,2})")
_GROUPED_DIGITS = re.compile(r"[0-9][0-9_]{0,30}")
_TEXT_KEYWORDS = ("type", "title", "description", "pattern", "format", "required", "$comment")
_BOOLEAN_KEYWORDS = (*SUBSCHEMA_KEYWORDS, "uniqueItems", "deprecated", "readOnly", "writeOnly")
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def convert_scalar(scalar: UnquotedScalar, expected: ExpectedType) -> Any:
    # `writes:` with every line commented out allows nothing, rather than everything.
    if not scalar and (expected.mapping_value or expected.list_item):
        return {} if expected.mapping_value else []
    if scalar in _NULLS and expected.allows(type(None)):
        return None
    options = expected.options
    if expected.list_item and not expected.allows(str):
        options = expected.list_item.options
    return _parse_scalar(scalar, [_TYPE_NAMES[option] for option in options if option in _TYPE_NAMES])


def _parse_scalar(scalar: UnquotedScalar, types: Collection[str]) -> Any:
    text = str(scalar)
    if "boolean" in types and text.lower() in BOOLEAN_WORDS:
        return BOOLEAN_WORDS[text.lower()]
    if text in _NULLS and ("null" in types or "string" not in types):
        return None
    is_numeric = "integer" in types or "number" in types
    if "string" in types and not is_numeric:
        return text
    if is_numeric and "string" not in types and _GROUPED_DIGITS.fullmatch(text):
        return int(text.replace("_", ""))
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return BOOLEAN_WORDS[text.lower()] if text.lower() in ("true", "false") else text


def convert_data(tree: Any, schema: Any = None) -> Any:
    """Convert the scalars in `tree` by `schema`. Without a type, 1.10 remains a string rather than 1.1."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(tree, UnquotedScalar):
        value = _parse_scalar(tree, types := get_schema_types(schema))
        return str(tree) if is_lossy_float(value, tree) and not types & {"number", "integer"} else value
    if isinstance(tree, list):
        return [convert_data(item, schema.get("items")) for item in tree]
    if isinstance(tree, dict):
        properties, additional = schema.get("properties"), schema.get("additionalProperties")
        return {
            k: convert_data(v, properties.get(k, additional) if isinstance(properties, dict) else additional)
            for k, v in tree.items()
        }
    return tree


def convert_schema(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return _convert_scalars(tree, ["boolean"])
    value_keywords = ("enum", "examples", "const", "default")
    schema = {
        key: None if key in value_keywords else _convert_keyword(key, value) for key, value in tree.items()
    }
    for key in filter(tree.__contains__, value_keywords):
        if key == "default" and isinstance(tree[key], UnquotedScalar) and tree[key] in _NULLS:
            continue
        schema[key] = convert_data(tree[key], {"items": schema} if key in ("enum", "examples") else schema)
    return schema


def _convert_keyword(key: str, value: Any) -> Any:
    if key in SUBSCHEMA_MAP_KEYWORDS and isinstance(value, dict):
        return {name: convert_schema(subschema) for name, subschema in value.items()}
    if key in (*SUBSCHEMA_LIST_KEYWORDS, "items") and isinstance(value, list):
        return [convert_schema(subschema) for subschema in value]
    if key in _BOOLEAN_KEYWORDS:
        return convert_schema(value)
    return _convert_scalars(value, ["string"] if key in _TEXT_KEYWORDS else [])


def _convert_scalars(tree: Any, types: Collection[str]) -> Any:
    if isinstance(tree, list):
        return [_convert_scalars(item, types) for item in tree]
    if isinstance(tree, dict):
        return {key: _convert_scalars(item, types) for key, item in tree.items()}
    return _parse_scalar(tree, types) if isinstance(tree, UnquotedScalar) else tree
