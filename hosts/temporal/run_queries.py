"""Query the report of an open or closed run from Temporal, and resolve its store references."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.client import (
    WorkflowExecution,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
)
from temporalio.common import QueryRejectCondition
from temporalio.exceptions import ApplicationError

from sealrun.adapters.stores.base import ObjectError, ObjectNotFoundError, Store
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Report, RunStatus
from sealrun.contracts.values import is_reference
from sealrun.contracts.wire import UndecodablePayload
from sealrun.hosts.temporal.memo import read_memo
from sealrun.hosts.temporal.payloads import MissingPayload

RunHandle = WorkflowHandle[Any, Any]

QUERY_TIMEOUT = timedelta(seconds=10)
# Garbage collection never deletes newer data: a new run appears in Temporal's visibility store by then.
GC_GRACE_PERIOD = timedelta(hours=1)
EXPIRED_MESSAGE = (
    "This run's stored data has expired (see `sealrun gc`), or is in another store. "
    "Its diff, its logs and its large results cannot be shown."
)
RUN_STATUS_BY_EXECUTION_STATUS: dict[WorkflowExecutionStatus | None, RunStatus] = {
    WorkflowExecutionStatus.RUNNING: "running",
    WorkflowExecutionStatus.COMPLETED: "completed",
    WorkflowExecutionStatus.FAILED: "failed",
    WorkflowExecutionStatus.CANCELED: "cancelled",
    WorkflowExecutionStatus.TERMINATED: "cancelled",
    WorkflowExecutionStatus.TIMED_OUT: "failed",
}


async def query_open_run(handle: RunHandle, query: str, *args: Any) -> Any:
    """Return the result of `query`, or None if the run has closed: a query would then need a replay."""
    while True:
        try:
            result = await handle.query(
                query, args=args, reject_condition=QueryRejectCondition.NOT_OPEN, rpc_timeout=QUERY_TIMEOUT
            )
            return require_readable(result)
        except WorkflowQueryRejectedError as error:
            if error.status != WorkflowExecutionStatus.CONTINUED_AS_NEW:
                return None


async def read_report(handle: RunHandle, store: Store) -> Report:
    if report := await query_open_run(handle, "status"):
        return await asyncio.to_thread(
            lambda: Report.from_open_run(_resolve_references(report, store.get_json, store.resolve))
        )
    execution = await handle.describe()
    if execution.close_time and execution.close_time < datetime.now(UTC) - GC_GRACE_PERIOD:
        return await _read_old_report(handle, execution, store)
    report = await _read_final_report(handle, execution)
    return await asyncio.to_thread(
        lambda: Report.model_validate(_resolve_references(report, store.get_json, store.resolve))
    )


async def _read_old_report(handle: RunHandle, execution: WorkflowExecution, store: Store) -> Report:
    """Return the parts of the report that still exist. History is retained longer than store objects."""
    try:
        report = await _read_final_report(handle, execution)
        return await asyncio.to_thread(_resolve_partial_report, report, store)
    except WorkflowQueryFailedError as error:  # Replaying a cancelled run needs payloads that may be deleted.
        cause = error.message[:200]
        status_message = f"This run cannot be replayed, possibly because its data has expired: {cause}"
    except ObjectNotFoundError:
        status_message = EXPIRED_MESSAGE
    memo = await read_memo(execution)
    return Report(
        run=handle.id,
        name=memo.get("name"),
        workspace=memo.get("workspace"),
        status=RUN_STATUS_BY_EXECUTION_STATUS[execution.status],
        note=status_message,
    )


def require_readable(value: Any) -> Any:
    if isinstance(value, UndecodablePayload):
        error_type = ObjectNotFoundError if isinstance(value, MissingPayload) else SealrunError
        raise error_type("INVALID_CONFIG", f"the run cannot be read here: {value.reason}")
    return value


async def _read_final_report(handle: RunHandle, execution: WorkflowExecution) -> Any:
    try:
        return require_readable(await handle.result())
    except WorkflowFailureError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.details:
            return require_readable(error.cause.details[0])
    report = require_readable(await handle.query("status", rpc_timeout=QUERY_TIMEOUT))
    timed_out = execution.status == WorkflowExecutionStatus.TIMED_OUT
    is_final = report["status"] in ("completed", "failed", "cancelled")
    is_aborted = timed_out or execution.status == WorkflowExecutionStatus.TERMINATED
    # No workflow code runs after an abort, so the status is still that of an open run, possibly unknown.
    if report["status"] in ("running", "waiting") or (is_aborted and not is_final):
        if timed_out:
            report["failure"] = {"code": "TIMEOUT", "message": "the run exceeded Temporal's timeout"}
        else:
            report["failure"] = {"code": "CANCELLED", "message": "the run was terminated"}
        report["status"], report["waiting"] = "failed" if timed_out else "cancelled", []
        for node in report["nodes"].values():
            if node["status"] in ("running", "waiting"):
                node["status"] = "cancelled"
    return report


def _resolve_references(
    report: dict[str, Any], get_json: Callable[[str], Any], resolve: Callable[[Any], Any]
) -> dict[str, Any]:
    """Resolve `report` in place. A wait or a node of a newer kind may omit any optional key."""
    for waiting in report["waiting"]:
        waiting["files"] = resolve(waiting.get("files", []))
    for node in report["nodes"].values():
        node["result"] = resolve(node.get("result"))
        attempts = (get_json(a["$ref"]) if is_reference(a) else a for a in node.get("attempts", ()))
        node["attempts"] = [attempt for attempt in attempts if attempt]
        for attempt in node["attempts"]:
            attempt["result"] = resolve(attempt.get("result"))
            attempt.update({key: resolve(attempt.get(key)) or [] for key in ("parts", "changed")})
    return report


def _resolve_partial_report(report: dict[str, Any], store: Store) -> Report:
    """Resolve the references in `report`. If an object is missing, omit it and set the report's `note`."""

    def ignore_missing(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def read_or_none(value: Any) -> Any:
            try:
                return read(value)
            except ObjectError:
                report["note"] = EXPIRED_MESSAGE
                return None

        return read_or_none

    approval_digests = [
        node["approval"]["digest"] for node in report["nodes"].values() if node.get("approval")
    ]
    for digest in filter(None, [*approval_digests[-1:], (report.get("tree") or {}).get("change")]):
        ignore_missing(store.get_size)(digest)
    return Report.model_validate(
        _resolve_references(report, ignore_missing(store.get_json), ignore_missing(store.resolve))
    )
