"""Encoding of a scripted reply in each of the four model API protocols that the CLIs use."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS = 120, 50, 30, 8
"""The usage of every reply. Input includes the cached tokens, and output includes the reasoning tokens."""
QUOTA_RESET_SECONDS = 7200


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json | str
    """A string for a free-form tool."""
    namespace: str | None = None


@dataclass(frozen=True)
class Reply:
    text: str = ""
    call: ToolCall | None = None
    model: str | None = None
    """The model name to report instead of the requested one."""
    usage: bool = True
    truncated: bool = False
    disconnect: bool = False
    """Whether the stream is disconnected before the message is complete."""
    stall: bool = False
    """Whether the server never responds."""
    error: Literal["auth", "billing", "model", "rate", "quota", "server"] | None = None


def iter_messages_events(reply: Reply, model: str, request_number: int) -> Iterator[Json]:
    """Yield the stream events of Anthropic's Messages API."""
    body = build_messages_body(reply, model, request_number)
    yield {"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty_block, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty_block = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty_block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        if reply.disconnect:
            return
        yield {"type": "content_block_stop", "index": index}
    usage = {"usage": body["usage"]} if reply.usage else {}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, **usage}
    yield {"type": "message_stop"}


def build_messages_body(reply: Reply, model: str, request_number: int) -> Json:
    content: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    if call := reply.call:
        content.append(
            {"type": "tool_use", "id": f"use_{request_number}", "name": call.name, "input": call.arguments}
        )
    stop_reason = "max_tokens" if reply.truncated else "tool_use" if call else "end_turn"
    body: Json = {"id": f"msg_{request_number}", "type": "message", "role": "assistant", "model": model}
    if reply.usage:
        body["usage"] = {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
        }
    return {**body, "content": content, "stop_reason": stop_reason}


def iter_responses_events(reply: Reply, model: str, request_number: int) -> Iterator[Json]:
    """Yield the stream events of OpenAI's Responses API."""
    response: Json = {"id": f"resp_{request_number}", "model": model}
    yield {"type": "response.created", "response": response}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text}]
        item = {"type": "message", "id": f"msg_{request_number}", "role": "assistant", "content": content}
        yield {"type": "response.output_item.done", "item": item}
    if reply.disconnect:
        return
    if call := reply.call:
        item = {"call_id": f"call_{request_number}", "name": call.name}
        item |= {"namespace": call.namespace} if call.namespace else {}
        if isinstance(call.arguments, str):
            item |= {"type": "custom_tool_call", "input": call.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call.arguments)}
        yield {"type": "response.output_item.done", "item": item}
    if reply.usage:
        response = {**response, "usage": _build_openai_usage("input", "output")}
    if reply.truncated:
        details = {"incomplete_details": {"reason": "max_output_tokens"}}
        yield {"type": "response.incomplete", "response": {**response, **details}}
    else:
        yield {"type": "response.completed", "response": response}


def iter_chat_events(reply: Reply, model: str, request_number: int) -> Iterator[Json]:
    """Yield the stream events of OpenAI's Chat Completions API."""
    common_fields = {
        "id": f"chat_{request_number}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": model,
    }

    def build_choice(finish_reason: str | None = None, **delta: Any) -> Json:
        return {**common_fields, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    for chunk in _split_text(reply.text):
        yield build_choice(role="assistant", content=chunk)
    if reply.disconnect:
        return
    if call := reply.call:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        yield build_choice(
            tool_calls=[
                {"index": 0, "id": f"call_{request_number}", "type": "function", "function": function}
            ]
        )
    yield build_choice("length" if reply.truncated else "tool_calls" if call else "stop")
    if reply.usage:
        yield {**common_fields, "choices": [], "usage": _build_openai_usage("prompt", "completion")}


def iter_gemini_events(reply: Reply, model: str, request_number: int) -> Iterator[Json]:
    """Yield the stream events of Google's generateContent API."""

    def build_candidate(part: Json, **finish_fields: str) -> Json:
        content = {"role": "model", "parts": [part]}
        return {
            "responseId": f"r{request_number}",
            "modelVersion": model,
            "candidates": [{"content": content, **finish_fields}],
        }

    for chunk in _split_text(reply.text):
        yield build_candidate({"text": chunk})
    if reply.disconnect:
        return
    if call := reply.call:
        yield build_candidate({"functionCall": {"name": call.name, "args": call.arguments}})
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    last_event = build_candidate({"text": ""}, finishReason="MAX_TOKENS" if reply.truncated else "STOP")
    yield {**last_event, "usageMetadata": usage} if reply.usage else last_event


def build_error_response(kind: str, protocol: str) -> tuple[int, Json, dict[str, str]]:
    """Return the HTTP status, body and headers for an error of `kind`."""
    status, code, message = {
        "auth": (401, "authentication_error", "Invalid API key"),
        "billing": (402, "billing_error", "Your credit balance is too low"),
        "model": (404, "model_not_found", "The model does not exist"),
        "rate": (429, "rate_limit_error", "Rate limit reached"),
        "quota": (429, "usage_limit_reached", "You have reached your daily usage limit"),
        "server": (500, "api_error", "Internal server error"),
    }[kind]
    error: Json = {"type": code, "code": status if protocol == "gemini" else code, "message": message}
    headers = {}
    if kind == "quota":
        error["resets_at"] = int(time.time()) + QUOTA_RESET_SECONDS
    if kind == "quota" and protocol == "messages":
        error["type"] = "rate_limit_error"
        limit = {"status": "rejected", "reset": str(error["resets_at"]), "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in limit.items()}
    return status, {"type": "error", "error": error}, headers


def _build_openai_usage(input_prefix: str, output_prefix: str) -> Json:
    return {
        f"{input_prefix}_tokens": INPUT_TOKENS,
        f"{input_prefix}_tokens_details": {"cached_tokens": CACHED_TOKENS},
        f"{output_prefix}_tokens": OUTPUT_TOKENS,
        f"{output_prefix}_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }


def _split_text(text: str) -> list[str]:
    return [chunk for chunk in (text[:3], text[3:]) if chunk]
