"""The lock held while the worker runs activities. A command must acquire it to replace the worker."""

import asyncio
from contextlib import ExitStack, suppress
from typing import Any

from temporalio import activity, client, worker
from temporalio.exceptions import ApplicationError

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.run.activity_types import RUN_ATTEMPT
from sealrun.hosts.embedded import control

# Covers the gap between a run's activities, in which the next attempt may already be dispatched.
RELEASE_DELAY_SECONDS = 0.25


class BusyLock(client.Interceptor, worker.Interceptor):
    """An interceptor for a Temporal client. Workers created from that client inherit it."""

    def __init__(self, state_directory: StateDirectory, stop: asyncio.Event) -> None:
        self._state_directory, self._stop, self._lock = state_directory, stop, ExitStack()
        self._holder_count = 0

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _ActivityInterceptor(next, self)

    def try_acquire(self) -> bool:
        """Return False if a command holds the lock. The worker then stops, even if that command dies."""
        if not self._holder_count:
            try:
                lock = control.hold_lock(self._state_directory, control.BUSY_LOCK, blocking=False)
                self._lock.enter_context(lock)
            except BlockingIOError:
                self._stop.set()
                return False
        self._holder_count += 1
        return True

    def release(self) -> None:
        self._holder_count -= 1
        if not self._holder_count:
            self._lock.close()


class _ActivityInterceptor(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, busy_lock: BusyLock) -> None:
        super().__init__(next)
        self._busy_lock = busy_lock

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        if not self._busy_lock.try_acquire():
            with suppress(asyncio.CancelledError):
                await activity.wait_for_worker_shutdown()
            if activity.info().activity_type != RUN_ATTEMPT.name:
                raise ApplicationError("the worker is being replaced", type="TRANSIENT")
            return await self.next.execute_activity(input)  # During shutdown it returns without starting.
        try:
            return await self.next.execute_activity(input)
        finally:
            asyncio.get_running_loop().call_later(RELEASE_DELAY_SECONDS, self._busy_lock.release)
