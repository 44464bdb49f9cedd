"""Codec server: the HTTP endpoint through which Temporal's CLI and UI encrypt and decrypt payloads."""

import hmac
import socket
from collections.abc import Sequence

from google.protobuf import json_format
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from temporalio.api.common.v1 import Payloads
from temporalio.converter import PayloadCodec

from sealrun.hosts.http_server import InProcessServer
from sealrun.hosts.temporal.payloads import PLACEHOLDER_TYPES


def build_codec_app(codec: PayloadCodec, token: str, origins: Sequence[str]) -> Starlette:
    """Build the ASGI app. `token` is part of the URL path, because every Temporal tool accepts a URL."""

    async def transform_payloads(request: Request) -> Response:
        action = {"encode": codec.encode, "decode": codec.decode}.get(request.path_params["action"])
        if not action or not hmac.compare_digest(request.path_params["token"].encode(), token.encode()):
            return Response(status_code=404)
        try:
            payloads = json_format.Parse(await request.body(), Payloads(), ignore_unknown_fields=True)
        except (json_format.ParseError, ValueError):
            return Response("the body is not a list of payloads", status_code=400)
        # Return payloads that cannot be decoded, such as the SDK's plaintext markers, unchanged.
        pairs = zip(payloads.payloads, await action(payloads.payloads), strict=True)
        result = Payloads(
            payloads=[old if new.metadata.get("encoding") in PLACEHOLDER_TYPES else new for old, new in pairs]
        )
        return Response(json_format.MessageToJson(result), media_type="application/json")

    cors = Middleware(
        CORSMiddleware,
        allow_origins=origins,
        allow_methods=["POST"],
        allow_headers=["*"],
        allow_credentials=True,
    )
    return Starlette(
        routes=[Route("/{token}/{action}", transform_payloads, methods=["POST"])], middleware=[cors]
    )


async def serve_codec(listener: socket.socket, codec: PayloadCodec, token: str, ui_url: str) -> None:
    app = build_codec_app(codec, token, [ui_url, ui_url.replace("127.0.0.1", "localhost")])
    await InProcessServer(app).serve([listener])
