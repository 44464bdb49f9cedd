"""The name and signature of every activity. mypy checks both the callers and the implementations.

The names are stored in histories, and never change.
"""

from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from sealrun.contracts.budget import BudgetResponse
from sealrun.contracts.change import Tree
from sealrun.contracts.run import activity_messages as messages
from sealrun.contracts.values import InlineOrReference

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class ActivityType(Generic[Parameters, Result]):
    name: str
    result_type: type[Result]
    """The type to which the workflow decodes the result."""


# Local activities.
GET_SETTINGS = ActivityType[[], messages.WorkerSettings]("settings", messages.WorkerSettings)
YIELD_CONTROL = ActivityType[[], None]("breathe", type(None))
DELETE_ENVIRONMENT = ActivityType[[str], None]("forget_environment", type(None))

# Activities of the worker that has the workspace.
OPEN_RUN = ActivityType[[messages.OpenRunRequest], messages.OpenRunResponse]("open", messages.OpenRunResponse)
PROPOSE_CHANGE = ActivityType[[messages.ProposeRequest], messages.ProposeResponse](
    "propose", messages.ProposeResponse
)
APPLY_CHANGE = ActivityType[[messages.ApplyRequest], messages.ApplyResponse]("apply", messages.ApplyResponse)

# The only activity that is not idempotent.
RUN_ATTEMPT = ActivityType[[messages.AttemptRequest], messages.AttemptResponse](
    "attempt", messages.AttemptResponse
)

# Activities of any worker.
EVALUATE_EXPRESSION = ActivityType[[messages.EvaluateRequest], messages.EvaluateResponse](
    "evaluate", messages.EvaluateResponse
)
OFFLOAD_VALUE = ActivityType[[messages.OffloadRequest], InlineOrReference]("hold", dict)
ARCHIVE_RECORDS = ActivityType[[list[Any]], list[InlineOrReference]]("archive", list)
MERGE_TREES = ActivityType[[list[Tree]], Tree]("merge", Tree)
VERIFY_DECISION = ActivityType[[messages.VerifyRequest], messages.VerifyResponse](
    "verify", messages.VerifyResponse
)
LIST_ENDPOINTS = ActivityType[[messages.NotificationEvent], list[int]]("endpoints", list)
SEND_NOTIFICATION = ActivityType[[messages.NotifyRequest], None]("notify", type(None))
HAS_WORKER = ActivityType[[str], bool]("is_served", bool)
REQUEST_BUDGET = ActivityType[[messages.RoutedBudgetRequest], BudgetResponse]("draw", BudgetResponse)
LIST_CLOSED_RUNS = ActivityType[[list[str]], list[str]]("closed_runs", list)
