"""One limit on concurrent attempts across a worker's queues, so that a full worker stops taking tasks."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from temporalio import activity
from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from sealrun.activities.base import define_activity
from sealrun.contracts.run.activity_messages import AttemptRequest, AttemptResponse
from sealrun.contracts.run.activity_types import RUN_ATTEMPT
from sealrun.contracts.run.call_outcome import NotStarted, encode_outcome


class SharedSlots:
    """Let every queue poll while fewer than `total_slots` attempts run, and return excess tasks unstarted.

    The SDK reserves a slot for each long poll, so with a single pool, idle queues would starve the others.
    """

    def __init__(
        self, total_slots: int, run_attempt: Callable[[AttemptRequest], Awaitable[AttemptResponse]]
    ) -> None:
        self._total_slots, self._run_attempt = total_slots, run_attempt
        self._limits: dict[str, int] = {}
        self._permits: Counter[str] = Counter()
        self._running: Counter[str] = Counter()
        self._slot_freed = asyncio.Event()

    def create_supplier(self, queue: str, limit: int) -> CustomSlotSupplier:
        self._limits[queue] = limit
        return _QueueSlotSupplier(self, queue)

    @define_activity(RUN_ATTEMPT)
    async def run_attempt(self, request: AttemptRequest) -> AttemptResponse:
        queue = activity.info().task_queue
        if queue in self._limits and self._running.total() >= self._total_slots:
            return encode_outcome(NotStarted())
        self._running[queue] += 1
        try:
            return await self._run_attempt(request)
        finally:
            self._running[queue] -= 1
            self._slot_freed.set()

    async def reserve(self, queue: str) -> None:
        while self._permits[queue] >= self._compute_permit_limit(queue):
            self._slot_freed.clear()
            await self._slot_freed.wait()
        self._permits[queue] += 1

    def release(self, queue: str) -> None:
        self._permits[queue] -= 1
        self._slot_freed.set()

    def _compute_permit_limit(self, queue: str) -> int:
        running_in_other_queues = self._running.total() - self._running[queue]
        return min(self._limits[queue], self._total_slots - running_in_other_queues)


class _QueueSlotSupplier(CustomSlotSupplier):
    def __init__(self, slots: SharedSlots, queue: str) -> None:
        self._slots, self._queue, self._loop = slots, queue, asyncio.get_running_loop()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._slots.reserve(self._queue)
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Do nothing: this is called only for eager activities, which these queues never receive."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        """Do nothing: `SharedSlots.run_attempt` counts the running attempts."""

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        if not self._loop.is_closed():  # The SDK calls this method from another thread.
            self._loop.call_soon_threadsafe(self._slots.release, self._queue)
