"""CallOutcome: how one call of an attempt ended, and its conversion to and from `AttemptResponse`."""

from dataclasses import dataclass
from typing import Any

from sealrun.contracts.failures import Failure
from sealrun.contracts.run.activity_messages import AttemptResponse, CallReport, WaitRequest


@dataclass(frozen=True)
class Finished:
    """The call was not interrupted. `report.call.failure` is set if it failed."""

    report: CallReport


@dataclass(frozen=True)
class Stopped:
    """A cancel, or its worker's shutdown or death, interrupted the call. `report` has the partial results."""

    report: CallReport


@dataclass(frozen=True)
class Paused:
    """A policy requires a person's decision before the call starts."""

    wait_request: WaitRequest
    decision: dict[str, Any] | None


@dataclass(frozen=True)
class NotStarted:
    """Nothing ran, because the worker is full or draining, or the concurrency group is locked."""


@dataclass(frozen=True)
class Aborted:
    """The activity raised `failure` instead of returning a report."""

    failure: Failure


@dataclass(frozen=True)
class Lost:
    """The worker never responded. The call may or may not have started."""


WorkerOutcome = Finished | Stopped | Paused | NotStarted
"""The outcomes that a worker returns."""
CallOutcome = WorkerOutcome | Aborted | Lost
"""The outcomes that the workflow sees."""


def encode_outcome(outcome: WorkerOutcome) -> AttemptResponse:
    match outcome:
        case Finished(report) | Stopped(report):
            return AttemptResponse(**dict(report), stopped=isinstance(outcome, Stopped))
        case Paused(wait_request, decision):
            return AttemptResponse(pause=wait_request, decision=decision)
        case NotStarted():
            return AttemptResponse(started=False)


def decode_outcome(response: AttemptResponse) -> WorkerOutcome:
    if not response.started:
        return NotStarted()
    if response.pause:
        return Paused(response.pause, response.decision)
    return Stopped(response) if response.stopped else Finished(response)
