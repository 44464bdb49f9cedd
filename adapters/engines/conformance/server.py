"""A mock model API server on loopback that returns scripted replies."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from sealrun.adapters.engines.conformance import protocols
from sealrun.adapters.engines.conformance.protocols import Json, Reply

MODEL = "scripted-model"
_ROUTES = {
    "/messages": ("messages", protocols.iter_messages_events),
    "/responses": ("responses", protocols.iter_responses_events),
    "/chat/completions": ("chat", protocols.iter_chat_events),
    ":streamGenerateContent": ("gemini", protocols.iter_gemini_events),
}


@dataclass(frozen=True)
class ReceivedRequest:
    path: str
    headers: dict[str, str]
    body: Json

    @property
    def text(self) -> str:
        """All strings in the request body, joined with newlines."""
        return "\n".join(_iter_strings(self.body))

    @property
    def tools(self) -> set[str]:
        return set(_iter_tool_names(self.body.get("tools") or []))


class ModelServer(ThreadingHTTPServer):
    """A context manager. Each turn request consumes the next reply, and the last reply repeats."""

    def __init__(self, *replies: Reply) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.shutdown_event = threading.Event()
        self._lock = threading.Lock()
        self.set_replies(*replies)

    def set_replies(self, *replies: Reply) -> None:
        self.replies: Sequence[Reply] = replies
        self.requests: list[ReceivedRequest] = []

    def consume_reply(self, request: ReceivedRequest) -> tuple[Reply, int]:
        if "session_title" in json.dumps(request.body.get("tool_choice")):
            return Reply("A title"), 0  # Grok requests a session title with each turn.
        with self._lock:
            self.requests.append(request)
            return self.replies[min(len(self.requests), len(self.replies)) - 1], len(self.requests)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ModelServer

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        if self.path.partition("?")[0].endswith("/models"):
            self._send(200, json.dumps({"object": "list", "data": [{"id": MODEL, "object": "model"}]}))
        else:
            self._send(404, "{}")

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        route = next((route for suffix, route in _ROUTES.items() if path.endswith(suffix)), None)
        if not route:
            return self._send(404, "{}")
        protocol, iter_events = route
        body = json.loads(data)
        reply, request_number = self.server.consume_reply(
            ReceivedRequest(path, {k.lower(): v for k, v in self.headers.items()}, body)
        )
        model = reply.model or body.get("model") or path.rpartition("/")[2].partition(":")[0]
        is_non_streaming = protocol == "messages" and not body.get("stream")
        if reply.stall:
            self.server.shutdown_event.wait()
        if reply.stall or (reply.disconnect and is_non_streaming):
            self.close_connection = True
        elif reply.error:
            status, error, headers = protocols.build_error_response(reply.error, protocol)
            self._send(status, json.dumps(error), headers)
        elif is_non_streaming:
            self._send(200, json.dumps(protocols.build_messages_body(reply, model, request_number)))
        else:
            stream = "".join(map(_format_sse_event, iter_events(reply, model, request_number)))
            stream += "data: [DONE]\n\n" if protocol == "chat" and not reply.disconnect else ""
            headers = {"Content-Type": "text/event-stream", "openai-model": model}
            self._send(200, stream, headers, missing_bytes=int(reply.disconnect))
        return None

    def _send(
        self, status: int, body: str, headers: dict[str, str] | None = None, missing_bytes: int = 0
    ) -> None:
        """Send a response whose Content-Length exceeds the body by `missing_bytes`."""
        data = body.encode()
        self.send_response(status)
        default_headers = {
            "Content-Type": "application/json",
            "Content-Length": str(len(data) + missing_bytes),
        }
        for name, value in {**default_headers, "Connection": "close", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _format_sse_event(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(child)


def _iter_tool_names(tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if group := tool.get("functionDeclarations", tool.get("tools")):
            yield from _iter_tool_names(group)
        elif name := tool.get("function", tool).get("name", tool.get("type")):
            yield name
