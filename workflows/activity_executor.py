"""ActivityExecutor: schedules every activity of a graph run, and keeps the run within Temporal's limits."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeVar, cast, get_args

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TimeoutError, TimeoutType

from sealrun.contracts.attempt import CallResult
from sealrun.contracts.failures import Code, SealrunError
from sealrun.contracts.run.activity_messages import AttemptRequest, CallReport, WorkerSettings
from sealrun.contracts.run.activity_types import (
    HAS_WORKER,
    RUN_ATTEMPT,
    YIELD_CONTROL,
    ActivityType,
    Parameters,
    Result,
)
from sealrun.contracts.run.call_outcome import Aborted, CallOutcome, Finished, Lost, decode_outcome
from sealrun.contracts.values import MAX_PAYLOAD_BYTES

Request = TypeVar("Request")

# This many steps take far less than the 2 s after which Temporal reports a deadlock.
STEPS_PER_YIELD = 100
# All commands of one workflow task must fit in one 4 MB message.
MAX_BYTES_PER_WORKFLOW_TASK = 1_500_000
ENVELOPE_BYTES = 2_000
# Together with at most 500 attempts, this stays under the server's limit of 2,000 pending activities.
MAX_CONCURRENT_IDEMPOTENT_ACTIVITIES = 100
# Follow-ups bypass `throttle`, so they must fit in the part of the message that it leaves unused.
MAX_CONCURRENT_FOLLOW_UPS = 8
# A rollover (continue-as-new) delays nothing while the run is idle, so do it early to keep replays short.
IDLE_ROLLOVER_EVENT_COUNT = 600
INITIAL_QUEUE_TIMEOUT_SECONDS, MAX_QUEUE_TIMEOUT_SECONDS = 5, 300

_UNLIMITED_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=10))
_NO_RETRIES = RetryPolicy(maximum_attempts=1)
# An INTERRUPTED attempt may have started, so it is handled like one whose worker was lost.
_ABORT_CODES = tuple(code for code in get_args(Code) if code != "INTERRUPTED")


class NoWorkerError(SealrunError):
    """No worker polled the task queue within the route's `no_worker_timeout_seconds`."""


@dataclass(frozen=True)
class QueueRoute:
    queue: str | None
    requirement: str
    """What a worker on `queue` provides. Used in the status message while the activity is queued."""
    set_status_message: Callable[[str | None], None]
    no_worker_timeout_seconds: float | None = None
    """Raise NoWorkerError after this long without a worker on `queue`. None waits indefinitely."""


class SlotSemaphore(asyncio.Semaphore):
    """A semaphore that counts its waiters."""

    waiter_count = 0

    async def acquire(self) -> Literal[True]:
        self.waiter_count += 1
        try:
            return await super().acquire()
        finally:
            self.waiter_count -= 1


class ActivityExecutor:
    def __init__(self) -> None:
        self.settings = WorkerSettings(alone=True, heartbeat_timeout=30, notifies=False)
        self.is_stopping = False
        self.is_rollover_pending = False
        self.in_flight_count = 0
        self.idle_rollover_event_count = IDLE_ROLLOVER_EVENT_COUNT
        self.idempotent_slots = SlotSemaphore(MAX_CONCURRENT_IDEMPOTENT_ACTIVITIES)
        self._follow_up_slots = asyncio.Semaphore(MAX_CONCURRENT_FOLLOW_UPS)
        self._step_count = 0
        self._yield_lock = asyncio.Lock()
        self._throttle_lock = asyncio.Lock()
        self._scheduled_bytes = (0, 0)
        """The history length, which identifies a workflow task, and the bytes scheduled in that task."""

    @property
    def is_cancelled(self) -> bool:
        """Also checks `cancellation_reason`: an activity that completes despite a cancel suppresses it."""
        return self.is_stopping or workflow.cancellation_reason() is not None

    async def yield_if_needed(self, step_count: int = 1) -> None:
        """Count `step_count` steps. First yield to Temporal if STEPS_PER_YIELD steps have accumulated.

        Call this once per step of work that might not otherwise yield.
        """
        while self._step_count >= STEPS_PER_YIELD:
            async with self._yield_lock:
                if self._step_count >= STEPS_PER_YIELD:
                    await self.execute_local(YIELD_CONTROL)
                    self._step_count = 0
        self._step_count += step_count

    def add_steps(self, step_count: int) -> None:
        """Count work whose size is known only afterwards. The next `yield_if_needed` accounts for it."""
        self._step_count += step_count

    def is_rollover_due(self) -> bool:
        if not self.is_rollover_pending:
            info = workflow.info()
            is_long = info.get_current_history_length() > self.idle_rollover_event_count
            is_idle_and_long = is_long and not self.in_flight_count
            self.is_rollover_pending = is_idle_and_long or info.is_continue_as_new_suggested()
        return self.is_rollover_pending

    async def throttle(self, size_bytes: int = 0) -> None:
        """Wait until the current workflow task can schedule `size_bytes` more. Call before new work starts.

        During a rollover this never returns: the next execution resumes the work.
        """
        async with self._throttle_lock:  # The lock makes all waiters share one timer.
            while True:
                if self.is_cancelled:
                    raise asyncio.CancelledError
                if self.is_rollover_due():
                    await asyncio.Future()
                previous_history_length, used_bytes = self._scheduled_bytes
                history_length = workflow.info().get_current_history_length()
                used_bytes = used_bytes if previous_history_length == history_length else 0
                if used_bytes < MAX_BYTES_PER_WORKFLOW_TASK:
                    self._scheduled_bytes = (history_length, used_bytes + min(size_bytes, MAX_PAYLOAD_BYTES))
                    return
                # The server rejects a continue-as-new if a timer fires during it.
                with self.track_in_flight():
                    await workflow.sleep(0.01)

    @contextmanager
    def track_in_flight(self) -> Iterator[None]:
        self.in_flight_count += 1
        try:
            yield
        finally:
            self.in_flight_count -= 1

    async def execute_idempotent(
        self,
        activity_type: ActivityType[[Request], Result],
        request: Request,
        *,
        summary: str,
        route: QueueRoute | None = None,
        size_bytes: int = 0,
        throttled: bool = True,
    ) -> Result:
        """Execute an activity that is safe to retry.

        Pass `throttled=False` for a follow-up, which completes work that has already started.
        """
        if throttled:
            async with self.idempotent_slots:
                return await self._execute_on_route(
                    activity_type, request, summary, route, size_bytes, _UNLIMITED_RETRIES
                )
        with self.track_in_flight():
            async with self._follow_up_slots:
                return await self._execute_on_route(
                    activity_type, request, summary, route, None, _UNLIMITED_RETRIES
                )

    async def execute_attempt(
        self, request: AttemptRequest, summary: str, route: QueueRoute, size_bytes: int
    ) -> CallOutcome:
        """Execute one call of an attempt. Temporal never retries it. Raises only CancelledError."""
        try:
            response = await self._execute_on_route(
                RUN_ATTEMPT, request, summary, route, size_bytes, _NO_RETRIES
            )
        except ActivityError:
            return Lost()
        except NoWorkerError as error:
            return Finished(CallReport(call=CallResult(failure=error.failure)))
        except SealrunError as error:
            return Aborted(error.failure)
        return decode_outcome(response)

    async def _execute_on_route(
        self,
        activity_type: ActivityType[[Request], Result],
        request: Request,
        summary: str,
        route: QueueRoute | None,
        throttled_size_bytes: int | None,
        retry_policy: RetryPolicy,
    ) -> Result:
        queue = route.queue if route and not self.settings.alone else None
        queue_timeout_seconds, seconds_without_worker = INITIAL_QUEUE_TIMEOUT_SECONDS, 0
        while True:
            if throttled_size_bytes is not None:
                await self.throttle(throttled_size_bytes + ENVELOPE_BYTES)
            try:
                with self.track_in_flight(), _clear_queued_message_on_start(route, queue_timeout_seconds):
                    value = await workflow.execute_activity(
                        activity_type.name,
                        request,
                        result_type=activity_type.result_type,
                        summary=summary,
                        task_queue=queue,
                        retry_policy=retry_policy,
                        schedule_to_start_timeout=timedelta(seconds=queue_timeout_seconds) if queue else None,
                        start_to_close_timeout=timedelta(days=60),
                        heartbeat_timeout=timedelta(seconds=self.settings.heartbeat_timeout),
                        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                    )
            except ActivityError as error:
                self._raise_unless_queued(error, retry_policy)
            else:
                return cast(Result, value)

            assert route and queue
            if await self.execute_idempotent(HAS_WORKER, queue, summary="look for a worker", throttled=False):
                seconds_without_worker = 0
                route.set_status_message(f"queued: every worker with {route.requirement} is busy or was lost")
            else:
                seconds_without_worker += queue_timeout_seconds
                timeout_seconds = route.no_worker_timeout_seconds
                if timeout_seconds is not None and seconds_without_worker >= timeout_seconds:
                    route.set_status_message(None)
                    raise NoWorkerError("MISSING_CLI", f"no worker has {route.requirement}")
                route.set_status_message(
                    f"queued: no worker has {route.requirement}; start one with `sealrun worker`"
                )
            queue_timeout_seconds = min(queue_timeout_seconds * 2, MAX_QUEUE_TIMEOUT_SECONDS)

    def _raise_unless_queued(self, error: ActivityError, retry_policy: RetryPolicy) -> None:
        cause = error.cause
        if self.is_cancelled or isinstance(cause, CancelledError):
            raise asyncio.CancelledError
        if _is_schedule_to_start_timeout(error):
            return
        if isinstance(cause, ApplicationError) and cause.type in _ABORT_CODES:
            raise SealrunError(cast(Code, cause.type), cause.message)
        if retry_policy is _NO_RETRIES:
            raise error
        raise SealrunError("UNKNOWN", str(cause or error))

    async def execute_local(
        self,
        activity_type: ActivityType[Parameters, Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        try:
            with self.track_in_flight():
                value = await workflow.execute_local_activity(
                    activity_type.name,
                    args=args,
                    result_type=activity_type.result_type,
                    start_to_close_timeout=timedelta(seconds=30),
                )
        except (ActivityError, CancelledError) as error:
            if self.is_cancelled:
                raise asyncio.CancelledError from None
            raise SealrunError("UNKNOWN", str(error.cause or error)) from None
        return cast(Result, value)


def _is_schedule_to_start_timeout(error: ActivityError) -> bool:
    return isinstance(error.cause, TimeoutError) and error.cause.type == TimeoutType.SCHEDULE_TO_START


@contextmanager
def _clear_queued_message_on_start(route: QueueRoute | None, queue_timeout_seconds: float) -> Iterator[None]:
    """Clear the "queued" status message once the activity has started.

    History does not show the start while the activity runs, but an activity that is still pending after
    `queue_timeout_seconds` must have started.
    """
    if route is None or queue_timeout_seconds == INITIAL_QUEUE_TIMEOUT_SECONDS:
        yield
        return
    timer = asyncio.get_running_loop().call_later(queue_timeout_seconds + 2, route.set_status_message, None)
    try:
        yield
        route.set_status_message(None)
    except ActivityError as error:
        if not _is_schedule_to_start_timeout(error):
            route.set_status_message(None)
        raise
    finally:
        timer.cancel()
