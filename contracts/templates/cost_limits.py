"""Cost limits for templates. Time and memory are bounded by counting operations, which is deterministic.

Every value that a template builds is charged at its full size, with shared parts counted at each occurrence.
An operation whose result can grow by more than a small factor is charged before it runs.
"""

import json
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

from jinja2 import Undefined

from sealrun.contracts.failures import SealrunError

STEP_COST = 32
"""The cost of one operation or one element. A character costs 1."""
MAX_INTEGER_BITS = 1024


class CostMeter:
    def __init__(self, max_cost: int) -> None:
        self.remaining = max_cost
        self.charges_values = True
        """False for a template whose structure allows only a few copies of its context."""


current_meter: ContextVar[CostMeter] = ContextVar("current_meter")


def charge_cost(amount: int) -> None:
    meter = current_meter.get()
    meter.remaining -= max(amount, 0)
    if meter.remaining < 0:
        raise SealrunError(
            "OUTPUT_LIMIT", "the template takes too many steps or too much memory; use a run or call node"
        )


def charge_for_value(value: Any) -> int:
    """Charge for `value` recursively and return the cost. Raise TypeError if it is not JSON data."""
    if not current_meter.get().charges_values:
        return 0
    total, pending = 0, [[value]]
    while pending:
        items = pending.pop()
        cost = STEP_COST * len(items)
        for item in items:
            if isinstance(item, str):
                cost += len(item)
            elif isinstance(item, int):
                check_integer_bits(item.bit_length())
            elif isinstance(item, list | tuple):
                pending.append(item)  # type: ignore[arg-type]
            elif isinstance(item, dict | Mapping):
                charge_cost(len(item))
                pending.append([*item, *item.values()])
            elif item is not None and not isinstance(item, float | Undefined):
                _raise_not_json(item)
        charge_cost(cost)
        total += cost
    return total


def meter_value(value: Any) -> Any:
    """Charge for `value` and return it."""
    charge_for_value(value)
    return value


def check_integer_bits(bits: float) -> None:
    if bits > MAX_INTEGER_BITS:
        raise SealrunError("OUTPUT_LIMIT", f"a number in a template may have {MAX_INTEGER_BITS} bits at most")


def to_text(value: Any) -> str:
    """Return a string unchanged, and any other value as JSON."""
    text = value if isinstance(value, str) else _encode_sorted(value)
    charge_cost(len(text))
    return text


def to_json(value: Any, indent: int | None = None) -> str:
    if indent is None:
        return _encode_sorted(value)
    if indent not in range(9):
        raise ValueError("tojson takes an indent from 0 to 8")
    chunks = _build_encoder(sort_keys=True, indent=indent).iterencode(value)
    return "".join(map(to_text, chunks))


def _convert_mapping(value: Any) -> dict[Any, Any]:
    return dict(value) if isinstance(value, Mapping) else _raise_not_json(value)


def _raise_not_json(value: Any) -> NoReturn:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    raise TypeError(f"a {type(value).__name__} is not a JSON value")


def _build_encoder(**options: Any) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_convert_mapping, **options)


# Keys are sorted, so that a value renders identically whether it was inline or loaded from the store.
_encode_sorted = _build_encoder(sort_keys=True).encode
encode_compact = _build_encoder(separators=(",", ":")).encode
