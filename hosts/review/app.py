"""HTTP routes of the review page. Every page is one empty frame, which JavaScript fills from /api."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp

from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.review import decisions, lists, logs, reviews, runs
from sealrun.hosts.review.access import AccessControl, add_security_headers
from sealrun.hosts.review.api_request import ApiRequest
from sealrun.hosts.review.rendering import render_template
from sealrun.hosts.review.settings import ReviewSettings
from sealrun.hosts.temporal.codec_server import build_codec_app
from sealrun.hosts.temporal.payloads import Codec

STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_review_app(client: Client, settings: ReviewSettings) -> ASGIApp:
    access, review_handlers = AccessControl(settings), reviews.ReviewHandlers(client)

    def build_api_route(
        path: str, handler: Callable[[ApiRequest], Awaitable[Response]], method: str = "GET"
    ) -> Route:
        async def authenticate_and_handle(request: Request) -> Response:
            return await handler(ApiRequest(client, request, access.authenticate(request)))

        return Route(f"/api/{path}", authenticate_and_handle, methods=[method])

    async def sign_in(api_request: ApiRequest) -> Response:
        response = JSONResponse({"key": settings.derive_secret("key")})
        access.set_cookie(api_request.request, response)
        return response

    routes: list[BaseRoute] = [
        Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"]),
        build_api_route("session", sign_in, "POST"),
        build_api_route("summary", lists.get_summary),
        build_api_route("inbox", lists.render_inbox),
        build_api_route("runs", lists.render_run_list),
        build_api_route("run", runs.render_run),
        build_api_route("log", logs.LogHandler().read_chunk),
        build_api_route("review", review_handlers.render_page),
        build_api_route("review/status", review_handlers.render_status_bar),
        build_api_route("review/tree", review_handlers.list_files),
        build_api_route("review/file", review_handlers.render_file),
        build_api_route("decide", decisions.submit_decision, "POST"),
        build_api_route("command", decisions.get_signing_command, "POST"),
        build_api_route("cancel", decisions.cancel_run, "POST"),
        *_build_frame_routes(access),
    ]
    if should_serve_codec(client):
        codec = Codec(client.store, client.server.cipher)
        codec_app = build_codec_app(codec, settings.derive_secret("codec"), settings.temporal_ui_origins)
        routes.append(Mount("/codec", codec_app))
    return add_security_headers(Starlette(routes=routes, exception_handlers={SealrunError: _render_error}))


def should_serve_codec(client: Client) -> bool:
    """Return whether to mount a codec endpoint. The embedded server runs a separate one."""
    return bool(client.server.cipher) and not client.server.embedded


def _build_frame_routes(access: AccessControl) -> list[Route]:
    files = {
        path.name: path.read_bytes()
        for path in sorted(STATIC_DIRECTORY.iterdir())
        if path.suffix in _MEDIA_TYPES
    }
    static_prefix = "/static/" + digest_bytes(b"".join(files.values()))[-12:]
    scripts = [name for name in files if name.endswith(".js")]

    async def serve_frame(request: Request) -> Response:
        access.check_host(request)
        status = 200 if access.can_load_frame(request) else 401
        response = render_template("frame.html", status, static=static_prefix, scripts=scripts)
        access.set_cookie(request, response)
        return response

    async def serve_asset(request: Request) -> Response:
        if (name := request.path_params["name"]) not in files:
            raise HTTPException(404)
        cache_headers = {"Cache-Control": "max-age=31536000, immutable"}
        return Response(files[name], headers=cache_headers, media_type=_MEDIA_TYPES[Path(name).suffix])

    pages = [Route(path, serve_frame) for path in ("/", "/runs", "/runs/{run:path}")]
    return [*pages, Route(static_prefix + "/{name}", serve_asset)]


async def _render_error(_: Request, error: Exception) -> Response:
    assert isinstance(error, SealrunError)
    status = {"BAD_INPUT": 400, "STALE": 409, "TRANSIENT": 503}.get(error.code, 500)
    return PlainTextResponse(escape_unprintable(error.message, keep_newlines=True), status)
