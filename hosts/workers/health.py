"""Health endpoints: `/healthz` for liveness, and `/readyz` for whether the worker can accept tasks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from sealrun.contracts.failures import SealrunError
from sealrun.hosts.http_server import InProcessServer, open_listener

PROBE_TIMEOUT_SECONDS = 4


class HealthServer:
    def __init__(self) -> None:
        self._not_ready_reason = "starting"
        self._probe: Callable[[], Awaitable[None]] | None = None

    def set_not_ready(self, reason: str) -> None:
        self._not_ready_reason, self._probe = reason, None

    def set_readiness_probe(self, probe: Callable[[], Awaitable[None]]) -> None:
        self._probe = probe

    @contextlib.asynccontextmanager
    async def serve(self, address: str) -> AsyncIterator[None]:
        listener = open_listener(address)
        server = InProcessServer(
            Starlette(routes=[Route("/healthz", _handle_liveness), Route("/readyz", self._handle_readiness)])
        )
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            await server_task

    async def _handle_readiness(self, request: Request) -> Response:
        if self._probe is None:
            return _build_not_ready_response(self._not_ready_reason)
        try:
            await asyncio.wait_for(self._probe(), PROBE_TIMEOUT_SECONDS)
        except SealrunError as error:
            return _build_not_ready_response(error.message)
        except TimeoutError:
            return _build_not_ready_response(f"the store did not respond within {PROBE_TIMEOUT_SECONDS} s")
        return PlainTextResponse("ready\n")


async def _handle_liveness(request: Request) -> Response:
    return PlainTextResponse("ok\n")


def _build_not_ready_response(reason: str) -> Response:
    return PlainTextResponse(reason + "\n", status_code=503)
