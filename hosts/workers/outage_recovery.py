"""An interceptor that keeps attempts alive, and delivers their results, across a Temporal server outage.

The SDK's worker ignores its client's retry settings. It drops a result after about 10 s without a server,
and backs off up to 5 s between heartbeat retries, which is the heartbeat timeout's entire margin after a
20 s outage. So results, and the first heartbeat after an outage, are sent through the client.
"""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import AsyncActivityHandle, Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RetryConfig, RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from sealrun.contracts.run.activity_types import RUN_ATTEMPT

UNLIMITED_RETRY_CONFIG = RetryConfig(max_interval_millis=700, max_elapsed_time_millis=None, max_retries=0)
"""For the client. The retries end when the SDK cancels an attempt that has exceeded its timeout."""
PING_INTERVAL = timedelta(seconds=2)


class OutageInterceptor(Interceptor):
    def __init__(self, client: Client) -> None:
        self.client = client
        self.running_attempts: set[AsyncActivityHandle] = set()
        self._monitor_task: asyncio.Task[None] | None = None

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _OutageActivityInterceptor(next, self)

    def track_attempt(self, attempt: AsyncActivityHandle) -> None:
        self.running_attempts.add(attempt)
        if self._monitor_task is None or self._monitor_task.done():
            self._monitor_task = asyncio.create_task(self._monitor_server())

    async def _monitor_server(self) -> None:
        while self.running_attempts:
            try:
                await self.client.workflow_service.get_system_info(
                    GetSystemInfoRequest(), timeout=PING_INTERVAL
                )
            except RPCError:
                await asyncio.gather(
                    *(attempt.heartbeat() for attempt in self.running_attempts), return_exceptions=True
                )
            await asyncio.sleep(PING_INTERVAL.total_seconds())


class _OutageActivityInterceptor(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, interceptor: OutageInterceptor) -> None:
        super().__init__(next)
        self._interceptor = interceptor

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        if info.activity_type != RUN_ATTEMPT.name:  # All other activities are idempotent.
            return await self.next.execute_activity(input)
        handle = self._interceptor.client.get_async_activity_handle(task_token=info.task_token)
        self._interceptor.track_attempt(handle)
        try:
            result = await self.next.execute_activity(input)
        finally:
            self._interceptor.running_attempts.discard(handle)
        with contextlib.suppress(RPCError):  # The SDK then sends the result itself, and logs any rejection.
            await handle.with_context(_build_serialization_context(info)).complete(result)
            activity.raise_complete_async()
        return result


def _build_serialization_context(info: activity.Info) -> ActivitySerializationContext:
    """Return the context that binds an encrypted result to its run."""
    return ActivitySerializationContext(
        namespace=info.namespace,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        activity_type=info.activity_type,
        activity_id=info.activity_id,
        activity_task_queue=info.task_queue,
        is_local=info.is_local,
    )
