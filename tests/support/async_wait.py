"""Asynchronous polling, for a test that shares its event loop with a client."""

import asyncio
import inspect
import time


async def wait_until_async(condition, timeout_seconds=45):
    """Poll `condition`, which may be async, and return its first truthy value. Fail after the timeout."""
    deadline, delay_seconds = time.monotonic() + timeout_seconds, 0.01
    while not (value := await result if inspect.isawaitable(result := condition()) else result):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s waiting for {condition}"
        await asyncio.sleep(delay_seconds)
        delay_seconds = min(2 * delay_seconds, 0.1)
    return value
