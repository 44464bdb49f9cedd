"""The graph file's JSON Schema, for editors. `python -m sealrun.contracts.graph_schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from sealrun.contracts.graph import KINDS, Graph


class _UntitledSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_graph_schema() -> dict[str, Any]:
    schema = Graph.model_json_schema(schema_generator=_UntitledSchemaGenerator)
    schema["$defs"]["Graph"]["patternProperties"] = {"^x-": {}, r"^\$schema$": {"type": "string"}}
    schema["$defs"]["Node"]["oneOf"] = [{"required": [kind]} for kind in KINDS]
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


if __name__ == "__main__":
    print(json.dumps(build_graph_schema(), indent=1))
