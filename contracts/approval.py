"""Models of an approval: its subject, the decisions on it, and the result of the apply."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from sealrun.contracts.attempt import Access, AttemptRecord
from sealrun.contracts.base import Model, omit_if_none
from sealrun.contracts.change import FileChange, Tree
from sealrun.contracts.digests import Digest
from sealrun.contracts.failures import Failure

MAX_NOTE_LENGTH = 64 * 1024


class Decision(Model):
    """The argument of the `decide` signal and update."""

    digest: Digest
    decision: Literal["approve", "deny"]
    actor: Annotated[str, Field(max_length=200)] | None = None
    note: Annotated[str, Field(max_length=MAX_NOTE_LENGTH)] | None = None
    answer: Any = omit_if_none()
    signature: Annotated[str, Field(max_length=8192)] | None = omit_if_none()


class RecordedDecision(Decision):
    """An accepted decision. `route` is `rule` for an automatic approval, whose `note` states the rule."""

    route: Literal["signal", "update", "rule"]
    at: datetime
    signer: str | None = omit_if_none()

    @property
    def decider(self) -> str | None:
        """The verified signer, or else the name that the sender claimed."""
        return self.signer or self.actor


class Evidence(Model):
    """A previous attempt, presented as proof. `record.tree` identifies the tree that it ran on."""

    node: str
    kind: str
    command: str | None = omit_if_none()
    access: Access | None = omit_if_none()
    record: AttemptRecord
    baseline_run: str | None = omit_if_none()
    """For a baseline: the id of its run, which may be a parent run. Only a baseline can still be running."""


class Destination(Model):
    """Where an approved change may be written: the workspace's files, or a new branch."""

    branch: str | None = None
    message: str | None = None
    include_uncommitted: bool = False


class Subject(Model):
    """Everything that an approval covers. The digest of its canonical JSON is the approval digest."""

    format: Literal[1] = 1
    run: str
    execution: str
    node: str
    round: int
    plan: Digest
    workspace: str
    question: str | None = None
    tree: Tree
    files: tuple[FileChange, ...]
    source_globs: tuple[str, ...] = ()
    sources: tuple[FileChange, ...] = ()
    """The required state of the workspace files that match `source_globs`. `before` equals `after`."""
    proof: tuple[Evidence, ...] = ()
    destination: Destination | None = None
    """None if no apply node follows. The approval then permits no write."""
    quorum: int = 1
    approvers: dict[str, str] = Field(default_factory=dict)
    """Maps a name to an SSH public key. If not empty, only signed decisions are accepted."""
    rule: str | None = omit_if_none()
    """The node's `when`. With `approvers`, an automatic approval is valid only if its rule is set here."""


class TargetResult(Model):
    """The result of an apply for one path. `after` is the digest of the bytes that were read back."""

    path: str
    path_base64: str | None = omit_if_none()
    action_id: str
    outcome: Literal["verified", "mismatch", "untouched"]
    before: Digest | None
    after: Digest | None


class Mismatch(Model):
    """Files whose content differed when read back after the write. `digest` covers the actual bytes."""

    digest: Digest
    message: str
    files: tuple[FileChange, ...]


class ApplyResult(Model):
    """The result of one try of an apply: completed, failed, or paused at a mismatch."""

    targets: tuple[TargetResult, ...] = ()
    backup: Digest | None = None
    branch: str | None = omit_if_none()
    commit: str | None = omit_if_none()
    failure: Failure | None = None
    mismatch: Mismatch | None = None
