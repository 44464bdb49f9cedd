"""The JSON Schema subsets that CLIs support natively.

Any other schema is requested in the prompt. The result is validated against the schema in both cases.
"""

import json
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_MAX_SCHEMA_BYTES = 60_000  # The schema is passed as one argument, which Linux limits to 128 KiB.
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"),
    *("description", "title", "minimum", "maximum", "minItems", "maxItems"),
}
_PORTABLE_KEYWORDS = {
    *_STRICT_KEYWORDS,
    *("const", "oneOf", "allOf", "minLength", "maxLength", "default", "uniqueItems"),
}


def to_portable_schema(schema: Schema | None) -> Schema | None:
    """Return `schema` if it describes an object using only draft-independent keywords, else None."""
    if not schema or schema.get("type") != "object" or len(json.dumps(schema)) > _MAX_SCHEMA_BYTES:
        return None
    portable_schema = {key: value for key, value in schema.items() if key != "$schema"}
    return portable_schema if all(map(_is_portable, _iter_subschemas(portable_schema))) else None


def to_strict_schema(schema: Schema | None) -> Schema | None:
    """Return `schema` if OpenAI's strict mode accepts it: all objects closed, all properties required."""
    portable_schema = to_portable_schema(schema)
    if portable_schema and all(map(_is_strict, _iter_subschemas(portable_schema))):
        return portable_schema
    return None


def _is_portable(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() <= _PORTABLE_KEYWORDS


def _is_strict(node: Schema) -> bool:
    if not node.keys() <= _STRICT_KEYWORDS or not node.keys() & {"type", "anyOf"}:
        return False
    if "array" in node.get("type", "") and "items" not in node:
        return False
    return "object" not in node.get("type", "") or (
        node.get("additionalProperties") is False
        and "properties" in node
        and set(node.get("required", ())) == set(node["properties"])
    )


def _iter_subschemas(node: Any) -> Iterator[Any]:
    yield node
    children = [*node.get("properties", {}).values()]
    children += [child for key in ("anyOf", "oneOf", "allOf") for child in node.get(key, ())]
    children += [node[key] for key in ("items", "additionalProperties") if node.get(key, False) is not False]
    for child in children:
        yield from _iter_subschemas(child)
