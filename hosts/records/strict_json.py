"""Strict JSON parsing and comparison: two values are equal only if no information differs."""

import json
from collections.abc import Hashable
from decimal import Decimal
from typing import Any, NoReturn

from sealrun.contracts.digests import MAX_JSON_DEPTH, exceeds_depth
from sealrun.hosts.records.models import find_duplicates

_TOO_DEEP_MESSAGE = f"it is nested more than {MAX_JSON_DEPTH} levels deep"


def parse_strict_json(text: str) -> Any:
    """Parse `text`. Raise ValueError for invalid JSON, and for a duplicate key, which `json` would drop."""
    try:
        value = json.loads(
            text, parse_float=Decimal, parse_constant=_reject_constant, object_pairs_hook=_build_object
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP_MESSAGE) from None
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    if isinstance(value, dict | list) and exceeds_depth(value, MAX_JSON_DEPTH):
        raise ValueError(_TOO_DEEP_MESSAGE)
    return value


def compute_fingerprint(value: Any) -> Hashable:
    """Return a hashable value that compares equal only for identical JSON, ignoring key order.

    `true` differs from `1`, `1` differs from `1.0`, and strings are not normalised.
    """
    if isinstance(value, dict):
        return "object", frozenset(zip(value, map(compute_fingerprint, value.values()), strict=True))
    if isinstance(value, list):
        return "array", tuple(map(compute_fingerprint, value))
    return type(value).__name__, value


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {find_duplicates(key for key, _ in pairs)[0][:80]!r} is repeated")
    return value


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
