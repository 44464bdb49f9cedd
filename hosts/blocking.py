"""Synchronous wrapper of `Client`, for code without an event loop."""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from sealrun.hosts.client import Client

P = ParamSpec("P")
T = TypeVar("T")


def _wrap_coroutine(
    method: Callable[Concatenate[Client, P], Awaitable[T]],
) -> "Callable[Concatenate[BlockingClient, P], T]":
    @functools.wraps(method)
    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.call(method(self.client, *args, **kwargs))

    return call


def _wrap_async_iterator(
    method: Callable[Concatenate[Client, P], AsyncIterator[T]],
) -> "Callable[Concatenate[BlockingClient, P], Iterator[T]]":
    @functools.wraps(method)
    def iterate(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self.client, *args, **kwargs)
        while (item := self.call(anext(items, None))) is not None:
            yield item

    return iterate


class BlockingClient:
    """Runs `Client`'s methods on an event loop in a dedicated thread, so it also works in a notebook."""

    def __init__(self, home: Path | None = None) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self.client = self.call(Client.connect(home))
        except BaseException:
            self.close()
            raise

    def call(self, awaitable: Awaitable[T]) -> T:
        """Run `awaitable` on the client's event loop, and block until it returns."""

        async def await_result() -> T:
            return await awaitable

        future = asyncio.run_coroutine_threadsafe(await_result(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        async def cancel_tasks() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._loop.shutdown_asyncgens()

        if not self._loop.is_closed():
            self.call(cancel_tasks())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    check_served = _wrap_coroutine(Client.check_served)
    launch = _wrap_coroutine(Client.launch)
    wait_for_snapshot = _wrap_coroutine(Client.wait_for_snapshot)
    list_available_engines = _wrap_coroutine(Client.list_available_engines)
    start = _wrap_coroutine(Client.start)
    retry = _wrap_coroutine(Client.retry)
    rebase = _wrap_coroutine(Client.rebase)
    report = _wrap_coroutine(Client.report)
    wait = _wrap_coroutine(Client.wait)
    decide = _wrap_coroutine(Client.decide)
    cancel = _wrap_coroutine(Client.cancel)
    runs = _wrap_coroutine(Client.runs)
    change = _wrap_coroutine(Client.change)
    export = _wrap_coroutine(Client.export)
    restore = _wrap_coroutine(Client.restore)
    follow = _wrap_async_iterator(Client.follow)
    log = _wrap_async_iterator(Client.log)
