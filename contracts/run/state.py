"""The state of a run. It is carried across continue-as-new, so new fields need defaults.

Field names are stored in histories. Unknown keys are ignored, so a renamed field would silently reset.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from sealrun.contracts.approval import RecordedDecision
from sealrun.contracts.attempt import Access, AttemptRecord, Identity
from sealrun.contracts.base import Model, State, omit_if_default, omit_if_none
from sealrun.contracts.budget import BudgetLimit, BudgetState
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import Failure
from sealrun.contracts.planner.plan import Plan
from sealrun.contracts.report import Approval, NodeStatus, Rejected, Request, RunStatus, Totals, Written
from sealrun.contracts.run.fallback import DisabledLanes
from sealrun.contracts.values import InlineOrReference

MAX_PREVIOUS_DECISIONS = 20


class PendingRequest(Request):
    """A `Request` whose list of files may be a reference."""

    files: InlineOrReference = ()


class Wait(State):
    request: PendingRequest
    keys: dict[str, str] = Field(default_factory=dict)
    decisions: list[RecordedDecision] = Field(default_factory=list)
    outcome: Literal["approve", "deny", "expired", "withdrawn"] | None = None

    @property
    def denied_with_note(self) -> bool:
        return self.outcome == "deny" and bool((self.decisions[-1].note or "").strip())


class Outcome(State):
    """The outcome of a node, or of one of its items."""

    result: InlineOrReference = None
    failure: Failure | None = None
    tree: Tree | None = None
    """Set if the files changed."""
    denied_with_note: bool = False


class Step(State):
    """The progress of one node, or of one of its items."""

    item: int | None = None
    wait: str | None = None
    accepted: list[str] = Field(default_factory=list)
    """The digests of this step's waits that a person approved."""
    record: AttemptRecord | None = None
    tries: int = 0
    lane: int = 0
    """The index of the current lane."""
    retries: int = 0
    interruptions: int = 0
    tickets: int = 0
    """The delivery count: how many times the attempt was dispatched to a worker."""
    lost_ticket: str | None = None
    """The id of a delivery whose worker died. Set until it is known whether that delivery had started."""
    quota_sleeps: int = 0
    quota_seconds: float = 0
    wake_at: datetime | None = None
    child: str | None = None


class RoundProgress(State):
    """A node's progress in its current round."""

    tree: Tree
    items: list[InlineOrReference] | None = None
    steps: dict[int, Step] = Field(default_factory=dict)
    done: dict[int, Outcome] = Field(default_factory=dict)
    """The outcomes of the finished items, by index."""


class NodeState(State):
    status: NodeStatus = "pending"
    blocked: bool = False
    """Skipped because an ancestor failed."""
    round: int = 1
    sent_back: int = 0
    """How many times this node has sent work back."""
    feedback: str | None = None
    """The key of this node's entries in `RunState.feedback`."""
    result: InlineOrReference = None
    failure: Failure | None = None
    note: str | None = None
    """The status message."""
    attempts: list[InlineOrReference] = Field(default_factory=list)
    trees: list[Tree] = Field(default_factory=list)
    """The output trees that its dependants receive, not yet merged."""
    own_tree: Tree | None = None
    """The start tree of the next round, after work was sent back to this node."""
    work: RoundProgress | None = None
    """The progress of the current round."""
    approval: Approval | None = None
    written: Written | None = None
    children: list[str] = Field(default_factory=list)
    earlier_decisions: list[RecordedDecision] = Field(default_factory=list)
    """The decisions of previous rounds, up to MAX_PREVIOUS_DECISIONS."""
    version: int = 0
    overdue_at: datetime | None = omit_if_none()
    """For a baseline: when the nodes that need it stop waiting."""
    overdue: bool = omit_if_default(False)
    """For a baseline: it was still running at `overdue_at`, so the run continued without its result."""

    def copy_as_pending(self, *, counts_as_round: bool) -> "NodeState":
        """Return a new pending state that retains the attempts, children and decisions of previous rounds."""
        decisions = [*self.earlier_decisions, *(self.approval.decisions if self.approval else ())]
        return NodeState(
            round=self.round + counts_as_round,
            attempts=self.attempts,
            children=self.children,
            earlier_decisions=decisions[-MAX_PREVIOUS_DECISIONS:],
        )


class FeedbackEntry(State):
    """The failure and result of a node that sent work back."""

    node: str
    failure: Failure
    result: InlineOrReference = None


class ChildStatus(State):
    """The latest status that a child run reported to its parent."""

    run: str
    waiting: list[PendingRequest] = Field(default_factory=list)
    retirements: DisabledLanes = Field(default_factory=dict)
    """The disabled lanes."""
    ended: RunStatus | None = None
    failure: Failure | None = None
    results: dict[str, InlineOrReference] = Field(default_factory=dict)
    usage: Totals = Totals()


class EvidenceSource(Model):
    """A preceding node with the records of its attempts, from which an approval's `Evidence` is built."""

    node: str
    kind: str
    command: str | list[str] | None
    access: Access | None
    attempts: list[InlineOrReference]
    baseline_run: str | None = omit_if_none()
    """For a baseline: the id of its run."""


class ParentContext(State):
    """The state that a parent run passes to a child run."""

    inputs: InlineOrReference
    tree: Tree
    workspace_queue: str | None
    bank: str | None
    """The id of the budget owner: see `RunState.bank`."""
    limits: dict[str, BudgetLimit]
    retirements: DisabledLanes
    """The disabled lanes."""
    baselines: tuple[EvidenceSource, ...] = omit_if_default(())


class RunState(State):
    format: Literal[1] = 1
    workspace: str
    workspace_queue: str | None
    environment: str | None = None
    plan: Plan
    declared_inputs: dict[str, dict[str, Any]]
    inputs: dict[str, InlineOrReference]
    identities: dict[str, Identity]
    snapshot: Tree
    latest_tree: Tree | None = None
    nodes: dict[str, NodeState]
    waits: dict[str, Wait] = Field(default_factory=dict)
    decided: dict[str, str] = Field(default_factory=dict)
    """The outcomes of the latest digests, to distinguish a late signal from one with an unknown digest."""
    rejected: list[Rejected] = Field(default_factory=list)
    feedback: dict[str, list[FeedbackEntry]] = Field(default_factory=dict)
    rewinds: dict[str, list[FeedbackEntry]] = Field(default_factory=dict)
    """Pending send-backs by target node. Each takes effect once no descendant of the target is running."""
    retirements: DisabledLanes = Field(default_factory=dict)
    """The disabled lanes."""
    children: dict[str, ChildStatus] = Field(default_factory=dict)
    bank: str | None = None
    """The id of the budget owner: the topmost run with a budget, which maintains the `BudgetState`."""
    limits: dict[str, BudgetLimit] = Field(default_factory=dict)
    ledger: BudgetState = Field(default_factory=BudgetState)
    """The budget state. Used only in the budget owner."""
    usage: Totals = Totals()
    inline_bytes: int = 0
    inline_records: int = 0
    attempt_count: int = 0
    version: int = 0
    announced: Any = None
    """The memo that was last published."""
    inherited_baselines: tuple[EvidenceSource, ...] = omit_if_default(())
    """The baselines of the parent runs, as of the start of this child run."""

    def initialize(self, run_id: str, parent_context: ParentContext | None) -> None:
        """Inherit the parent's budget, disabled lanes and baselines. Then add the plan's budget, if any."""
        if parent_context:
            self.bank, self.limits = parent_context.bank, parent_context.limits
            self.retirements = parent_context.retirements
            self.inherited_baselines = parent_context.baselines
        if self.plan.budget:
            self.bank = self.bank or run_id
            self.limits = {**self.limits, run_id: BudgetLimit(**dict(self.plan.budget))}
