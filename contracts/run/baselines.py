"""Run-time rules for baseline checks: how long a run waits for one, and which failures stop the run."""

from sealrun.contracts.failures import BASELINE_START_FAILURE, Code, Failure
from sealrun.contracts.planner.plan import PlannedNode
from sealrun.contracts.run.state import NodeState

# How long a baseline delays the nodes that need it.
BASELINE_WAIT_SECONDS = 30


START_FAILURE_CODES: tuple[Code, ...] = ("MISSING_CLI", "INVALID_CONFIG", "BAD_INPUT", "DENIED")


# These codes are unrelated to the command itself, even if it was never spawned.
_UNRELATED_CODES: tuple[Code, ...] = ("TRANSIENT", "INTERRUPTED", "CANCELLED", "BUDGET")


def classify_baseline_failure(failure: Failure, *, spawned: bool) -> Failure:
    """Assign one of START_FAILURE_CODES to `failure` if it prevented the command's start, as in `setup`."""
    is_start_code = failure.code in START_FAILURE_CODES
    if not is_start_code and (spawned or failure.code in _UNRELATED_CODES):
        return failure
    return Failure(
        code=failure.code if is_start_code else "INVALID_CONFIG",
        message=BASELINE_START_FAILURE + failure.message,
    )


def is_failure_allowed(planned: PlannedNode, node: NodeState) -> bool:
    """Return whether the run continues after `node.failure`. An overdue baseline never stops the run."""
    if planned.definition.allow_failure:
        return True
    if not planned.is_baseline or node.failure is None:
        return False
    return node.overdue or node.failure.code not in START_FAILURE_CODES
