"""Truncation of text for display."""

import pytest

from sealrun.contracts.display import truncate_text


@pytest.mark.parametrize(
    ("text", "keep_end", "expected"),
    [
        ("abcd", False, "abcd"),
        ("abcd", True, "abcd"),
        ("abcde", False, "abc…"),
        ("abcdefgh", True, "ab … gh"),
    ],
)
def test_text_over_max_length_is_truncated(text, keep_end, expected):
    assert truncate_text(text, 4, keep_end=keep_end) == expected
