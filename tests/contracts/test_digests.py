"""Canonical JSON encoding."""

import json

import pytest

from sealrun.contracts.digests import NotJsonError, encode_canonical


@pytest.mark.parametrize(
    ("value", "expected_reason"),
    [
        ({1}, "Object of type set"),
        (float("nan"), "Out of range float"),
        ("\ud800", "'utf-8' codec can't encode"),
        (json.loads("[" * 300 + "]" * 300), "nested more than 256 levels"),
    ],
    ids=["set", "nan", "surrogate", "nesting"],
)
def test_non_json_value_raises_not_json_error(value, expected_reason):
    with pytest.raises(NotJsonError, match=f"^not JSON: {expected_reason}") as caught:
        encode_canonical(value)
    assert caught.value.reason.startswith(expected_reason)
