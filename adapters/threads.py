"""Run blocking operations in a thread, from the worker's event loop."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from sealrun.contracts.failures import SealrunError

T = TypeVar("T")

RETRY_TIMEOUT_SECONDS = 1800


async def run_in_thread(operation: Callable[[], T], *, suppress_cancel: bool = False) -> T:
    """Run `operation` in a thread. On cancellation, wait for it, so that it never outlives the caller.

    With `suppress_cancel`, then return its result instead of raising CancelledError.
    """
    future = asyncio.get_running_loop().run_in_executor(None, operation)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        if suppress_cancel:
            return future.result()
        future.exception()
        raise


async def run_with_retries(operation: Callable[[], T]) -> T:
    """Run `operation` in a thread. Retry TRANSIENT errors with backoff for up to RETRY_TIMEOUT_SECONDS.

    An attempt thus keeps its work through an outage of the store.
    """
    deadline, delay_seconds = time.monotonic() + RETRY_TIMEOUT_SECONDS, 0.2
    while True:
        try:
            return await run_in_thread(operation)
        except SealrunError as error:
            if error.code != "TRANSIENT" or time.monotonic() > deadline:
                raise
        await asyncio.sleep(delay_seconds)
        delay_seconds = min(delay_seconds * 2, 5)
