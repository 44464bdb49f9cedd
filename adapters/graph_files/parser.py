"""Parsing of YAML and JSON into a tree with line numbers, within the limits on size and nesting."""

import json
from dataclasses import dataclass
from typing import Any

import yaml

from sealrun.contracts.graph import MAX_GRAPH_BYTES, MAX_NESTING_DEPTH
from sealrun.contracts.planner.errors import Location

MAX_VALUES = 500_000
TOO_DEEP_MESSAGE = f"the graph is nested more than {MAX_NESTING_DEPTH} levels deep"
TOO_LARGE_MESSAGE = (
    f"the graph, with its files and aliases, is over {MAX_GRAPH_BYTES >> 20} MiB or {MAX_VALUES:,} values"
)
_TAG_PREFIX = "tag:yaml.org,2002:"
_UNTYPED_TAGS = {None, *(_TAG_PREFIX + name for name in ("int", "float", "bool", "null", "map", "seq"))}
_QUOTING_HINT = 'put text that starts with {{ in quotes: "{{ … }}"'


class ReadError(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message, self.line = message, line


class UnquotedScalar(str):
    """An unquoted YAML scalar, whose type depends on its location in the document."""

    __slots__ = ()


class YamlMapping(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


class YamlSequence(list[Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


class SizeBudget:
    """The remaining bytes and values under the size limits, shared by a graph and its included files."""

    def __init__(self) -> None:
        self.remaining_bytes, self.remaining_values = MAX_GRAPH_BYTES, MAX_VALUES

    def consume(self, size: int, value_count: int = 0, line: int | None = None) -> None:
        self.remaining_bytes -= size
        self.remaining_values -= value_count
        if self.remaining_bytes < 0 or self.remaining_values < 0:
            raise ReadError(TOO_LARGE_MESSAGE, line)


def find_line_number(tree: Any, location: Location) -> int:
    """Return the line number of `location`, or of its nearest ancestor that exists in `tree`."""
    line = 1
    for key in location:
        if key not in getattr(tree, "lines", ()):
            break
        line, tree = tree.lines[key], tree[key]
    return line


def parse_json_tree(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise ReadError(f"not valid JSON: {error.msg.lower()}", error.lineno) from None
    except RecursionError:
        raise ReadError(TOO_DEEP_MESSAGE) from None
    except UnicodeDecodeError as error:
        raise _build_encoding_error(data, error.start) from None
    except ValueError:
        raise ReadError("a number is too long") from None
    except ReadError:
        # JSON is valid YAML, and the YAML parser reports the line number.
        parse_yaml_tree(data, SizeBudget())
        raise


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ReadError(f"the key {key!r} is repeated")
        mapping[key] = value
    return mapping


def parse_yaml_tree(data: bytes, size_budget: SizeBudget) -> Any:
    """Build a tree from the parser's events, so that parsing stops as soon as a limit is exceeded."""
    parser = yaml.CSafeLoader(data)
    try:
        parser.get_event()
        if isinstance(parser.get_event(), yaml.StreamEndEvent):
            raise ReadError("the file is empty; a graph needs 'nodes'", 1)
        tree = _TreeBuilder(parser, size_budget).build_value(parser.get_event(), 1)
        parser.get_event()
        while not isinstance(event := parser.get_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":
                raise ReadError(
                    "a second document starts here; a file may contain one graph", _get_event_line(event)
                )
        return tree
    except yaml.MarkedYAMLError as error:
        raise _build_syntax_error(error, data) from None
    except yaml.reader.ReaderError as error:
        raise _build_encoding_error(data, error.position) from None
    finally:
        parser.dispose()


def _build_encoding_error(data: bytes, position: int) -> ReadError:
    message = "this is not UTF-8 text, or contains a control character; save the file as UTF-8"
    return ReadError(message, data.count(b"\n", 0, position) + 1)


def _build_syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> ReadError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # The parser looks ahead, and may reach its own limit first.
        return ReadError(TOO_DEEP_MESSAGE, line)
    text = b"".join(data.splitlines()[line - 1 : line])
    if b"\t" in text[: len(text) - len(text.lstrip(b" \t-"))]:
        return ReadError("a tab indents this line; YAML takes spaces only", line)
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if b": {{" in text or b"- {{" in text or b": {%" in text:
        message += f"; {_QUOTING_HINT}"
    elif "mapping values" in message:
        message += "; check the indentation, and put text that contains ': ' in quotes"
    return ReadError(message, line)


def _get_event_line(event: Any) -> int:
    return int(event.start_mark.line) + 1


@dataclass(frozen=True)
class _Anchor:
    value: Any
    size: int
    value_count: int


class _TreeBuilder:
    def __init__(self, parser: Any, size_budget: SizeBudget) -> None:
        self._parser, self._size_budget = parser, size_budget
        self._anchors: dict[str, _Anchor] = {}

    def build_value(self, event: Any, depth: int) -> Any:
        size_budget, line = self._size_budget, _get_event_line(event)
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(str(event.anchor), line)
        if depth > MAX_NESTING_DEPTH:
            raise ReadError(TOO_DEEP_MESSAGE, line)
        if event.tag not in _UNTYPED_TAGS and event.tag != _TAG_PREFIX + "str":
            raise ReadError(f"the tag {event.tag!r} has no meaning here; put text with '!' in quotes", line)
        bytes_before, values_before = size_budget.remaining_bytes, size_budget.remaining_values
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            size_budget.consume(len(event.value), 1, line)
            is_unquoted = not event.style and event.tag in _UNTYPED_TAGS
            value = UnquotedScalar(event.value) if is_unquoted else event.value
        else:
            size_budget.consume(0, 1, line)
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            value = self._build_mapping(depth) if is_mapping else self._build_sequence(depth)
        if event.anchor:
            size = bytes_before - size_budget.remaining_bytes
            self._anchors[event.anchor] = _Anchor(value, size, values_before - size_budget.remaining_values)
        return value

    def _resolve_alias(self, name: str, line: int) -> Any:
        if not (anchor := self._anchors.get(name)):
            raise ReadError(
                f"no anchor &{name} ends before this; put text that starts with * in quotes", line
            )
        self._size_budget.consume(anchor.size, anchor.value_count, line)
        return anchor.value

    def _build_sequence(self, depth: int) -> YamlSequence:
        sequence = YamlSequence()
        sequence.lines = {}
        while not isinstance(event := self._parser.get_event(), yaml.SequenceEndEvent):
            sequence.lines[len(sequence)] = _get_event_line(event)
            sequence.append(self.build_value(event, depth + 1))
        return sequence

    def _build_mapping(self, depth: int) -> YamlMapping:
        mapping, merge_sources = YamlMapping(), []
        mapping.lines = {}
        while not isinstance(event := self._parser.get_event(), yaml.MappingEndEvent):
            key, line = self.build_value(event, depth + 1), _get_event_line(event)
            if not isinstance(key, str):
                raise ReadError(f"a key must be text; {_QUOTING_HINT}", line)
            if key in mapping:
                raise ReadError(f"the key {key!r} is repeated; it is also on line {mapping.lines[key]}", line)
            value = self.build_value(self._parser.get_event(), depth + 1)
            if key == "<<" and isinstance(key, UnquotedScalar):
                sources = value if isinstance(value, YamlSequence) else [value]
                merge_sources += [(source, line) for source in sources]
            else:
                mapping[str(key)], mapping.lines[key] = value, line
        for source, line in merge_sources:
            if not isinstance(source, YamlMapping):
                raise ReadError("only mappings can be merged with <<", line)
            for key in source:
                if key not in mapping:
                    mapping[key], mapping.lines[key] = source[key], source.lines[key]
        return mapping
