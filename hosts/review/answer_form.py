"""Convert a question's JSON Schema to form fields, and a submitted form to an answer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.inputs import parse_by_schema

_HINTS = {"array": "One item per line, or a JSON list.", "object": "A JSON object."}


@dataclass(frozen=True)
class FormField:
    """One form field. `name` is the schema property, or None if the field is the entire answer."""

    name: str | None
    schema: dict[str, Any]
    required: bool = True

    @property
    def label(self) -> str:
        return str(self.schema.get("title") or self.name or "Your answer")

    @property
    def hint(self) -> str:
        return f"{self.schema.get('description', '')} {_HINTS.get(str(self.schema.get('type')), '')}".strip()

    @property
    def is_number(self) -> bool:
        return self.schema.get("type") in ("integer", "number")

    @property
    def choices(self) -> list[tuple[str, Any]]:
        """The (label, value) pairs of an enum or boolean field."""
        if "enum" in self.schema:
            return [(v if isinstance(v, str) else json.dumps(v), v) for v in self.schema["enum"]]
        return [("Yes", True), ("No", False)] if self.schema.get("type") == "boolean" else []

    def parse(self, text: str) -> Any:
        try:
            if self.choices:
                return {str(index): value for index, (_, value) in enumerate(self.choices)}[text]
            return parse_by_schema(self.schema, text)
        except (KeyError, ValueError) as error:
            cause = "choose one" if self.choices else error
            raise SealrunError("BAD_INPUT", f"{self.label}: {cause}") from None


def build_form_fields(schema: Any) -> list[FormField]:
    schema = _as_dict(schema)
    properties, required = schema.get("properties"), schema.get("required", ())
    if schema.get("type") == "object" and properties and set(required) <= set(properties):
        names = [*required, *(name for name in properties if name not in required)]
        return [FormField(name, _as_dict(properties[name]), name in required) for name in names]
    return [FormField(None, schema)]


def parse_answer(schema: Any, form: Mapping[int, str]) -> Any:
    """Return the typed answer. `form` maps each field's index to its text. The workflow validates it."""
    field_texts = [(field, form.get(index, "")) for index, field in enumerate(build_form_fields(schema))]
    answer = {field.name: field.parse(text) for field, text in field_texts if text or field.required}
    return answer.get(None, answer)


def _as_dict(schema: Any) -> dict[str, Any]:
    return schema if isinstance(schema, dict) else {}
