"""Trees of files, and the changes between them."""

import base64
import re
from typing import Annotated, Self

from pydantic import StringConstraints

from sealrun.contracts.base import Model, omit_if_none
from sealrun.contracts.digests import Digest, digest_bytes

Mode = Annotated[str, StringConstraints(pattern=r"^(100[0-7]{3}|120000)$")]
SYMLINK_MODE = "120000"
# The temporary files that an apply creates next to its targets. Snapshots never include them.
STAGED_FILE_PATTERN = re.compile(rb"(^|/)\.sealrun-[0-9a-f]{12}-\d+\.(new|old)\Z")


def decode_path(raw: bytes) -> str:
    """Decode `raw` for display. Bytes that are not valid UTF-8 become backslash escapes."""
    return raw.decode(errors="backslashreplace")


class FileChange(Model):
    """The change of one path.

    A mode is an octal `st_mode`. The content of a symbolic link is its target. None means no such file.
    """

    path: str
    path_base64: str | None = omit_if_none()
    before: Digest | None
    after: Digest | None
    before_mode: Mode | None
    after_mode: Mode | None

    @classmethod
    def from_raw_path(cls, raw: bytes, before: tuple[str, str] | None, after: tuple[str, str] | None) -> Self:
        """Build the change of the path `raw`. `before` and `after` are each `(digest, mode)` or None."""
        path = decode_path(raw)
        return cls(
            path=path,
            path_base64=None if path.encode() == raw else base64.b64encode(raw).decode(),
            before=before[0] if before else None,
            after=after[0] if after else None,
            before_mode=before[1] if before else None,
            after_mode=after[1] if after else None,
        )

    @property
    def raw_path(self) -> bytes:
        return base64.b64decode(self.path_base64) if self.path_base64 else self.path.encode()


class Tree(Model):
    """A snapshot plus a change. Every digest names an object in the store."""

    snapshot: Digest
    change: Digest | None = None
    """All differences from the snapshot."""
    written: Digest | None = None
    """The part of the change that a previous apply of this run already wrote to the workspace."""
    lineage: Digest | None = None
    """The ancestors of this change, from which a merge computes its merge base."""

    @property
    def id(self) -> str:
        """A digest that is equal for trees with equal files, regardless of their lineage."""
        return digest_bytes(f"{self.snapshot} {self.change}".encode())
