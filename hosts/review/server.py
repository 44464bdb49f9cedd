"""The HTTP server of the review page."""

import os
import socket
from collections.abc import Callable, Iterator
from urllib.parse import quote

import uvicorn

from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.review.app import create_review_app, should_serve_codec
from sealrun.hosts.review.settings import ReviewSettings


def create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise SealrunError(
            "INVALID_CONFIG", f"cannot listen on {host}:{port} ({cause}); choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve_page(
    listener: socket.socket, settings: ReviewSettings, print_text: Callable[[str], None], *, show_token: bool
) -> None:
    client = await Client.connect()
    config = uvicorn.Config(
        create_review_app(client, settings),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # The sign-in URL contains the token.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    print_text("\n".join(_describe_urls(listener, settings, show_token, should_serve_codec(client))))
    await uvicorn.Server(config).serve([listener])


def _describe_urls(
    listener: socket.socket, settings: ReviewSettings, show_token: bool, has_codec: bool
) -> Iterator[str]:
    host, port = listener.getsockname()[:2]
    local = f"http://{'[::1]' if ':' in host else '127.0.0.1'}:{port}"
    base = settings.public_origins[0] if settings.public_origins else local
    yield f"Review page: {base}/" + (f"?token={quote(settings.token)}" if show_token else "")
    if has_codec:
        endpoint = f"{base}/codec/{settings.derive_secret('codec')}"
        yield f"Codec endpoint for Temporal's CLI and UI (keep it private): {endpoint}"
    if host not in ("127.0.0.1", "::1") and not settings.public_origins:
        yield f"Listening on {host}, but the page answers only as localhost. Name others with --public-url."
