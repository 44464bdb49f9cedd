"""The `attempt` activity, which runs an agent, a command or a function, and records its metrics."""

import asyncio

import structlog
from temporalio import activity

from sealrun.activities.attempt.executor import AttemptExecutor
from sealrun.activities.base import Activities, define_activity
from sealrun.activities.worker_context import WorkerContext
from sealrun.contracts.attempt import CallResult, ReportedUsage
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.run.activity_messages import AttemptRequest, AttemptResponse
from sealrun.contracts.run.activity_types import RUN_ATTEMPT
from sealrun.contracts.run.call_outcome import Finished, NotStarted, Stopped, encode_outcome

log = structlog.get_logger()


class AttemptActivities(Activities):
    def __init__(self, worker_context: WorkerContext) -> None:
        super().__init__(worker_context)
        self._reported_reaped_count = 0

    @define_activity(RUN_ATTEMPT)
    async def run_attempt(self, request: AttemptRequest) -> AttemptResponse:
        structlog.contextvars.bind_contextvars(node=request.place.node, attempt=request.place.id)
        if activity.info().attempt > 1:
            # Pausing and unpausing an activity runs it again, regardless of its retry policy.
            raise SealrunError("INTERRUPTED", "Temporal delivered this attempt a second time")
        executor = AttemptExecutor(self.worker_context, request)
        try:
            outcome = await executor.run()
        except SealrunError as error:
            self._record_metrics(request, CallResult(failure=error.failure))
            raise
        except asyncio.CancelledError:
            log.info("attempt stopped", started=executor.has_started)
            if activity.is_worker_shutdown() and not executor.has_started:
                return encode_outcome(NotStarted())
            self._record_metrics(request, CallResult(failure=Failure(code="CANCELLED", message="stopped")))
            raise
        if isinstance(outcome, Finished | Stopped):
            self._record_metrics(request, outcome.report.call)
        return encode_outcome(outcome)

    def _record_metrics(self, request: AttemptRequest, call: CallResult) -> None:
        meter = activity.metric_meter()
        engine = request.lane.engine if request.lane else request.spec.kind
        outcome = call.failure.code if call.failure else "completed"
        log.info("attempt ended", engine=engine, outcome=outcome, seconds=round(call.seconds, 3))
        meter.create_counter("sealrun_attempts").add(1, {"engine": engine, "outcome": outcome})
        if request.is_fallback:
            meter.create_counter("sealrun_fallbacks").add(1, {"engine": engine})
        if isinstance(call.usage, ReportedUsage):
            token_counter = meter.create_counter("sealrun_tokens")
            token_counter.add(call.usage.input_tokens, {"engine": engine, "direction": "input"})
            token_counter.add(call.usage.output_tokens, {"engine": engine, "direction": "output"})
        if reaped_count := self.worker_context.runner.reaped_count - self._reported_reaped_count:
            self._reported_reaped_count += reaped_count
            meter.create_counter("sealrun_processes_reaped").add(reaped_count)
