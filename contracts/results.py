"""Validation of an adapter's `CallResult`, and parsing and schema validation of structured answers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from sealrun.contracts.attempt import AssistantPart, CallResult, Identity, Part, ReportedUsage
from sealrun.contracts.digests import NotJsonError, encode_canonical
from sealrun.contracts.display import truncate_text
from sealrun.contracts.failures import SealrunError

MARKER = "OBVERSA_STRUCTURED_RESULT_V1\n"
_MAX_EXCERPT_LENGTH = 300


def validate_result(result: CallResult | Mapping[str, Any], requested: Identity | None = None) -> CallResult:
    """Validate `result` and return it. If `requested` is set, `result.requested` must equal it."""
    # Dump it first, because `model_copy` and `model_construct` skip validation.
    fields = result.model_dump(warnings=False) if isinstance(result, CallResult) else result
    try:
        validated = CallResult.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path = ".".join(map(str, first_error["loc"]))
        raise _build_invalid_result_error(f"{key_path}: {first_error['msg']}") from None
    _check_identity("requested", validated.requested)
    if validated.effective or not validated.failure:
        _check_identity("effective", validated.effective)
    if requested and validated.requested != requested:
        raise _build_invalid_result_error("its requested identity is not that of its lane")
    _check_final_state(validated)
    measure_parts(validated.parts)
    if isinstance(usage := validated.usage, ReportedUsage):
        cached_tokens = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        if cached_tokens > usage.input_tokens:
            raise _build_invalid_result_error("input_tokens must include both cache counts")
    return validated


def measure_parts(parts: Sequence[Part]) -> int:
    """Return the number of bytes in `parts` that count against `max_output`."""
    try:
        return sum(
            len(p.text.encode() if isinstance(p, AssistantPart) else encode_canonical(p.value)) for p in parts
        )
    except ValueError as error:
        raise _build_invalid_result_error(f"a part is not valid text or JSON: {error}") from None


def build_marker_instruction(schema: Mapping[str, Any]) -> str:
    """Return the prompt instruction for an engine without native structured output."""
    return (
        f"Begin your last message with the line {MARKER.strip()} and follow it with a single JSON value. "
        "Write nothing before that line or after the value, use no code fence, and use that line only once. "
        f"The value must match this JSON Schema:\n{json.dumps(schema, ensure_ascii=False)}"
    )


def parse_marked_result(parts: Sequence[Part]) -> Any:
    """Parse the JSON value after the MARKER that starts the final part. Other text is never searched."""
    marked_parts = [
        part for part in parts if isinstance(part, AssistantPart) and part.text.startswith(MARKER)
    ]
    if len(marked_parts) > 1:
        raise SealrunError("BAD_RESULT", f"more than one message starts with {MARKER.strip()}")
    if not marked_parts or not marked_parts[0].final:
        raise SealrunError(
            "BAD_RESULT", f"the answer is not structured: it does not start with the line {MARKER.strip()}"
        )
    return parse_json(marked_parts[0].text[len(MARKER) :])


def parse_json(text: str) -> Any:
    """Parse exactly one JSON value. Reject NaN, infinity, lone surrogates and excessive nesting."""
    try:
        value = json.loads(text)
        encode_canonical(value)
    except (ValueError, RecursionError) as error:
        reason = error.reason if isinstance(error, NotJsonError) else error
        raise SealrunError("BAD_RESULT", f"the answer is not a single JSON value: {reason}") from None
    return value


class SchemaViolation(NamedTuple):
    json_path: str
    reason: str


def check_schema(value: Any, schema: Mapping[str, Any]) -> None:
    """Raise BAD_RESULT with the JSON path if `value` violates `schema`."""
    if violation := find_schema_violation(value, schema):
        raise SealrunError(
            "BAD_RESULT", f"the result does not match the schema at {violation.json_path}: {violation.reason}"
        )


def find_schema_violation(value: Any, schema: Mapping[str, Any]) -> SchemaViolation | None:
    """Return the most relevant violation of `schema` by `value`, or None.

    Raise BAD_RESULT if `schema` cannot be applied. External `$ref`s are not fetched.
    """
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = validator_for(schema, default=Draft202012Validator)
    try:
        validator.check_schema(dict(schema))
        error = best_match(validator(schema, registry=Registry()).iter_errors(value))
    except SchemaError as schema_error:
        message = f"the schema is invalid: {_format_excerpt(schema_error.message)}"
        raise SealrunError("BAD_RESULT", message) from None
    except Unresolvable as schema_error:
        problem = f"the schema refers to {schema_error.ref!r}, which is not in it"
        raise SealrunError("BAD_RESULT", f"{problem}; put the definition under $defs") from None
    except (RecursionError, OverflowError):
        message = "the result is too deep or large to check with this schema"
        raise SealrunError("BAD_RESULT", message) from None
    if not error:
        return None
    return SchemaViolation(_format_excerpt(error.json_path), _format_excerpt(error.message))


def _check_identity(name: str, identity: Identity | None) -> None:
    if identity is None:
        raise _build_invalid_result_error(f"it has no {name} identity")
    if len(set(identity.capabilities)) != len(identity.capabilities):
        raise _build_invalid_result_error(f"{name}.capabilities lists a tool twice")
    if identity.executable is not None and not identity.executable.startswith("/"):
        raise _build_invalid_result_error(f"{name}.executable is not an absolute path")


def _check_final_state(result: CallResult) -> None:
    final_part_count = sum(part.final for part in result.parts)
    if final_part_count > 1 or (final_part_count == 0 and not result.failure):
        raise _build_invalid_result_error(f"it has {final_part_count} final parts, not one")
    if result.failure and result.result is not None:
        raise _build_invalid_result_error("it has both a failure and a result")


def _build_invalid_result_error(reason: str) -> SealrunError:
    return SealrunError("BAD_RESULT", f"the adapter's result is invalid: {reason}")


def _format_excerpt(text: str) -> str:
    # jsonschema quotes the entire value first, and states the reason last.
    return truncate_text(text, _MAX_EXCERPT_LENGTH, keep_end=True)
