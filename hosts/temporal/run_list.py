"""List runs from Temporal's visibility store and their memos, without querying a worker."""

from temporalio.client import Client, WorkflowExecution

from sealrun.contracts.report import RunSummary
from sealrun.contracts.wire import WORKFLOW_TYPE
from sealrun.hosts.temporal.memo import list_memo_waits, read_memo
from sealrun.hosts.temporal.run_queries import RUN_STATUS_BY_EXECUTION_STATUS

MAX_PAGE_SIZE = 1000
OPEN_FILTER = "ExecutionStatus = 'Running'"
CLOSED_FILTER = "ExecutionStatus NOT IN ('Running', 'ContinuedAsNew')"


async def list_runs(temporal: Client, limit: int, only_waiting: bool, search: str) -> list[RunSummary]:
    summaries: dict[str, RunSummary] = {}
    page_size = MAX_PAGE_SIZE if search or only_waiting else min(limit, MAX_PAGE_SIZE)
    for condition in (OPEN_FILTER,) if only_waiting else (OPEN_FILTER, CLOSED_FILTER):
        query = f"WorkflowType = '{WORKFLOW_TYPE}' AND {condition}"
        async for execution in temporal.list_workflows(query, page_size=page_size):
            summary = await summarize_execution(execution)
            text = f"{summary.run} {summary.name or ''} {summary.workspace or ''}".casefold()
            if search.casefold() in text and (summary.waiting or not only_waiting):
                summaries.setdefault(summary.run, summary)  # A retried run has older executions too.
            if len(summaries) >= limit:
                return list(summaries.values())
    return list(summaries.values())


async def summarize_execution(execution: WorkflowExecution) -> RunSummary:
    memo = await read_memo(execution)
    status = RUN_STATUS_BY_EXECUTION_STATUS[execution.status]
    is_waiting = status == "running" and memo.get("waits")
    return RunSummary(
        run=execution.id,
        status="waiting" if is_waiting else status,
        name=memo.get("name"),
        workspace=memo.get("workspace"),
        started=execution.start_time,
        closed=execution.close_time,
        waiting=list_memo_waits(memo) if is_waiting else (),
    )
