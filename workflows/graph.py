"""The Graph workflow: run start and close, the main loop, and the query, signal and update handlers."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from sealrun.contracts.approval import Decision
from sealrun.contracts.budget import BudgetRequest, BudgetResponse
from sealrun.contracts.digests import digest_json, encode_canonical, exceeds_depth
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.planner.topology import map_dependants
from sealrun.contracts.report import Rejected, RunStatus
from sealrun.contracts.run.activity_messages import NotificationEvent, OpenRunRequest
from sealrun.contracts.run.activity_types import DELETE_ENVIRONMENT, GET_SETTINGS, OPEN_RUN
from sealrun.contracts.run.decisions import find_rejection_reason
from sealrun.contracts.run.state import ChildStatus, ParentContext, RunState
from sealrun.contracts.wire import (
    WORKFLOW_TYPE,
    StartRequest,
    format_validation_error,
    get_single_argument,
    get_workspace_queue,
)
from sealrun.workflows import notifications, queries, waits
from sealrun.workflows.activity_executor import ActivityExecutor, NoWorkerError, QueueRoute
from sealrun.workflows.cancellation import CANCELLED_FAILURE, cancel_active_work
from sealrun.workflows.nodes.child import update_child_status
from sealrun.workflows.run_context import RunContext
from sealrun.workflows.scheduler import Scheduler

WORKSPACE_WORKER_TIMEOUT_SECONDS = 15
# pydantic parses at most 200 levels, and an argument is later nested inside other messages.
MAX_MESSAGE_DEPTH = 190


@workflow.defn(name=WORKFLOW_TYPE)
class GraphWorkflow:
    """Takes untyped arguments and validates them itself: an SDK decoding error would hang the run."""

    @workflow.init
    def __init__(self, *args: Any) -> None:
        self._id = workflow.info().workflow_id
        self._executor = ActivityExecutor()
        self._run: RunContext | None = None
        self._scheduler: Scheduler | None = None
        self._rejected: list[Rejected] = []
        self._environment: str | None = None
        self._status_message: str | None = None
        self._final_status: RunStatus | None = None
        self._failure: Failure | None = None
        # Only continue-as-new passes two arguments with the first one null.
        if workflow.info().continued_run_id and len(args) == 2 and args[0] is None:
            self._load_state(RunState.model_validate(args[1]))

    @workflow.run
    async def run(self, *args: Any) -> Any:
        status: RunStatus = "completed"
        try:
            self._executor.settings = await self._executor.execute_local(GET_SETTINGS)
            if self._run is None:
                await self._open_run(args)
            failure = await self._run_scheduler()
        except SealrunError as error:
            failure = error.failure
        except asyncio.CancelledError:
            if not self._executor.is_cancelled:  # The worker is evicting the workflow from its cache.
                raise
            status, failure = "cancelled", CANCELLED_FAILURE
        close_task = asyncio.create_task(
            self._close_run("failed" if failure and status != "cancelled" else status, failure)
        )
        with contextlib.suppress(asyncio.CancelledError):  # The outcome is final, so ignore a late cancel.
            await asyncio.shield(close_task)
        await close_task
        if status == "cancelled":
            raise asyncio.CancelledError
        if failure:
            raise ApplicationError(failure.message, self.get_status(), type=failure.code, non_retryable=True)
        return self.get_status()

    async def _open_run(self, args: tuple[Any, ...]) -> None:
        parent_context = None
        try:
            if workflow.info().parent and len(args) == 2:
                parent_context, args = ParentContext.model_validate(args[1]), args[:1]
            start = StartRequest.model_validate(_get_serializable_argument(args))
        except ValueError as error:
            raise SealrunError("BAD_INPUT", f"bad start argument: {format_validation_error(error)}") from None
        self._environment = start.environment
        queue = parent_context.workspace_queue if parent_context else get_workspace_queue(start.workspace)
        timeout_seconds = None if parent_context else WORKSPACE_WORKER_TIMEOUT_SECONDS
        requirement = f"the workspace {start.workspace}"
        route = QueueRoute(queue, requirement, self._set_status_message, timeout_seconds)
        request = OpenRunRequest(
            start=start, execution=workflow.info().first_execution_run_id, inheritance=parent_context
        )
        try:
            open_result = await self._executor.execute_idempotent(
                OPEN_RUN, request, summary="snapshot", route=route, throttled=False
            )
        except NoWorkerError as error:
            hint = f"start one with `sealrun worker --workspace {start.workspace}`"
            raise SealrunError("BAD_INPUT", f"{error.message}; {hint}") from None
        open_result.state.rejected = self._rejected
        self._load_state(open_result.state)
        if open_result.failure:
            raise SealrunError(open_result.failure.code, open_result.failure.message)

    def _load_state(self, state: RunState) -> None:
        self._run = RunContext(state, self._executor)
        self._scheduler = Scheduler(self._run)
        self._rejected = state.rejected
        self._environment = state.environment

    async def _run_scheduler(self) -> Failure | None:
        run, scheduler, executor = self._run, self._scheduler, self._executor
        assert run and scheduler
        run.waits_changed |= run.state.announced is None
        await scheduler.resume()

        def must_roll_over() -> bool:
            if not executor.is_rollover_due():
                return False
            return not executor.in_flight_count and workflow.all_handlers_finished()

        def has_pending_work() -> bool:
            has_event = run.task_error or run.waits_changed or executor.is_cancelled
            return bool(has_event or scheduler.is_finished or scheduler.can_start)

        def should_wake() -> bool:
            if executor.in_flight_count or run.state.waits:
                self._refresh_details()
            return has_pending_work() or must_roll_over()

        while True:
            await scheduler.start_ready_nodes()
            if run.waits_changed:
                await notifications.publish_waits(run)
            if run.task_error:
                raise run.task_error
            if scheduler.is_finished:
                return queries.find_run_failure(run.state)
            if executor.is_cancelled:
                raise asyncio.CancelledError
            # Only directly after `wait_condition` are all other tasks suspended with consistent state.
            await workflow.wait_condition(should_wake)
            if not has_pending_work() and must_roll_over() and not await run.archive_records():
                workflow.continue_as_new(args=[None, run.state])

    def _refresh_details(self) -> None:
        if self._run and self._run.displayed_version != self._run.state.version:
            self._run.displayed_version = self._run.state.version
            workflow.set_current_details(queries.format_details(self._run.state))

    async def _close_run(self, status: RunStatus, failure: Failure | None) -> None:
        state = self._run.state if self._run else None
        if self._run and self._scheduler and (status == "cancelled" or self._scheduler.active):
            await cancel_active_work(self._run)
        for task in list(self._run.tasks) if self._run else ():
            task.cancel()
        if workflow.info().parent:
            await notifications.signal_parent(_build_final_child_status(self._id, state, status, failure))
        elif self._environment:
            with contextlib.suppress(SealrunError):  # A cleanup failure must not replace the outcome.
                await self._executor.execute_local(DELETE_ENVIRONMENT, self._environment)
        if self._executor.settings.notifies and not workflow.info().parent:
            notification = NotificationEvent(
                id=digest_json([self._id, workflow.info().run_id]),
                event=status,
                run=self._id,
                name=state.plan.name if state else None,
                code=failure.code if failure else None,
            )
            await notifications.start_notification(notification)
        await workflow.wait_condition(workflow.all_handlers_finished)
        self._final_status, self._failure = status, failure
        self._refresh_details()

    def _set_status_message(self, message: str | None) -> None:
        self._status_message = message

    @workflow.query(name="status")
    def get_status(self) -> Any:
        report: dict[str, Any] = {
            "run": self._id,
            "status": self._final_status or "running",
            "failure": self._failure,
            "note": self._status_message,
            "rejected": self._rejected,
            "waiting": [],
            "nodes": {},
        }
        if self._run is None:
            return report
        return report | queries.build_report(self._id, self._run.state, self._final_status)

    @workflow.query(name="progress")
    def get_progress(self, since_version: int) -> Any:
        if self._run is None:
            return {
                "version": since_version,
                "status": self._final_status or "running",
                "note": self._status_message,
            }
        return queries.build_progress(self._id, self._run.state, self._final_status, since_version)

    @workflow.query(name="state")
    def get_state(self) -> Any:
        """Return the complete RunState, for a retry and for finding the store's GC roots."""
        return self._run.state if self._run else None

    @workflow.signal(name="decide")
    async def receive_decision(self, *args: Any) -> None:
        with self._record_rejection_on_error(args):
            run, decision = self._parse_decision(args)
            if reason := await waits.record_decision(run, decision, "signal"):
                raise ValueError(reason)

    @workflow.signal(name="news")
    async def receive_child_status(self, *args: Any) -> None:
        """Record a status update from a child run."""
        with self._record_rejection_on_error(args):
            child_status = ChildStatus.model_validate(get_single_argument(args))
            if self._run is None or child_status.run not in self._run.state.children:
                raise ValueError("the 'run' of that child status is not a child of this run")
            update_child_status(self._run, child_status)

    @workflow.signal(dynamic=True)
    async def reject_unknown_signal(self, name: str, raw_args: Sequence[RawValue]) -> None:
        waits.record_rejection(self._rejected, f"unknown signal {name[:50]!r}; the signal is named 'decide'")

    @contextlib.contextmanager
    def _record_rejection_on_error(self, args: tuple[Any, ...]) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            waits.record_rejection(self._rejected, format_validation_error(error), args[0] if args else None)

    @workflow.update(name="decide")
    async def submit_decision(self, *args: Any) -> Any:
        run, decision = self._parse_decision(args)
        if reason := await waits.record_decision(run, decision, "update"):
            raise ApplicationError(reason, type="BAD_INPUT")
        return {"digest": decision.digest, "outcome": run.state.decided.get(decision.digest)}

    @submit_decision.validator
    def _validate_decision(self, *args: Any) -> None:
        try:
            self._parse_decision(args)
        except ValueError as error:
            raise ApplicationError(format_validation_error(error), type="BAD_INPUT") from None

    def _parse_decision(self, args: Sequence[Any]) -> tuple[RunContext, Decision]:
        decision = Decision.model_validate(_get_serializable_argument(args))
        if self._run is None:
            raise ValueError("nothing waits for that digest")
        if reason := find_rejection_reason(self._run.state, decision, workflow.now()):
            raise ValueError(reason)
        return self._run, decision

    @workflow.update(name="draw")
    def request_budget(self, request: BudgetRequest) -> BudgetResponse:
        """Reserve, settle or release budget for a child run. This run is the budget owner."""
        assert self._run
        return self._run.state.ledger.handle_request(request)

    @request_budget.validator
    def _validate_budget_request(self, request: BudgetRequest) -> None:
        if self._run is None:
            raise ApplicationError("this run has not initialized its budget yet", type="BUDGET")


def _get_serializable_argument(args: Sequence[Any]) -> Any:
    """Return the only argument. Raise ValueError if it was decoded but could not be serialized again."""
    argument = get_single_argument(list(args))
    encode_canonical(argument)
    if exceeds_depth(argument, MAX_MESSAGE_DEPTH):
        raise ValueError(f"the argument is nested more than {MAX_MESSAGE_DEPTH} levels deep")
    return argument


def _build_final_child_status(
    run_id: str, state: RunState | None, status: RunStatus, failure: Failure | None
) -> ChildStatus:
    child_status = ChildStatus(run=run_id, ended=status, failure=failure)
    if state:
        sink_nodes = [name for name, dependants in map_dependants(state.plan).items() if not dependants]
        child_status.results = {name: state.nodes[name].result for name in sink_nodes}
        child_status.usage, child_status.retirements = state.usage, state.retirements
    return child_status
