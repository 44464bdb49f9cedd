from sealrun.adapters.engines.builtin.schemas import to_portable_schema, to_strict_schema


def test_only_supported_schemas_are_passed_natively():
    open_schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    closed_schema = {**open_schema, "required": ["a"], "additionalProperties": False}
    assert (
        to_strict_schema({**closed_schema, "$schema": "https://json-schema.org/draft/2020-12/schema"})
        == closed_schema
    )
    assert (to_portable_schema(open_schema), to_strict_schema(open_schema)) == (open_schema, None)
    assert to_portable_schema({"type": "array"}) is None
    assert to_portable_schema({"type": "object", "properties": {"a": True}}) is None
    assert to_portable_schema({"type": "object", "properties": {"a": {"x-custom": 1}}}) is None
