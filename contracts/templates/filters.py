"""The filters, tests, methods and functions that a template can call, each with its cost function.

Templates pass keyword arguments to the filters and their cost functions, so those parameter names are fixed.
"""

import functools
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, cast

from jinja2 import Environment, Undefined, filters, pass_environment, tests
from jinja2.runtime import LoopContext
from jinja2.utils import Namespace

from sealrun.contracts.display import format_suggestion
from sealrun.contracts.templates.cost_limits import (
    STEP_COST,
    charge_cost,
    charge_for_value,
    check_integer_bits,
    meter_value,
    to_json,
    to_text,
)

Function = Callable[..., Any]

_MAX_FORMAT_WIDTH = 1000
_MAX_SPLIT_COUNT = 2**21
_LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_PERCENT_FIELD = re.compile(r"%(?:%|(?:\([^()]*\))?([-+ #\d.*(]*))")


def make_slug(text: str, length: int = 48) -> str:
    """Return hyphenated lower-case words from `text`: safe in a branch or file name, and never empty."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text[:4096]).lower())
    return "-".join(words)[:length].rstrip("-") or "untitled"


def format_percent(text: str, values: Any) -> str:
    field_cost = charge_for_value(values) + _MAX_FORMAT_WIDTH
    charge_cost(STEP_COST * text.count("%"))
    for flags in (field[1] for field in _PERCENT_FIELD.finditer(text) if field[1] is not None):
        if "*" in flags or "(" in flags or any(int(n) > _MAX_FORMAT_WIDTH for n in re.findall(r"\d+", flags)):
            raise ValueError(f"a format's width must be a number up to {_MAX_FORMAT_WIDTH}")
        charge_cost(field_cost)
    return str(text % values)


@pass_environment
def _join_items(environment: Environment, items: Any, d: str = "", attribute: Any = None) -> str:
    charge_cost(len(items) * len(d))
    return d.join(map(to_text, map(filters.make_attrgetter(environment, attribute), items)))


@pass_environment
def _sum_items(environment: Environment, items: Any, attribute: Any = None, start: Any = 0) -> Any:
    terms = map(filters.make_attrgetter(environment, attribute), items)
    if not isinstance(start, list):
        return sum(terms, start)
    # The built-in sum() takes quadratic time over lists.
    return [*start, *chain.from_iterable(operator.add([], term) for term in terms)]


@pass_environment
def _deduplicate_items(
    environment: Environment, items: Any, case_sensitive: bool = False, attribute: Any = None
) -> Any:
    """Remove duplicates from `items`. Unlike Jinja's filter, this also accepts lists and objects."""
    key = filters.make_attrgetter(environment, attribute, None if case_sensitive else filters.ignore_case)
    items_by_key: dict[str, Any] = {}
    for item in items:
        items_by_key.setdefault(to_json(key(item)), item)
    return list(items_by_key.values())


def _build_range(*bounds: int) -> list[int]:
    numbers = range(*bounds)
    charge_cost(2 * STEP_COST * len(numbers))
    return list(numbers)


def _build_dict(pairs: Any = (), /, **kwargs: Any) -> dict[str, Any]:
    # Keys are strings, as in JSON. Numeric keys could also be chosen so that their hashes collide.
    items = pairs.items() if isinstance(pairs, Mapping) else pairs
    return {to_text(key): value for key, value in items} | kwargs


def _estimate_splitlines_cost(text: str, *_: Any, **__: Any) -> int:
    return 2 * STEP_COST * sum(map(text.count, _LINE_BREAKS))


def _estimate_indent_cost(text: str, width: int | str = 4, *_: Any, **__: Any) -> int:
    line_count = 1 + sum(map(text.count, _LINE_BREAKS))
    return line_count * (2 * STEP_COST + (len(width) if isinstance(width, str) else max(width, 0)))


def _estimate_replace_cost(text: str, old: Any, new: Any, count: Any = None) -> int:
    return text.count(str(old)) * len(str(new))


def _estimate_search_cost(text: str, chars: str | None = None, *_: Any) -> int:
    """Return the cost of a search whose worst case is the product of both lengths."""
    return len(text) * (len(chars or "") // 8)


def _estimate_split_cost(text: str, sep: str | None = None, maxsplit: int = -1) -> int:
    parts = text.split(sep, maxsplit if 0 <= maxsplit < _MAX_SPLIT_COUNT else _MAX_SPLIT_COUNT)
    return 2 * STEP_COST * len(parts) + _estimate_search_cost(text, sep)


def _estimate_padding_cost(text: str, width: int = 80, *_: Any) -> int:
    return width


def _estimate_per_character_cost(text: Any, *_: Any, **__: Any) -> int:
    return STEP_COST * len(text) if isinstance(text, str) else 0


def _estimate_sort_cost(items: Any, *_: Any, **__: Any) -> int:
    return 6 * STEP_COST * len(items)


def _estimate_round_cost(value: Any, precision: int = 0, method: str = "") -> int:
    check_integer_bits(3 * abs(precision))
    return 0


_TEXT_FILTERS: dict[str, Function | None] = {
    **dict.fromkeys(("capitalize", "lower", "upper", "truncate", "string", "slug", "format")),
    **dict.fromkeys(("title", "wordcount"), _estimate_per_character_cost),
    "center": _estimate_padding_cost,
    "indent": _estimate_indent_cost,
    "replace": _estimate_replace_cost,
    "trim": _estimate_search_cost,
}
_OTHER_FILTERS: dict[str, Function | None] = {
    **dict.fromkeys(("abs", "dictsort", "filesizeformat", "float", "int", "items", "reverse", "tojson")),
    **dict.fromkeys(("join", "list", "map", "max", "min", "sum"), _estimate_per_character_cost),
    **dict.fromkeys(("groupby", "sort"), _estimate_sort_cost),
    **dict.fromkeys(
        ("reject", "rejectattr", "select", "selectattr", "unique", "urlencode"), _estimate_per_character_cost
    ),
    "batch": lambda items, linecount, fill_with=None: STEP_COST * (len(items) + max(linecount, 0)),
    "slice": lambda items, slices, fill_with=None: STEP_COST * (len(items) + 4 * max(slices, 0)),
    "round": _estimate_round_cost,
}
UNMETERED_FILTERS = ("count", "d", "default", "first", "last", "length")
_UNMETERED_TESTS = (
    "boolean defined false float integer iterable mapping none number sequence string true undefined"
)
_CUSTOM_FILTERS: dict[str, Function] = {
    "format": lambda text, *values, **kwargs: format_percent(text, kwargs or values),
    "join": _join_items,
    "replace": lambda text, old, new, count=-1: text.replace(to_text(old), to_text(new), count),
    "slug": make_slug,
    "string": str,
    "sum": _sum_items,
    "tojson": to_json,
    "unique": _deduplicate_items,
}
_TEXT_METHODS: dict[str, Function | None] = {
    **dict.fromkeys(("capitalize", "count", "find", "index", "isalnum", "isalpha", "isdigit", "lower")),
    **dict.fromkeys(("partition", "removeprefix", "removesuffix", "title", "upper")),
    **dict.fromkeys(("startswith", "endswith")),
    **dict.fromkeys(("strip", "lstrip", "rstrip", "rpartition"), _estimate_search_cost),
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), _estimate_padding_cost),
    **dict.fromkeys(("split", "rsplit"), _estimate_split_cost),
    "join": lambda text, items: len(items) * (STEP_COST + len(text)),
    "replace": _estimate_replace_cost,
    "splitlines": _estimate_splitlines_cost,
}


def _add_metering(
    function: Function, estimate_cost: Function | None = None, *, coerce_to_text: bool = False
) -> Function:
    # Jinja sets `jinja_pass_arg` on functions whose first argument is its environment or context.
    injected_count = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function, assigned=())
    def call_metered(*args: Any, **kwargs: Any) -> Any:
        arguments = list(args[injected_count:])
        if arguments and isinstance(arguments[0], Undefined):
            arguments[0]._fail_with_undefined_error()
        if coerce_to_text:
            arguments[0] = to_text(arguments[0])
        charge_for_value([*arguments, *kwargs.values()])
        if estimate_cost:
            charge_cost(estimate_cost(*arguments, **kwargs))
        result = function(*args[:injected_count], *arguments, **kwargs)
        return meter_value(list(result) if isinstance(result, Iterator) else result)

    return call_metered


def _get_filter(name: str) -> Function:
    return _CUSTOM_FILTERS.get(name) or filters.FILTERS[name]


def _restrict_to_numbers(test: Function) -> Function:
    """Restrict `test` to numbers: it uses `%`, which on a string would be unmetered formatting."""
    return lambda value, *rest: test(+value, *rest)


FILTERS: dict[str, Function] = {
    **{name: _get_filter(name) for name in UNMETERED_FILTERS},
    **{
        name: _add_metering(_get_filter(name), estimate_cost, coerce_to_text=True)
        for name, estimate_cost in _TEXT_FILTERS.items()
    },
    **{
        name: _add_metering(_get_filter(name), estimate_cost)
        for name, estimate_cost in _OTHER_FILTERS.items()
    },
}
_JINJA_TESTS = cast(dict[str, Function], tests.TESTS)
TESTS: dict[str, Function] = {
    **{
        name: test if name in _UNMETERED_TESTS.split() else _add_metering(test)
        for name, test in _JINJA_TESTS.items()
        if name not in ("callable", "escaped", "filter", "sameas", "test")
    },
    **{name: _restrict_to_numbers(_JINJA_TESTS[name]) for name in ("odd", "even", "divisibleby")},
}
FUNCTIONS: dict[str, Function] = {
    "range": _build_range,
    "dict": _add_metering(_build_dict),
    "namespace": lambda **kwargs: Namespace(kwargs),
}

_METHODS: dict[type, dict[str, Function]] = {
    str: {
        name: _add_metering(getattr(str, name), estimate_cost)
        for name, estimate_cost in _TEXT_METHODS.items()
    },
    list: {"count": _add_metering(list.count), "index": _add_metering(list.index)},
    Mapping: {
        "get": lambda data, key, default=None: data.get(meter_value(key), default),
        "items": lambda data: meter_value(list(data.items())),
        "keys": lambda data: meter_value(list(data)),
        "values": lambda data: meter_value(list(data.values())),
    },
    LoopContext: {
        "cycle": LoopContext.cycle,
        "changed": lambda loop, *values: loop.changed(*meter_value(values)),
    },
}
METHOD_NAMES = sorted({name for methods in _METHODS.values() for name in methods})


def call_method(receiver: Any, name: str, /, *arguments: Any, **kwargs: Any) -> Any:
    if isinstance(receiver, Undefined):
        receiver._fail_with_undefined_error()
    methods = next((methods for kind, methods in _METHODS.items() if isinstance(receiver, kind)), {})
    if name not in methods:
        raise TypeError(
            f"{describe_value(receiver)} has no method {name!r}{format_suggestion(name, methods)}"
        )
    return methods[name](receiver, *arguments, **kwargs)


def describe_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "the object"
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    return "null" if value is None else "text" if isinstance(value, str) else f"a {type(value).__name__}"
