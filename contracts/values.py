"""Inline values and references: small JSON is passed inline, and larger JSON is offloaded to the store.

A value that has the form of a reference is always offloaded, so model output is never dereferenced.
The target of a reference is a final value and contains no further references.
"""

from typing import Any, TypeAlias

from sealrun.contracts.digests import exceeds_depth

InlineOrReference: TypeAlias = Any

MAX_INLINE_BYTES = 16 * 1024
# pydantic's JSON parser fails at about 200 levels, including those of the enclosing message.
MAX_INLINE_DEPTH = 64
# In a message above this size, the largest members are offloaded before it is sent to Temporal.
MAX_PAYLOAD_BYTES = 256 * 1024


def make_reference(digest: str, byte_length: int) -> dict[str, Any]:
    return {"$ref": digest, "byte_length": byte_length}


def is_reference(value: InlineOrReference) -> bool:
    return isinstance(value, dict) and len(value) == 2 and "$ref" in value and "byte_length" in value


def fits_inline(value: Any, encoded: bytes, limit: int = MAX_INLINE_BYTES) -> bool:
    """Return whether `value`, whose canonical JSON is `encoded`, may be passed inline."""
    if len(encoded) > limit or b'"$ref":' in encoded:
        return False
    return not (isinstance(value, dict | list | tuple) and exceeds_depth(value, MAX_INLINE_DEPTH))
