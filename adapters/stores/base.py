"""The Store interface. All calls are blocking, and safe across threads and processes."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self

from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.values import (
    MAX_INLINE_BYTES,
    InlineOrReference,
    fits_inline,
    is_reference,
    make_reference,
)

_DIGEST = re.compile(r"sha256:([0-9a-f]{64})")


def get_digest_hex(digest: str) -> str:
    if match := _DIGEST.fullmatch(digest):
        return match[1]
    raise SealrunError("BAD_INPUT", f"{digest[:100]!r} is not a digest: expected sha256: and 64 hex digits")


class ObjectError(SealrunError):
    """An object is missing or corrupt. Not retryable."""

    problem: ClassVar[str] = "corrupt"

    @classmethod
    def create(cls, digest: str, location: object) -> Self:
        hint = "it has expired or was lost, or SEALRUN_STORE differs from the workers'"
        return cls("UNKNOWN", f"object {digest} is {cls.problem} in the store at {location}: {hint}")


class ObjectNotFoundError(ObjectError):
    """An object is missing."""

    problem = "missing"


class Store(ABC):
    """Content-addressed objects. A put returns only after the object is durable.

    A missing object raises ObjectNotFoundError, and a corrupt one its base class ObjectError.
    """

    root: Path
    """The local directory that contains the objects, or cached copies of them."""

    @abstractmethod
    def put_many(self, sources: Iterable[bytes | BinaryIO]) -> list[str]:
        """Store `sources` in order, streaming file objects, and make them durable together."""

    @abstractmethod
    def iter_chunks(self, digest: str) -> Iterator[bytes]:
        """Stream an object. Its digest is checked after the last chunk: trust no chunk before that."""

    @abstractmethod
    def get_size(self, digest: str) -> int: ...

    @abstractmethod
    def pin(self, index: str) -> str:
        """Treat every object reachable from `index` as just put, and return the store's epoch.

        The epoch changes whenever objects may have been lost. While it is unchanged, a caller may rely
        on the objects that it put previously without putting them again.
        """

    @abstractmethod
    def collect_garbage(self, keep: set[str], older_than: datetime, dry_run: bool = False) -> tuple[int, int]:
        """Delete objects not in `keep` and last put before `older_than`. Return (object count, byte count).

        `older_than` must not be later than the time at which the caller started to compute `keep`.
        """

    def prefetch(self, digests: Iterable[str]) -> None:  # noqa: B027
        """Hint that `digests` will be read soon, so that they can be fetched in parallel."""

    def peek(self, digest: str, length: int) -> bytes:
        """Return the first `length` bytes of an object, without verifying its digest."""
        return next(self.iter_chunks(digest), b"")[:length]

    def put(self, source: bytes | BinaryIO) -> str:
        return self.put_many([source])[0]

    def get(self, digest: str) -> bytes:
        return b"".join(self.iter_chunks(digest))

    def put_json(self, value: Any) -> str:
        return self.put(encode_canonical(value))

    def get_json(self, digest: str) -> Any:
        return json.loads(self.get(digest))

    def offload(self, value: Any, limit: int = MAX_INLINE_BYTES) -> InlineOrReference:
        """Return `value` if it fits within `limit` bytes. Otherwise store it and return a reference."""
        return self.offload_many([value], limit)[0]

    def offload_many(self, values: Iterable[Any], limit: int = MAX_INLINE_BYTES) -> list[InlineOrReference]:
        results = list(values)
        encoded = enumerate(map(encode_canonical, results))
        large = {index: data for index, data in encoded if not fits_inline(results[index], data, limit)}
        for index, digest in zip(large, self.put_many(large.values()) if large else (), strict=True):
            results[index] = make_reference(digest, len(large[index]))
        return results

    def resolve(self, data: InlineOrReference) -> Any:
        """Replace each reference nested in `data` with the stored value."""
        if is_reference(data):
            return self.get_json(data["$ref"])
        if isinstance(data, dict):
            return {key: self.resolve(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self.resolve(value) for value in data]
        return data
