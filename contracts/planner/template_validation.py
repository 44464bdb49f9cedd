"""Static validation of a node's templates, and collection of the nodes and inputs that they read."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from sealrun.contracts.display import format_suggestion
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.errors import Location, Problem
from sealrun.contracts.templates.parser import (
    CONTEXT_NAMES,
    MAX_CHEAP_AST_SIZE,
    MAX_CHEAP_GROWTH,
    ContextPath,
    ParsedTemplate,
)
from sealrun.contracts.templates.renderer import compile_template, ensure_braces, is_template

_CONDITION_LOCATIONS: set[Location] = {("when",), ("require",), ("for_each",), ("approve", "when")}
_EXPRESSION_LOCATIONS: set[Location] = {*_CONDITION_LOCATIONS, ("pick",)}
_KEYS_BEFORE_ITEMS = ("when", "for_each", "pick")
_TEMPLATE_KEYS = {"value", "env", "inputs", "when", "require", "for_each", "pick"}
_TEMPLATE_FIELDS = {
    "agent": ("prompt", "system"),
    "approve": ("question", "when"),
    "ask": ("question",),
    "apply": ("branch", "message"),
}
_CONTEXT_FIELDS = {"change": ("count", "paths"), "run": ("id",)}
_NODE_FIELDS = ("result", "status", "failure")
_TEMPLATE_PATTERN = re.compile(rf"\{{\{{[-\s(]{{0,20}}({'|'.join(CONTEXT_NAMES)})\b")
_MAX_CHEAP_SOURCE_LENGTH = 16 * 1024


@dataclass
class ReadSet:
    """What a node's templates read, and their estimated cost. The dictionaries are ordered sets."""

    nodes: dict[str, None] = field(default_factory=dict)
    inputs: dict[str, None] = field(default_factory=dict)
    change: bool = False
    prompt_has_feedback: bool = False
    growth: float = 0
    size: int = 0
    source_length: int = 0

    def to_fields(self, *, may_be_cheap: bool = True) -> dict[str, Any]:
        """Return the fields of a `TemplateDependencies`."""
        is_cheap = (
            self.growth <= MAX_CHEAP_GROWTH
            and self.size <= MAX_CHEAP_AST_SIZE
            and self.source_length <= _MAX_CHEAP_SOURCE_LENGTH
        )
        return {
            "reads": tuple(self.nodes),
            "reads_inputs": tuple(self.inputs),
            "reads_change": self.change,
            "light": is_cheap and may_be_cheap,
        }


@dataclass(frozen=True)
class ValidationScope:
    """The names that are visible to the templates of one node, and the read sets to update."""

    node: str
    needs: tuple[str, ...]
    inputs: Collection[str]
    nodes: Collection[str]
    comes_before: Callable[[str, str], bool]
    reads: ReadSet
    reads_before_items: ReadSet | None
    """Only with for_each. It is separate from `reads`, or each item would receive the entire list."""


def iter_strings(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield location, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_strings(item, (*location, key))


def check_templates(
    spec: dict[str, Any], scope: ValidationScope, approval_scope: ValidationScope | None
) -> Iterator[Problem]:
    """Yield the problems in the templates of `spec`, and record what they read in `scope`.

    An apply's branch and message are rendered at its approve node, whose scope is `approval_scope`.
    """
    for key, value in spec.items():
        if key in ("needs", "schema", "graph"):
            continue
        key_scope = approval_scope if key == "apply" and approval_scope else scope
        if key in _KEYS_BEFORE_ITEMS and scope.reads_before_items:
            key_scope = replace(scope, reads=scope.reads_before_items)
        key_scope.reads.size += _count_values(value) if key in _TEMPLATE_KEYS else 0
        for location, text in iter_strings(value, (key,)):
            if not _accepts_template(location):
                yield from check_literal_text(location, text)
            elif location in _EXPRESSION_LOCATIONS or is_template(text):
                yield from ((location, message) for message in _check_template(location, text, key_scope))


def _count_values(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count_values, parts))


def check_literal_text(location: Location, text: str) -> Iterator[Problem]:
    """Yield a problem if `text`, whose key is never rendered, looks like a template."""
    if not _TEMPLATE_PATTERN.search(text):
        return
    if location == ("run",):
        hint = 'pass the value through env and write "$NAME", or give the command as a list'
        yield location, f"a command given as text goes to the shell and is never a template; {hint}"
    else:
        yield location, "this key accepts no template"


def _accepts_template(location: Location) -> bool:
    key = location[0]
    if key == "run":
        return len(location) > 1
    return key in _TEMPLATE_KEYS or (key in _TEMPLATE_FIELDS and location[1] in _TEMPLATE_FIELDS[str(key)])


def _check_template(location: Location, text: str, scope: ValidationScope) -> Iterator[str]:
    try:
        parsed = compile_template(ensure_braces(text) if location in _EXPRESSION_LOCATIONS else text)
    except SealrunError as error:
        yield error.message
        return
    if location in _CONDITION_LOCATIONS and not parsed.shape.is_expression:
        yield "this must be one expression, as in {{ a == b }}: with anything outside the braces it is text"
    _record_usage(parsed, location, text, scope.reads)
    for path in dict.fromkeys(parsed.paths):
        if message := _check_context_path(path, location, scope):
            yield message


def _record_usage(parsed: ParsedTemplate, location: Location, text: str, reads: ReadSet) -> None:
    reads.growth += parsed.growth
    reads.size += parsed.shape.size
    reads.source_length += len(text)
    reads.change |= "change" in parsed.shape.names
    reads.prompt_has_feedback |= location == ("agent", "prompt") and "feedback" in parsed.shape.names


def _check_context_path(path: ContextPath, location: Location, scope: ValidationScope) -> str | None:
    """Record in `scope.reads` what `path` reads. Return an error message if `path` is invalid."""
    match path:
        case ("nodes",):
            scope.reads.nodes.update(dict.fromkeys(scope.needs))
        case ("nodes", name, *keys):
            return _check_node_reference(name, keys, location, scope)
        case ("inputs",):
            scope.reads.inputs.update(dict.fromkeys(scope.inputs))
        case ("inputs", name, *_):
            if name not in scope.inputs:
                return _format_unknown_name("input", name, scope.inputs)
            scope.reads.inputs[name] = None
        case ("item", *_) if not scope.reads_before_items:
            return "'item' exists only in a node with for_each"
        case ("item", *_) if location[0] in _KEYS_BEFORE_ITEMS:
            return f"{location[0]!r} is evaluated once, before the items, so it has no 'item'"
        case ("result", *_) if location != ("require",):
            return "'result' exists only in 'require'; an earlier node's is nodes.NAME.result"
        case (owner, key, *_) if owner in _CONTEXT_FIELDS and key not in _CONTEXT_FIELDS[owner]:
            return f"{owner!r} has no {key!r}{format_suggestion(key, _CONTEXT_FIELDS[owner])}"
        case (name, *_) if name not in CONTEXT_NAMES:
            return f"{name!r} is not defined{_format_name_hint(name, location, scope)}"
    return None


def _check_node_reference(
    name: str, keys: list[Any], location: Location, scope: ValidationScope
) -> str | None:
    if name not in scope.nodes:
        return _format_unknown_name("node", name, scope.nodes)
    if not scope.comes_before(name, scope.node):
        if location[0] == "apply":
            reason = f"this is fixed when {scope.node!r} requests approval"
            return f"{reason}, and {name!r} does not come before that"
        if name == scope.node or scope.comes_before(scope.node, name):
            return f"{name!r} has not finished yet; see 'result' in require, and 'feedback' after send_back"
        return f"{name!r} does not come before {scope.node!r}; add it to needs"
    if keys and keys[0] not in _NODE_FIELDS:
        return f"a node has result, status and failure, but no {keys[0]!r}"
    scope.reads.nodes[name] = None
    return None


def _format_unknown_name(kind: str, name: str, candidates: Collection[str]) -> str:
    if hyphenated := next((other for other in candidates if other.startswith(f"{name}-")), None):
        return f"there is no {kind} {name!r}; a name with a hyphen is written {kind}s[{hyphenated!r}]"
    return f"there is no {kind} {name!r}{format_suggestion(name, candidates)}"


def _format_name_hint(name: str, location: Location, scope: ValidationScope) -> str:
    if name in scope.inputs:
        return f"; did you mean inputs.{name}?"
    if name in scope.nodes:
        return f"; did you mean {repr(name) if location == ('pick',) else f'nodes.{name}.result'}?"
    return format_suggestion(name, CONTEXT_NAMES)
