"""Index objects, which reference other objects: a format line, a JSON header line and a body.

The header's `links` are digests of other indexes. Every other digest in the object refers to a leaf blob.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from sealrun.adapters.stores.base import ObjectError, Store
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError

_FORMAT_LINE = b"sealrun-index/1\n"
_DIGEST_PATTERN = re.compile(r"sha256:[0-9a-f]{64}")


def encode_index(kind: str, *, links: Iterable[str | None] = (), body: bytes = b"", **fields: Any) -> bytes:
    header = {"kind": kind, "links": [link for link in links if link], **fields}
    return _FORMAT_LINE + encode_canonical(header) + b"\n" + body


def load_index(store: Store, digest: str, kind: str) -> tuple[dict[str, Any], bytes]:
    decoded = _decode_index(store.get(digest))
    if decoded is None or decoded[0].get("kind") != kind:
        raise SealrunError("BAD_INPUT", f"object {digest} is not a {kind} that this version of Sealrun reads")
    return decoded


def find_reachable(store: Store, digests: Iterable[str]) -> set[str]:
    """Return the digests that `digests` reference, transitively. A missing object references nothing."""
    reachable_digests: set[str] = set()
    queue = list(digests)
    visited = set(queue)
    while queue:
        data = _read_if_index(store, queue.pop())
        if decoded := _decode_index(data):
            reachable_digests.update(_DIGEST_PATTERN.findall(data.decode("latin-1")))
            links = set(_DIGEST_PATTERN.findall(str(decoded[0].get("links")))) - visited
            visited |= links
            queue += links
    return reachable_digests


def _read_if_index(store: Store, digest: str) -> bytes:
    try:
        size = store.get_size(digest)
    except ObjectError:
        return b""
    return store.get(digest) if size and store.peek(digest, len(_FORMAT_LINE)) == _FORMAT_LINE else b""


def _decode_index(data: bytes) -> tuple[dict[str, Any], bytes] | None:
    if not data.startswith(_FORMAT_LINE):
        return None
    try:
        _, line, body = data.split(b"\n", 2)
        header = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return (header, body) if isinstance(header, dict) else None
