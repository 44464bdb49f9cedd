"""Calls the registered Python function of a `call` node, within the attempt's timeout."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from sealrun.adapters.processes.redaction import format_diagnostic
from sealrun.contracts.attempt import CallResult, Limits, StructuredPart
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import Failure, SealrunError, TransportFailure


async def call_function(
    function: Callable[..., Any], arguments: dict[str, Any], limits: Limits
) -> CallResult:
    """Call `function`. At `limits.timeout`, set its `stop` event, and cancel it if it is a coroutine."""
    start_time, stop_event = time.monotonic(), threading.Event()
    if "stop" in inspect.signature(function).parameters:
        arguments = {**arguments, "stop": stop_event}
    is_coroutine = inspect.iscoroutinefunction(function)
    call_task = asyncio.create_task(_call_catching_errors(function, arguments, is_coroutine))
    try:
        finished_in_time, _ = await asyncio.wait([call_task], timeout=limits.timeout)
        if not finished_in_time:
            stop_event.set()
            if is_coroutine:
                call_task.cancel()
            await asyncio.wait([call_task], timeout=limits.grace)
        outcome = call_task.result() if call_task.done() and not call_task.cancelled() else None
    finally:
        stop_event.set()
        call_task.cancel()

    seconds = time.monotonic() - start_time
    timeout_message = f"the function exceeded its {limits.timeout:g} s timeout"
    if outcome is None or (not finished_in_time and isinstance(outcome, Failure)):
        return CallResult(failure=Failure(code="TIMEOUT", message=timeout_message), seconds=seconds)
    if isinstance(outcome, Failure):
        return CallResult(failure=outcome, seconds=seconds)
    if failure := _validate_return_value(outcome.value, limits):
        return CallResult(failure=failure, seconds=seconds)
    transport_failure = None
    if not finished_in_time:
        transport_failure = TransportFailure(code="TIMEOUT", message=timeout_message)
    return CallResult(
        result=outcome.value, parts=(outcome,), transport_failure=transport_failure, seconds=seconds
    )


async def _call_catching_errors(
    function: Callable[..., Any], arguments: dict[str, Any], is_coroutine: bool
) -> StructuredPart | Failure:
    try:
        call = function(**arguments) if is_coroutine else _call_in_daemon_thread(function, arguments)
        return StructuredPart(value=await call)
    except SealrunError as error:
        return Failure(code=error.code, message=format_diagnostic(error.message, ()))
    except (Exception, SystemExit) as error:
        return Failure(code="EXIT", message=format_diagnostic(f"the function raised {error!r}", ()))


def _call_in_daemon_thread(function: Callable[..., Any], arguments: dict[str, Any]) -> asyncio.Future[Any]:
    """Use a daemon thread: a function that never returns must not exhaust a pool or block worker exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def call_and_set_result() -> None:
        try:
            future.set_result(function(**arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call_and_set_result, daemon=True).start()
    return asyncio.wrap_future(future)


def _validate_return_value(value: Any, limits: Limits) -> Failure | None:
    try:
        size_bytes = len(encode_canonical(value))
    except ValueError as error:
        return Failure(code="BAD_RESULT", message=f"the function's value is {error}")
    if size_bytes > limits.max_output:
        return Failure(
            code="OUTPUT_LIMIT", message=f"the value has {size_bytes:,} bytes, over {limits.max_output:,}"
        )
    return None
