"""The base class of the activity classes, and the decorator that defines an activity."""

from collections.abc import Awaitable, Callable
from typing import Concatenate, TypeVar

from temporalio import activity

from sealrun.activities.worker_context import WorkerContext
from sealrun.contracts.run.activity_types import ActivityType, Parameters, Result

Owner = TypeVar("Owner")


class Activities:
    def __init__(self, worker_context: WorkerContext) -> None:
        self.worker_context = worker_context


def define_activity(
    activity_type: ActivityType[Parameters, Result],
) -> Callable[
    [Callable[Concatenate[Owner, Parameters], Awaitable[Result]]],
    Callable[Concatenate[Owner, Parameters], Awaitable[Result]],
]:
    """Register a method as the implementation of `activity_type`, whose signature it must have."""
    return activity.defn(name=activity_type.name)
