"""Parsing of durations and sizes with units, such as 1h30m and 16MiB."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

_SECONDS_PER_UNIT = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES_PER_UNIT = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
}
_QUANTITY_PATTERN = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([A-Za-z]*)")
_COMPOUND_DURATION_PATTERN = re.compile(r"([0-9]{1,9}[dhms] ?){2,4}")


def parse_duration(value: Any) -> Any:
    expected = "a duration such as 90s, 20m or 1h30m"
    if isinstance(value, str) and _COMPOUND_DURATION_PATTERN.fullmatch(value):
        return sum(
            _parse_quantity(part[0], _SECONDS_PER_UNIT, expected)
            for part in _QUANTITY_PATTERN.finditer(value)
        )
    return _parse_quantity(value, _SECONDS_PER_UNIT, expected)


def parse_size(value: Any) -> Any:
    size = _parse_quantity(value, _BYTES_PER_UNIT, "a size such as 65536, 16MiB or 4GiB")
    return round(size) if isinstance(value, str) else size


def _parse_quantity(value: Any, units: dict[str, float] | dict[str, int], expected: str) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    match = _QUANTITY_PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or match[2].lower() not in units:
        raise ValueError(f"{value!r} is not {expected}")
    return float(match[1]) * units[match[2].lower()]


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
MAX_DURATION_SECONDS = 3650 * 86400

Duration = Annotated[
    float,
    Field(ge=0, le=MAX_DURATION_SECONDS, allow_inf_nan=False),
    BeforeValidator(parse_duration),
    _NUMBER_OR_TEXT,
]
Size = Annotated[int, Field(ge=0), BeforeValidator(parse_size), _NUMBER_OR_TEXT]
