"""Request and response messages of the activities. Field names are stored in histories."""

from typing import Any, Literal

from sealrun.contracts.approval import Decision, RecordedDecision
from sealrun.contracts.attempt import CallResult, Lane
from sealrun.contracts.base import Model, omit_if_default, omit_if_none
from sealrun.contracts.budget import BudgetRequest
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import Failure
from sealrun.contracts.graph import NodeSpec
from sealrun.contracts.report import RunStatus, WaitKind, Written
from sealrun.contracts.run.state import EvidenceSource, FeedbackEntry, ParentContext, RunState
from sealrun.contracts.values import MAX_INLINE_BYTES, InlineOrReference
from sealrun.contracts.wire import StartRequest

EvaluationKind = Literal["when", "pick", "items", "value", "require", "inputs", "ask"]


class WorkerSettings(Model):
    """The worker settings that workflow code depends on."""

    alone: bool
    """Single-worker mode: one worker runs every activity, on the workflow's task queue."""
    heartbeat_timeout: float
    notifies: bool


class OpenRunRequest(Model):
    start: StartRequest
    execution: str
    inheritance: ParentContext | None = None
    """The parent's context, for a child run."""


class OpenRunResponse(Model):
    state: RunState
    failure: Failure | None = None
    """Set if a rebase failed to merge. `state` is then the previous run's, so its change is not lost."""


class TemplateScope(Model):
    """The values that a node's templates can read. Large values are still references."""

    run: str
    inputs: dict[str, InlineOrReference]
    nodes: dict[str, dict[str, InlineOrReference]]
    item: InlineOrReference = None
    result: InlineOrReference = None
    complaints: tuple[FeedbackEntry, ...] = ()
    """The entries from which the `feedback` variable is formatted."""
    change: Tree | None = None
    inline_limit: int = MAX_INLINE_BYTES


class EvaluateRequest(Model):
    question: EvaluationKind
    """The kind of evaluation: which key of `spec` to evaluate."""
    spec: NodeSpec
    scope: TemplateScope


class EvaluateResponse(Model):
    value: InlineOrReference = None
    failure: Failure | None = None


class OffloadRequest(Model):
    value: Any
    plain: bool
    """True if `value` is literal data. Otherwise its references are resolved before it is offloaded."""


class NodeLocation(Model):
    """Identifies the run and the node on whose behalf an activity executes."""

    run: str
    node: str
    id: str
    workspace: str
    accepted: tuple[str, ...] = ()
    """The digests of the step's waits that a person approved."""


class AttemptRequest(Model):
    """One call of an attempt: the first, or its fallback."""

    place: NodeLocation
    """The location of the node."""
    spec: NodeSpec
    scope: TemplateScope
    tree: Tree
    lane: Lane | None = None
    is_fallback: bool = False
    timeout: float
    light: bool = False
    """The templates are cheap to render and need no store access."""
    append_feedback: bool = False
    rerun: bool = False
    """A previous try with this id was interrupted, and its processes may still be running."""
    ticket: str | None = None
    """The delivery id. Set only if the same worker is certain to receive the next delivery too."""
    lost_ticket: str | None = None
    """The id of a delivery whose worker died. The attempt runs only if that delivery never started."""
    setup: str | tuple[str, ...] | None = None
    share: tuple[str, ...] = ()
    """This and the next four are the effective values: the graph's combined with the node's."""
    readable: tuple[str, ...] = omit_if_default(())
    clean_build: bool = omit_if_default(False)
    concurrency_group: str | None = omit_if_none()
    secrets: tuple[str, ...] = omit_if_default(())
    setup_secrets: tuple[str, ...] = omit_if_default(())
    """The graph's `secrets`. A node's secrets never reach `setup`, whose output other nodes receive."""
    cacheable: bool = omit_if_default(False)
    """A baseline whose pass may be read from, and written to, the worker's cache."""
    environment: str | None = None
    earlier_log: str | None = None
    """The log of the attempt's previous calls, which may have run on another machine."""


class WaitRequest(Model):
    """Returned by an activity that cannot continue until a person decides."""

    kind: WaitKind
    digest: str
    message: str
    request: Any = None
    files: InlineOrReference = ()


class CallReport(Model):
    """What one call produced. `call` omits `result` and `parts`, because they may be references."""

    call: CallResult = CallResult()
    result: InlineOrReference = None
    parts: InlineOrReference = ()
    changed: InlineOrReference = ()
    tree: Tree | None = None
    decision: dict[str, Any] | None = None
    log: str | None = None
    command: str | None = omit_if_none()
    """This and the following fields are copied to `AttemptRecord`, which describes them."""
    sandbox: str | None = omit_if_none()
    denied_access: tuple[str, ...] = omit_if_default(())
    ignored_new_files: tuple[str, ...] = omit_if_default(())
    unshared_paths: tuple[str, ...] = omit_if_default(())
    dropped_files: tuple[str, ...] = omit_if_default(())


class AttemptResponse(CallReport):
    """The stored form of a `WorkerOutcome`. Only `call_outcome.py` reads and writes these three fields."""

    pause: WaitRequest | None = None
    started: bool = True
    stopped: bool = False


class ProposeRequest(Model):
    place: NodeLocation
    """The location of the node."""
    execution: str
    round: int
    plan: str
    spec: NodeSpec
    apply_spec: NodeSpec | None
    scope: TemplateScope
    tree: Tree
    sources: tuple[str, ...]
    proof: tuple[EvidenceSource, ...]
    files_limit: int


class ProposeResponse(Model):
    digest: str
    files: InlineOrReference
    question: str | None
    automatic: bool


class VerifyRequest(Model):
    decision: Decision
    keys: dict[str, str]
    answer_schema: dict[str, Any] | None = None


class VerifyResponse(Model):
    signer: str | None = None


class ApplyRequest(Model):
    place: NodeLocation
    """The location of the node."""
    digest: str
    decisions: tuple[RecordedDecision, ...]
    environment: str | None = omit_if_none()


class ApplyResponse(Model):
    targets: InlineOrReference = ()
    written: Written | None = None
    failure: Failure | None = None
    pause: WaitRequest | None = None
    """The wait request, if a person must decide first."""


class RoutedBudgetRequest(Model):
    """A `BudgetRequest` together with the run that must handle it."""

    bank: str
    """The run id of the budget owner."""
    draw: BudgetRequest
    """The budget request."""


class NotificationEvent(Model):
    """The content of a notification. It includes no file contents and no model output."""

    id: str
    event: RunStatus
    run: str
    name: str | None
    node: str | None = None
    kind: WaitKind | None = None
    digest: str | None = None
    code: str | None = None


class NotifyRequest(Model):
    notice: NotificationEvent
    endpoint: int
    """The endpoint's key in the worker's configuration, so that no webhook URL is stored in history."""
