"""OpenTelemetry tracing: one trace for each run, with a span for each activity. Requires the `otel` extra.

The trace id is derived from the run id, so runs started by Temporal's own tools are traced too, and nothing
is added to history. Spans contain names and failure codes, never a prompt, a result or a message.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.activity_messages import AttemptRequest, AttemptResponse


@contextlib.contextmanager
def open_tracing_interceptor() -> Iterator[Interceptor]:
    """Yield an interceptor that exports spans over OTLP/HTTP, as configured by the OTEL_* variables."""
    service_name = os.environ.get("OTEL_SERVICE_NAME", "sealrun")
    provider = TracerProvider(resource=Resource.create({"service.name": service_name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield _TracingInterceptor(provider.get_tracer("sealrun"))
    finally:
        provider.shutdown()


class _TracingInterceptor(Interceptor):
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _TracingActivityInterceptor(next, self._tracer)


class _TracingActivityInterceptor(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, tracer: trace.Tracer) -> None:
        super().__init__(next)
        self._tracer = tracer

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        if info.is_local:
            return await self.next.execute_activity(input)
        span = self._tracer.start_span(
            info.activity_type, _build_run_trace_context(info), attributes=_build_span_attributes(info, input)
        )
        failure_code = None
        try:
            result = await self.next.execute_activity(input)
            if isinstance(result, AttemptResponse) and result.call.failure:
                failure_code = str(result.call.failure.code)
            return result
        except BaseException as error:
            failure_code = error.code if isinstance(error, SealrunError) else type(error).__name__
            raise
        finally:
            if failure_code:
                span.set_status(trace.StatusCode.ERROR, failure_code)
            span.end()


def _build_run_trace_context(info: activity.Info) -> Context:
    digest = hashlib.sha256(f"{info.namespace}/{info.workflow_id}".encode()).digest()
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    span_context = trace.SpanContext(
        int.from_bytes(digest[:16]), int.from_bytes(digest[16:24]), True, sampled
    )
    return trace.set_span_in_context(trace.NonRecordingSpan(span_context))


def _build_span_attributes(info: activity.Info, input: ExecuteActivityInput) -> dict[str, str]:
    attributes = {"sealrun.run": info.workflow_id or "", "sealrun.queue": info.task_queue}
    request = input.args[0] if input.args else None
    if location := getattr(request, "place", None):
        attributes |= {"sealrun.node": location.node, "sealrun.attempt": location.id}
    if isinstance(request, AttemptRequest) and request.lane:
        attributes["sealrun.engine"] = request.lane.engine
    return attributes
