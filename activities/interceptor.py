"""Activity interceptor: heartbeats, log context, and the conversion of exceptions to ApplicationError."""

import asyncio
from typing import Any

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from sealrun.contracts.failures import SealrunError

# A cancel arrives only in the response to a heartbeat, and must reach the process tree within 3 s.
HEARTBEAT_INTERVAL_SECONDS = 2.0
MAX_MESSAGE_CHARACTERS = 20_000

log = structlog.get_logger()


class ActivityInterceptor(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _InboundInterceptor(next)


class _InboundInterceptor(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info, loop = activity.info(), asyncio.get_running_loop()
        structlog.contextvars.bind_contextvars(run=info.workflow_id)
        timeout = info.heartbeat_timeout.total_seconds() if info.heartbeat_timeout else 0
        interval = min(HEARTBEAT_INTERVAL_SECONDS, timeout / 4 or HEARTBEAT_INTERVAL_SECONDS)

        timer: asyncio.TimerHandle

        def send_heartbeat() -> None:
            nonlocal timer
            if timeout:
                activity.heartbeat()
                timer = loop.call_later(interval, send_heartbeat)

        timer = loop.call_later(interval, send_heartbeat)
        try:
            return await self.next.execute_activity(input)
        except SealrunError as error:
            is_retryable = error.code == "TRANSIENT"
            raise ApplicationError(
                error.message[:MAX_MESSAGE_CHARACTERS], type=error.code, non_retryable=not is_retryable
            ) from None
        except Exception as error:
            # Non-retryable: unlimited retries of a bug or of a full disk would hang the run.
            log.exception("activity failed", activity=info.activity_type)
            message = f"{info.activity_type} failed: {error!r}"[:1000]
            raise ApplicationError(message, type="UNKNOWN", non_retryable=True) from None
        finally:
            timer.cancel()
