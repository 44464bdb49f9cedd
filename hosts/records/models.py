"""Models of the record files, and of a merge's input and results."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictStr, StringConstraints, model_validator

from sealrun.contracts.base import Model
from sealrun.contracts.digests import Digest

Id = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,63}$", strict=True)]
Revision = Annotated[int, Field(ge=1, strict=True)]


class Source(Model):
    """A source record. Each complete source is one protected fact."""

    id: Id
    kind: Literal["document", "current-record", "discussion-comment", "historical-entry"]
    metadata: dict[str, Any]
    body: StrictStr


class WriteAction(Model):
    action_id: Digest
    proposal_digest: Digest
    before_digest: Digest
    """Digest of the entire target file before the write."""
    after_digest: Digest
    """Digest of the new `content` only."""


class Target(Model):
    id: Id
    revision: Revision
    active: StrictBool
    content: StrictStr
    """A JSON array."""
    last_action: WriteAction | None


class Destination(Model):
    id: Id
    expected_revision: Revision
    content: StrictStr


class Mapping(Model):
    source_id: Id
    target_id: Id


class Merge(Model):
    source_ids: tuple[Id, ...]
    destinations: tuple[Destination, ...]
    mappings: tuple[Mapping, ...]

    @model_validator(mode="after")
    def _check_unique(self) -> Self:
        for kind, ids in (("source", self.source_ids), ("destination", [d.id for d in self.destinations])):
            if duplicates := find_duplicates(ids):
                raise ValueError(f"the {kind} {duplicates[0]} is listed twice")
        return self


class Artifact(Model):
    """A reference to an object in the store."""

    digest: Digest
    byte_length: int
    media_type: str = "application/json"
    purpose: Literal["source", "target", "proof-packet"]


class Capture(Model):
    sources: dict[str, Artifact]
    targets: dict[str, Artifact]
    input_hashes: dict[str, Digest]
    proof: Artifact


class Retention(Model):
    protected_facts: int
    lost_protected_facts: int
    lost: tuple[str, ...]


def find_duplicates(ids: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(ids).items() if count > 1]
