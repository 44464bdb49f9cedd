"""Notification delivery to a webhook or a command."""

import asyncio
import hmac
import http.client
import json
import os
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

import structlog

from sealrun.activities.base import Activities, define_activity
from sealrun.adapters.config import ConfigFile
from sealrun.contracts.config import Config, Endpoint
from sealrun.contracts.digests import digest_json, encode_canonical
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.run.activity_messages import NotificationEvent, NotifyRequest
from sealrun.contracts.run.activity_types import LIST_ENDPOINTS, SEND_NOTIFICATION

DELIVERY_TIMEOUT_SECONDS = 15
# Per endpoint, so that an unresponsive endpoint cannot exhaust the threads and slots that runs need.
MAX_CONCURRENT_DELIVERIES = 16

log = structlog.get_logger()
_slots_by_endpoint: dict[int, threading.Semaphore] = {}


class NotificationActivities(Activities):
    @define_activity(LIST_ENDPOINTS)
    async def list_endpoints(self, notification: NotificationEvent) -> list[int]:
        return list_endpoint_keys(self.worker_context.config, notification)

    @define_activity(SEND_NOTIFICATION)
    async def send_notification(self, request: NotifyRequest) -> None:
        await deliver_notification(self.worker_context.config, request.endpoint, request.notice)


def list_endpoint_keys(config_file: ConfigFile, notification: NotificationEvent) -> list[int]:
    return list(_select_endpoints(_read_config(config_file), notification))


async def deliver_notification(
    config_file: ConfigFile, endpoint_key: int, notification: NotificationEvent
) -> None:
    """Send `notification` to one endpoint. Raise TRANSIENT on any failure, so that Temporal retries."""
    config = _read_config(config_file)
    endpoint = _select_endpoints(config, notification).get(endpoint_key)
    if endpoint is None:
        return  # The endpoint has since been removed from the configuration.
    link = f"{config.review_url.rstrip('/')}/runs/{quote(notification.run, safe='')}"
    message = {**notification.model_dump(), "text": _format_notification(notification), "link": link}
    send = _run_endpoint_command if endpoint.command else _post_webhook
    try:
        await _send_in_daemon_thread(endpoint_key, partial(send, endpoint, message))
    except (OSError, ValueError, subprocess.SubprocessError, http.client.HTTPException) as error:
        error_message = f"notifying {_describe_endpoint(endpoint)} failed: {_describe_error(error)}"
        log.warning(error_message, about=notification.run)
        raise SealrunError("TRANSIENT", error_message) from None


def _read_config(config_file: ConfigFile) -> Config:
    """Raise TRANSIENT for an invalid file, so that delivery is retried until the file is fixed."""
    try:
        return config_file.read()
    except SealrunError:
        raise SealrunError("TRANSIENT", f"{config_file.path} is not valid; run `sealrun doctor`") from None


def _select_endpoints(config: Config, notification: NotificationEvent) -> dict[int, Endpoint]:
    """Return the subscribed endpoints by a hash key, which survives edits to the list and hides the URL."""
    return {
        int(digest_json([endpoint.webhook, endpoint.command, endpoint.format])[-12:], 16): endpoint
        for endpoint in config.notify
        if notification.event in endpoint.events
    }


def _format_notification(notification: NotificationEvent) -> str:
    run = f"Run {notification.run}" + (f" ({notification.name})" if notification.name else "")
    if notification.event == "waiting":
        return escape_unprintable(f"{run} waits at {notification.node}: {notification.kind}.")
    suffix = f": {notification.code}" if notification.event == "failed" else ""
    return escape_unprintable(f"{run} {notification.event}{suffix}.")


async def _send_in_daemon_thread(endpoint_key: int, send: Callable[[], None]) -> None:
    """Call `send` in a daemon thread, which can be abandoned at worker shutdown or on a slow response."""
    slots = _slots_by_endpoint.setdefault(endpoint_key, threading.Semaphore(MAX_CONCURRENT_DELIVERIES))
    if not slots.acquire(blocking=False):
        raise SealrunError(
            "TRANSIENT", f"this endpoint has {MAX_CONCURRENT_DELIVERIES} deliveries in progress"
        )
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()

    def send_and_release_slot() -> None:
        try:
            send()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)
        finally:
            slots.release()

    threading.Thread(target=send_and_release_slot, daemon=True).start()
    await asyncio.wait_for(asyncio.wrap_future(future), DELIVERY_TIMEOUT_SECONDS + 1)


def _run_endpoint_command(endpoint: Endpoint, message: dict[str, Any]) -> None:
    assert endpoint.command
    variables = {f"SEALRUN_{key.upper()}": message[key] for key in ("event", "run", "text", "link")}
    with subprocess.Popen(
        endpoint.command,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            process.communicate(encode_canonical(message), DELIVERY_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, endpoint.command)


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """urllib would follow a redirect with a GET that has the signature but no body, and report success."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _post_webhook(endpoint: Endpoint, message: dict[str, Any]) -> None:
    assert endpoint.webhook
    if endpoint.format == "slack":
        text = message["text"].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        body = json.dumps({"text": f"{text} <{message['link']}|Open>"}).encode()
    else:
        body = encode_canonical(message)
    headers = {"Content-Type": "application/json", "User-Agent": "sealrun"}
    if endpoint.secret:
        timestamp = str(int(time.time()))
        signature = hmac.new(endpoint.secret.encode(), f"{timestamp}.".encode() + body, "sha256").hexdigest()
        headers |= {"Sealrun-Timestamp": timestamp, "Sealrun-Signature": f"sha256={signature}"}
    request = urllib.request.Request(endpoint.webhook, body, headers)
    opener = urllib.request.build_opener(_NoRedirectHandler)
    try:
        opener.open(request, timeout=DELIVERY_TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as response:
        response.close()
        raise


def _describe_endpoint(endpoint: Endpoint) -> str:
    """Return only the program name or the host name, because a Slack webhook URL is a secret."""
    if endpoint.command:
        return endpoint.command[0]
    with suppress(ValueError):
        return urlsplit(endpoint.webhook or "").hostname or "a webhook"
    return "a webhook"


def _describe_error(error: BaseException) -> str:
    """Describe `error` without its own message, which may contain the URL, the arguments or the response."""
    match error:
        case urllib.error.HTTPError(code=code):
            return f"HTTP {code}" + (", and redirects are not followed" if 300 <= code < 400 else "")
        case urllib.error.URLError(reason=BaseException() as reason):
            return _describe_error(reason)
        case subprocess.CalledProcessError(returncode=code):
            return f"exit code {code}"
        case TimeoutError() | subprocess.TimeoutExpired():
            return f"no answer within {DELIVERY_TIMEOUT_SECONDS} s"
        case OSError(strerror=str(text)):
            return text
        case ValueError() | http.client.InvalidURL():
            return "its address or arguments are malformed"
    return "the response is not HTTP"
