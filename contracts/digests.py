"""Canonical JSON and digests."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import StringConstraints

MAX_JSON_DEPTH = 256

Digest = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]

_encode_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
).encode


class NotJsonError(ValueError):
    """A value that cannot be encoded as JSON. The message can follow "the value is"."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"not JSON: {self.reason}"


def encode_canonical(value: Any) -> bytes:
    """Encode `value` as UTF-8 JSON with sorted keys and no spaces, or raise NotJsonError."""
    try:
        data = _encode_json(value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise NotJsonError(str(error)) from None
    may_be_deep = not isinstance(value, str) and data.count(b"[") + data.count(b"{") > MAX_JSON_DEPTH
    if may_be_deep and exceeds_depth(value, MAX_JSON_DEPTH):
        raise NotJsonError(f"nested more than {MAX_JSON_DEPTH} levels deep")
    return data


def digest_bytes(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest_json(value: Any) -> str:
    return digest_bytes(encode_canonical(value))


def exceeds_depth(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list | tuple)
        ]
        if not level:
            return False
    return True
