"""The functions that the test worker registers for `call` nodes."""

import asyncio
import time


def add(a, b):
    return a + b


def fail():
    raise ValueError("no good")


def sleep(stop):
    stop.wait(60)
    return "stopped in the grace"


def sleep_ignoring_stop():
    time.sleep(60)


async def sleep_async():
    await asyncio.sleep(60)


def not_json():
    return {1, 2}
