"""Models of a run's report, shared by `--json`, the Python client and the `status` query.

A newer worker may have written them, so `Report`, `Progress` and `RunSummary` retain unknown keys at every
depth, and a status, a kind or a failure code in them may be any string.
"""

from datetime import datetime
from typing import Any, Literal, Self, get_args

from pydantic import ConfigDict

from sealrun.contracts.approval import RecordedDecision
from sealrun.contracts.attempt import AttemptRecord, ReportedUsage, Usage
from sealrun.contracts.base import Model, omit_if_none
from sealrun.contracts.budget import Account
from sealrun.contracts.change import FileChange, Tree
from sealrun.contracts.failures import Failure
from sealrun.contracts.tolerant import Tolerant

RunStatus = Literal["running", "waiting", "completed", "failed", "cancelled"]
NodeStatus = Literal["pending", "running", "waiting", "completed", "failed", "cancelled", "skipped"]
WaitKind = Literal["approval", "action", "interrupted", "mismatch", "question"]

UNDECIDABLE_MESSAGE = "This version of Sealrun cannot decide this kind of request. Upgrade it to decide."


class View(Model):
    """Data that is read from a run. Unknown keys are retained, since a newer worker may have written it."""

    model_config = ConfigDict(extra="allow")


class Request(View):
    """A request for a decision. If it comes from a child run, `run` is the child's id."""

    run: str
    node: str
    kind: WaitKind
    digest: str
    message: str | None = None
    request: Any = omit_if_none()
    """The policy's request, or the JSON Schema of a question's answer."""
    since: datetime
    expires: datetime | None = omit_if_none()
    sends_back: bool = False
    """A deny with a note returns the work to the agent."""
    quorum: int = 1
    approvers: tuple[str, ...] = ()
    approved_by: tuple[str, ...] = ()

    @property
    def is_decidable(self) -> bool:
        """False if `kind` is unknown: this version cannot show what a decision would permit."""
        return self.kind in get_args(WaitKind)


class Waiting(Request):
    files: tuple[FileChange, ...] = ()


class Rejected(View):
    """A `decide` signal that was rejected and had no effect."""

    reason: str
    digest: str | None = None
    actor: str | None = None
    at: datetime


class Totals(View):
    """Usage summed over all engine calls. With `partial`, some usage is unknown and the sums are too low."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    partial: bool = False
    cost_partial: bool = False

    @classmethod
    def from_usage(cls, usage: Usage) -> Self:
        if not isinstance(usage, ReportedUsage):
            return cls(calls=1, partial=True, cost_partial=True)
        return cls(
            calls=1,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost_usd=usage.cost_usd,
            cost_partial=usage.cost_usd is None,
        )

    def __add__(self, other: Self) -> Self:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return type(self)(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=sum(costs) if costs else None,
            partial=self.partial or other.partial,
            cost_partial=self.cost_partial or other.cost_partial,
        )


class Approval(View):
    """The digest of an approve node's latest request, and the decisions on it."""

    digest: str
    decisions: tuple[RecordedDecision, ...] = ()


class Written(View):
    """Where an apply node wrote the change that `digest` covers."""

    digest: str
    backup: str | None = None
    branch: str | None = None
    commit: str | None = None


class NodeProgress(View):
    kind: str
    status: NodeStatus
    round: int = 1
    failure: Failure | None = None
    note: str | None = None
    """The status message: why the node is not progressing, or why it was skipped."""
    sleeping_until: datetime | None = None
    items: tuple[int, int] | None = None
    """The number of finished items, and the total number."""


class NodeReport(NodeProgress):
    needs: tuple[str, ...] = ()
    sends_back_to: str | None = omit_if_none()
    result: Any = None
    attempts: tuple[AttemptRecord, ...] = ()
    approval: Approval | None = None
    earlier_decisions: tuple[RecordedDecision, ...] = ()
    """The decisions of previous rounds."""
    written: Written | None = None
    children: tuple[str, ...] = ()


class BudgetReport(Account):
    """An `Account` that retains unknown keys. Workflow state ignores them."""

    model_config = ConfigDict(extra="allow")


class Report(View):
    run: str
    name: str | None = None
    workspace: str | None = None
    status: Tolerant[RunStatus]
    failure: Tolerant[Failure | None] = None
    note: str | None = None
    """The status message."""
    rejected: Tolerant[tuple[Rejected, ...]] = ()
    waiting: Tolerant[tuple[Waiting, ...]] = ()
    nodes: Tolerant[dict[str, NodeReport]] = {}  # noqa: RUF012
    usage: Tolerant[Totals] = Totals()
    budget: Tolerant[BudgetReport | None] = None
    tree: Tolerant[Tree | None] = None
    """The tree after the latest write, merge or pick."""
    _has_unknown_open_status: bool = False

    @classmethod
    def from_open_run(cls, data: dict[str, Any]) -> Self:
        """Validate the report of a run that Temporal lists as open, so an unknown status is not `ended`."""
        report = cls.model_validate(data)
        report._has_unknown_open_status = report.status not in get_args(RunStatus)
        return report

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "waiting") and not self._has_unknown_open_status

    def find_wait(self, digest: str | None) -> Waiting | None:
        return next((wait for wait in self.waiting if wait.digest == digest), None)

    def get_previous_decisions(self, digest: str | None) -> tuple[RecordedDecision, ...]:
        """Return the decisions of the rounds before the request `digest`, or its own if it is superseded."""
        return tuple(
            decision
            for node in self.nodes.values()
            for decision in node.earlier_decisions
            if digest == decision.digest or (node.approval and digest == node.approval.digest)
        )


class Progress(View):
    """The nodes that changed since a given `version`."""

    version: int
    status: Tolerant[RunStatus]
    note: str | None = None
    """The status message."""
    waiting: tuple[str, ...] = ()
    """The digests of the pending requests."""
    nodes: Tolerant[dict[str, NodeProgress]] = {}  # noqa: RUF012


class RunSummary(View):
    """One row in a list of runs."""

    run: str
    status: Tolerant[RunStatus]
    name: str | None = None
    workspace: str | None = None
    started: datetime
    closed: datetime | None = None
    waiting: Tolerant[tuple[tuple[str, WaitKind], ...]] = ()
    """`(node, kind)` for the first few waits of the run, excluding those of its children."""
