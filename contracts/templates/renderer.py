"""Rendering of sandboxed, strict Jinja templates. The output is data, and is never evaluated again."""

import contextvars
import json
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import TemplateSyntaxError

from sealrun.contracts.digests import MAX_JSON_DEPTH, encode_canonical
from sealrun.contracts.display import sanitize_line, truncate_text
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.templates.cost_limits import (
    CostMeter,
    charge_cost,
    current_meter,
    encode_compact,
    to_text,
)
from sealrun.contracts.templates.filters import FUNCTIONS
from sealrun.contracts.templates.parser import (
    MAX_CHEAP_AST_SIZE,
    MAX_CHEAP_GROWTH,
    ParsedTemplate,
    parse_template,
)
from sealrun.contracts.templates.sandbox import RESULT_VARIABLE

DEFAULT_MAX_OUTPUT_BYTES = 16 * 2**20
_COST_PER_OUTPUT_BYTE = 8
_MAX_EXCERPT_LENGTH = 80


def render_value(value: Any, context: Mapping[str, Any], *, limit: int = DEFAULT_MAX_OUTPUT_BYTES) -> Any:
    """Render each string of a JSON value. A string that is one expression keeps its value's type."""
    return _run_with_limits(lambda: _render_recursively(value, context, limit), limit)


def render_text(source: str, context: Mapping[str, Any], *, limit: int = DEFAULT_MAX_OUTPUT_BYTES) -> str:
    """Render to text. A value that is not text is written as JSON."""
    return _run_with_limits(lambda: _render_source(source, context, limit, as_text=True), limit)  # type: ignore[no-any-return]


def evaluate_expression(source: str | bool | list[Any], context: Mapping[str, Any]) -> Any:
    """Evaluate a key such as `when`, in which the braces around an expression are optional."""
    return render_value(ensure_braces(source) if isinstance(source, str) else source, context)


def ensure_braces(expression: str) -> str:
    return expression.strip() if is_template(expression) else f"{{{{ {expression.strip()} }}}}"


def is_template(text: str) -> bool:
    """Return whether `text` has `{{` or `{%`. `{#` alone does not count: a shell's `${#x}` contains it."""
    return "{{" in text or "{%" in text


def compile_template(source: str) -> ParsedTemplate:
    """Parse and compile a template without running it."""
    try:
        # Run in a context without the meter, so that the cost is the same whether or not it was cached.
        return contextvars.Context().run(parse_template, source)
    except TemplateSyntaxError as error:
        line = f" (line {error.lineno} of the template)" if "\n" in source.strip() else ""
        raise _build_template_error(source, f"{str(error.message).rstrip('.')}{line}") from None
    except (RecursionError, SyntaxError, MemoryError):
        raise _build_template_error(source, "it is nested too deeply, or repeats an argument") from None
    except ValueError as error:
        raise _build_template_error(source, str(error)) from None


def _run_with_limits(operation: Callable[[], Any], limit: int) -> Any:
    token = current_meter.set(CostMeter(_COST_PER_OUTPUT_BYTE * max(limit, DEFAULT_MAX_OUTPUT_BYTES)))
    try:
        value = operation()
        text = value if isinstance(value, str) else encode_compact(value)
        if len(text) > limit or len(text.encode()) > limit:
            raise _build_output_limit_error(limit)
        if isinstance(value, dict | list) and text.count("[") + text.count("{") > MAX_JSON_DEPTH:
            encode_canonical(value)
        return value
    except (ValueError, TypeError, RecursionError) as error:
        raise SealrunError("BAD_INPUT", sanitize_line(f"a template's value is not JSON: {error}")) from None
    finally:
        current_meter.reset(token)


def _render_recursively(value: Any, context: Mapping[str, Any], limit: int) -> Any:
    if isinstance(value, str):
        return _render_source(value, context, limit, as_text=False)
    if isinstance(value, list | tuple):
        return [_render_recursively(item, context, limit) for item in value]
    if isinstance(value, dict):
        return {key: _render_recursively(item, context, limit) for key, item in value.items()}
    return value


def _render_source(source: str, context: Mapping[str, Any], limit: int, *, as_text: bool) -> Any:
    if not is_template(source):
        return source
    parsed = compile_template(source)
    template = parsed.shape.template
    is_expensive = parsed.growth > MAX_CHEAP_GROWTH or parsed.shape.size > MAX_CHEAP_AST_SIZE
    current_meter.get().charges_values = is_expensive
    jinja_context = template.new_context({**FUNCTIONS, **context, **parsed.variables}, shared=True)
    try:
        chunks, length = [], 0
        for chunk in template.root_render_func(jinja_context):
            chunks.append(chunk)
            if (length := length + len(chunk)) > limit:
                raise _build_output_limit_error(limit)
        if not parsed.shape.is_expression:
            return "".join(chunks)
        value = jinja_context.vars[RESULT_VARIABLE]
        return to_text(value) if as_text or isinstance(value, str) else _copy_as_json(value)
    except SealrunError:
        raise
    except RecursionError:
        raise _build_template_error(source, "it is nested too deeply") from None
    except Exception as error:  # A filter or an operator can raise any exception for invalid arguments.
        raise _build_template_error(source, str(error)) from None


def _copy_as_json(value: Any) -> Any:
    text = encode_compact(value)
    charge_cost(len(text))
    return json.loads(text)


def _build_template_error(source: str, reason: str) -> SealrunError:
    excerpt = truncate_text(source, _MAX_EXCERPT_LENGTH)
    separator = "" if reason.endswith("?") else ","
    return SealrunError("BAD_INPUT", sanitize_line(f"{reason}{separator} in the template {excerpt!r}"))


def _build_output_limit_error(limit: int) -> SealrunError:
    return SealrunError("OUTPUT_LIMIT", f"a template's output is over the limit of {limit:,} bytes")
