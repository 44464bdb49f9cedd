"""Poll an open run for progress updates. Queries add no events to its history."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from temporalio.client import WorkflowHistoryEventFilterType
from temporalio.service import RPCError

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Progress
from sealrun.hosts.embedded import control
from sealrun.hosts.temporal.connection import ServerConfig, translate_errors
from sealrun.hosts.temporal.run_list import summarize_execution
from sealrun.hosts.temporal.run_queries import QUERY_TIMEOUT, RunHandle, query_open_run

INITIAL_POLL_INTERVAL_SECONDS, MAX_POLL_INTERVAL_SECONDS = 0.05, 0.4
# A query is queued between the run's workflow tasks, so its latency indicates the worker's load.
DELAY_TO_LATENCY_RATIO, MAX_POLL_DELAY_SECONDS = 15, 3
# The rate limit for all runs that one client follows. MAX_POLL_DELAY_SECONDS takes precedence.
MAX_POLLS_PER_SECOND = 20
# Only a query verifies that the worker is still alive.
MAX_QUERY_INTERVAL_SECONDS = 10
OUTAGE_TIMEOUT_SECONDS = 60
VERSION_WITHOUT_NODES = 2**53


class ProgressPoller:
    """Polls the runs that one client follows, under a shared rate limit."""

    def __init__(self, state_directory: StateDirectory, server: ServerConfig) -> None:
        self._state_directory, self._server = state_directory, server
        self._followed_run_count = 0

    async def poll(self, handle: RunHandle, *, with_nodes: bool) -> AsyncGenerator[Progress, None]:
        """Yield updates until the run closes. Without `with_nodes`, query rarely unless it is waiting."""
        version, status_message = -1, None
        poll_interval, has_responded = INITIAL_POLL_INTERVAL_SECONDS, False
        start_time = last_query_time = time.monotonic()
        closed = asyncio.create_task(_wait_for_close(handle))
        self._followed_run_count += 1
        try:
            while not closed.done():
                poll_time = time.monotonic()
                is_query_due = with_nodes or poll_time > last_query_time + MAX_QUERY_INTERVAL_SECONDS
                if is_query_due or not await _is_running_without_waits(handle):
                    since_version = version if with_nodes else VERSION_WITHOUT_NODES
                    query = self._query_progress(handle, since_version, has_responded=has_responded)
                    if (progress := await _query_unless_closed(closed, query)) is None:
                        return
                    last_query_time = time.monotonic()
                else:
                    progress = None
                now, has_responded = time.monotonic(), True
                if progress and (progress.version, progress.note) != (version, status_message):
                    version, status_message = progress.version, progress.note
                    yield progress
                load_delay = min((now - poll_time) * DELAY_TO_LATENCY_RATIO, now - start_time)
                rate_limit_delay = self._followed_run_count / MAX_POLLS_PER_SECOND
                delay = min(max(poll_interval, load_delay, rate_limit_delay), MAX_POLL_DELAY_SECONDS)
                await asyncio.wait([closed], timeout=delay)
                poll_interval = min(poll_interval * 1.5, MAX_POLL_INTERVAL_SECONDS)
        finally:
            self._followed_run_count -= 1
            closed.cancel()

    async def _query_progress(
        self, handle: RunHandle, since_version: int, *, has_responded: bool
    ) -> Progress | None:
        """Query the progress. If `has_responded`, retry across a restart of the server or of a worker."""
        deadline = time.monotonic() + (OUTAGE_TIMEOUT_SECONDS if has_responded else 0)
        while True:
            try:
                with translate_errors(self._server, handle.id):
                    progress = await query_open_run(handle, "progress", since_version)
                return Progress.model_validate(progress) if progress else None
            except SealrunError as error:
                if error.code != "TRANSIENT" or time.monotonic() > deadline:
                    raise
            if self._server.embedded and control.needs_restart(self._state_directory):
                await asyncio.to_thread(control.ensure_running, self._state_directory)
            elif self._server.embedded and not control.find_worker(self._state_directory):
                hint = f"`sealrun wait {handle.id}` resumes the run"
                raise SealrunError("TRANSIENT", f"the embedded server was stopped; {hint}")
            await asyncio.sleep(MAX_POLL_INTERVAL_SECONDS)


async def _is_running_without_waits(handle: RunHandle) -> bool:
    """Read the status from the run's memo, without a worker. On an RPC error, the next query reports it."""
    with contextlib.suppress(RPCError):
        summary = await summarize_execution(await handle.describe(rpc_timeout=QUERY_TIMEOUT))
        return summary.status == "running"
    return False


async def _query_unless_closed(
    closed: asyncio.Task[None], query: Coroutine[Any, Any, Progress | None]
) -> Progress | None:
    """Await `query`, or return None if `closed` finishes first: the query would then need a replay."""
    query_task = asyncio.create_task(query)
    try:
        await asyncio.wait([query_task, closed], return_when=asyncio.FIRST_COMPLETED)
        return query_task.result() if query_task.done() else None
    finally:
        query_task.cancel()


async def _wait_for_close(handle: RunHandle) -> None:
    """Return once the run has closed. Retry RPC errors, which the next query reports."""
    close_filter = WorkflowHistoryEventFilterType.CLOSE_EVENT
    while True:
        try:
            events = handle.fetch_history_events(wait_new_event=True, event_filter_type=close_filter)
            async for event in events:
                if not event.HasField("workflow_execution_continued_as_new_event_attributes"):
                    return
        except RPCError:
            await asyncio.sleep(MAX_POLL_DELAY_SECONDS)
