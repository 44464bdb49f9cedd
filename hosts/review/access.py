"""Authentication and origin checks of the review page.

A browser sends a cookie to every port of a host, including any test server that an attempt runs there.
Authentication therefore needs two secrets: an HttpOnly cookie, and a key in localStorage, which is scoped to
one port. The cookie alone loads the empty page frame. Reading runs and submitting decisions need both.
"""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sealrun.hosts.review.settings import LOOPBACK_NAMES, ReviewSettings, parse_host_name

TOKEN_HEADER, KEY_HEADER = "X-Sealrun-Token", "X-Sealrun-Key"
COOKIE_MAX_AGE_SECONDS = 90 * 86400
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types fragments"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "strict-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessControl:
    def __init__(self, settings: ReviewSettings) -> None:
        self._settings = settings
        self._allowed_hosts = {
            *LOOPBACK_NAMES,
            *(parse_host_name(urlsplit(o).netloc) for o in settings.public_origins),
        }
        # The name depends on the token, so that two servers on one host keep separate cookies.
        self._cookie_name = "sealrun-" + settings.derive_secret("cookie name")[:8]

    def check_host(self, request: Request) -> None:
        if parse_host_name(request.headers.get("host", "")) not in self._allowed_hosts:
            raise HTTPException(421, "This is not one of the page's addresses. Name it with --public-url.")

    def can_load_frame(self, request: Request) -> bool:
        return self.has_token(request) or self._has_cookie(request)

    def has_token(self, request: Request) -> bool:
        provided = request.headers.get(TOKEN_HEADER) or request.query_params.get("token")
        return _matches_secret(provided, self._settings.token)

    def authenticate(self, request: Request) -> str:
        """Return the actor of `request`. Raise HTTPException unless it may read runs and decide."""
        self.check_host(request)
        self._check_origin(request)
        has_token = _matches_secret(request.headers.get(TOKEN_HEADER), self._settings.token)
        if self._settings.user_header:
            return _get_proxy_user(request, self._settings.user_header, has_token)
        has_key = _matches_secret(request.headers.get(KEY_HEADER), self._settings.derive_secret("key"))
        if not has_token and not (has_key and self._has_cookie(request)):
            raise HTTPException(401, "Open the address that `sealrun serve` printed.")
        return self._settings.actor

    def set_cookie(self, request: Request, response: Response) -> None:
        """Set the cookie if `request` has the token. Behind a proxy, the proxy manages authentication."""
        if self.has_token(request) and not self._settings.user_header:
            response.set_cookie(
                self._cookie_name,
                self._settings.derive_secret("cookie"),
                max_age=COOKIE_MAX_AGE_SECONDS,
                secure=parse_host_name(request.headers["host"]) not in LOOPBACK_NAMES,
                httponly=True,
                samesite="lax",  # A browser omits a Strict cookie when it follows a link in a notification.
            )

    def _has_cookie(self, request: Request) -> bool:
        return _matches_secret(request.cookies.get(self._cookie_name), self._settings.derive_secret("cookie"))

    def _check_origin(self, request: Request) -> None:
        host, origin = request.headers["host"], request.headers.get("origin")
        local_origins = [f"http://{host}"] if parse_host_name(host) in LOOPBACK_NAMES else []
        allowed_origins = (*local_origins, *self._settings.public_origins)
        is_allowed = origin in allowed_origins or (not origin and request.method == "GET")
        if not is_allowed or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise HTTPException(403, "Cross-origin request refused. Does --public-url match the page's URL?")


def add_security_headers(app: ASGIApp) -> ASGIApp:
    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    return middleware


def _get_proxy_user(request: Request, header: str, has_token: bool) -> str:
    """Return the user name in `header`. Any client can set it, so the proxy must also send the token."""
    if not has_token:
        raise HTTPException(403, f"Use your team's proxy. It must send the token as {TOKEN_HEADER}.")
    names = [name.encode("latin-1").decode(errors="replace") for name in request.headers.getlist(header)]
    if len(names) != 1 or not 0 < len(names[0]) <= 200:
        raise HTTPException(403, f"The proxy must send one user name of up to 200 characters as {header}.")
    return names[0]


def _matches_secret(provided: str | None, secret: str) -> bool:
    return hmac.compare_digest((provided or "").encode(errors="replace"), secret.encode())
