"""The engine adapter for Claude Code."""

import json
import os
import re
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.builtin.schemas import to_portable_schema
from sealrun.adapters.engines.engine import Call, Engine, Environment, Launch, as_dict, user_folder
from sealrun.adapters.engines.error_patterns import classify_error
from sealrun.adapters.engines.logins import Login
from sealrun.adapters.engines.notes import LogEntry, failed, said, used
from sealrun.adapters.engines.tools import get_rule_patterns, native_tools, refuse_rules
from sealrun.adapters.engines.transcript import (
    TRUNCATION_MESSAGE,
    Event,
    Transcript,
    receipt,
    sum_token_counts,
)
from sealrun.contracts.attempt import Tool, Usage
from sealrun.contracts.failures import Code

TOOLS: dict[Tool, tuple[str, ...]] = {
    "read": ("Read",),
    "search": ("Glob", "Grep"),
    "edit": ("Edit", "Write"),
    "shell": ("Bash",),
    "web": ("WebFetch", "WebSearch"),
}
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_FIXED_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_MAX_RETRIES": "1",
    "DISABLE_AUTOUPDATER": "1",
}
_ERROR_CODES: dict[str, Code] = {
    "usage_limit_reached": "QUOTA",
    "max_output_tokens": "TRUNCATED",
    "request_timeout": "TIMEOUT",
    "connection_failed": "TRANSIENT",
    "error_max_structured_output_retries": "BAD_RESULT",
    "error_max_turns": "TRUNCATED",
    "authentication_failed": "AUTH",
    "billing_error": "BILLING",
    "model_not_found": "MODEL_UNAVAILABLE",
}
_FALLBACK_ERROR_CODES: dict[str, Code] = {"rate_limit": "RATE_LIMIT", "server_error": "TRANSIENT"}


class ClaudeTranscript(Transcript):
    synthetic_event: Event | None = None
    """The last assistant event, if the CLI generated it rather than the model."""
    message_id: str | None = None
    is_continuation = False
    """Whether the CLI made the model continue a truncated message. `result` then has only the last chunk."""

    def read(self, event: Event) -> None:
        match event.get("type"):
            case "system" if event.get("subtype") == "init":
                self.interrupt()
                self._check_offered_tools(event.get("tools", ()))
            case "assistant" if not event.get("parent_tool_use_id"):
                self._read_message(event, event["message"])
            case "user" if event.get("isSynthetic"):
                self.is_continuation, self.message_id = self.writing, None
            case "user":
                self.interrupt()
            case "rate_limit_event":
                limit = as_dict(event.get("rate_limit_info"))
                if limit.get("status") == "rejected" and sum_token_counts([limit.get("resetsAt")]):
                    self.resets_at = datetime.fromtimestamp(limit["resetsAt"], UTC)
            case "result":
                self._read_result(event)

    def interrupt(self) -> None:
        super().interrupt()
        self.is_continuation = False

    def _check_offered_tools(self, offered: list[str]) -> None:
        if self.request.repository_settings:
            offered = [name for name in offered if not name.startswith("mcp__")]
        self.check_tools(offered, [*native_tools(self.request, TOOLS), "StructuredOutput"])

    def _read_message(self, event: Event, message: Event) -> None:
        if message.get("model") == "<synthetic>" or event.get("error"):
            self.synthetic_event = event
            return
        if self.message_id and message.get("id") != self.message_id:
            self.interrupt()
        self.synthetic_event, self.message_id, self.model = None, message.get("id"), message.get("model")
        for block in message["content"]:
            if block["type"] == "text":
                self.say(block["text"])
            elif block["type"] == "tool_use":
                self.interrupt()

    def _read_result(self, result: Event) -> None:
        self.usage, self.ended = _parse_usage(result), True
        if result.get("is_error") or self.synthetic_event or result.get("subtype", "success") != "success":
            return self._read_failure(result)
        if result.get("num_turns") == 0:
            return self.fail("the CLI ended the turn without calling the model", "BAD_RESULT")
        if result.get("stop_reason") == "max_tokens":
            return self.fail(TRUNCATION_MESSAGE, "TRUNCATED")
        text = result.get("result", "")
        if "structured_output" in result and self.request.result_schema is not None:
            self.structured = (result["structured_output"],)
        elif text != self.pending and not (self.is_continuation and text and self.pending.endswith(text)):
            self.interrupt()
            self.say(text)
        return self.finish()

    def _read_failure(self, result: Event) -> None:
        synthetic_event = self.synthetic_event or {"message": {"content": []}}
        synthetic_text = _extract_text(synthetic_event["message"]["content"])
        result_text = result.get("result") if result.get("result") != self.pending else None
        message = (
            synthetic_text
            or result_text
            or "; ".join(result.get("errors", ()))
            or "the CLI reported an error"
        )
        error_types = [
            str(result.get("api_error")),
            str(result.get("subtype")),
            str(synthetic_event.get("error")),
        ]
        known_code = next(filter(None, map(_ERROR_CODES.get, error_types)), None)
        code = known_code or classify_error(message, result.get("api_error_status"))
        self.fail(message, code or _FALLBACK_ERROR_CODES.get(error_types[-1]))


def _extract_text(content: str | list[Event]) -> str:
    return content if isinstance(content, str) else " ".join(block.get("text", "") for block in content)


def _parse_usage(result: Event) -> Usage:
    """Prefer `modelUsage`, which covers the entire call. `usage` may cover only its last segment."""
    if models := [as_dict(model) for model in as_dict(result.get("modelUsage")).values()]:
        keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    else:
        models = [as_dict(result.get("usage"))]
        keys = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    uncached_input, output = (sum_token_counts(model.get(key) for model in models) for key in keys[:2])
    cache_read, cache_write = (sum_token_counts(model.get(key, 0) for model in models) for key in keys[2:])
    is_cost_known = all(model.get("costBasis") != "unknown" for model in models)
    cost = result.get("total_cost_usd") if is_cost_known else None
    return receipt(
        inputs=[uncached_input, cache_read, cache_write],
        outputs=[output],
        cache_read=cache_read,
        cache_write=cache_write,
        cost=cost,
    )


class Claude(Engine):
    name = "claude"
    install = "npm install -g @anthropic-ai/claude-code@latest"
    sign_in_hint = "run `claude` and enter /login, or set ANTHROPIC_API_KEY"
    tested = "2.1.358"
    oldest = "2.1.121"
    provider = "anthropic"
    credentials = (*_KEY_VARIABLES, "ANTHROPIC_CUSTOM_HEADERS")
    variables = ("ANTHROPIC_BASE_URL", "ANTHROPIC_*MODEL", "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "API_TIMEOUT_MS")
    transcript = ClaudeTranscript

    def narrate(self, event: Event) -> list[LogEntry] | None:
        match event:
            case {"type": "assistant", "error": str(), "message": {"content": blocks}}:
                return [failed(_extract_text(blocks))]
            case {"type": "assistant", "message": {"content": blocks}}:
                return [
                    said(block["text"]) if block["type"] == "text" else used(block["name"], block["input"])
                    for block in blocks
                    if block["type"] in ("text", "tool_use")
                ]
            case {"type": "user", "message": {"content": blocks}}:
                return [failed(_extract_text(b["content"])) for b in blocks if as_dict(b).get("is_error")]
            case {"type": "system", "subtype": "api_retry"}:
                return [failed(f"retrying after an error: {event['error']}")]
            case {"type": "result", "subtype": subtype, "is_error": True}:
                return [failed(event.get("result") or "; ".join(event.get("errors", ())) or subtype)]
            case {"type": "system" | "result", "subtype": _} | {"rate_limit_info": _}:
                return []
            case {"uuid": _, "session_id": _}:  # Various progress events.
                return []
        return None

    def identify(self, model: str | None) -> tuple[str | None, str | None]:
        family = re.search(r"opus|sonnet|haiku", model or "")
        return self.provider, family[0] if family else None

    def user_paths(self, environment: Environment) -> tuple[Path, ...]:
        home = user_folder(environment, "HOME", "")
        return _get_config_directory(environment), home / ".claude", home / ".claude.json"

    def logins(self, environment: Environment, model: str | None) -> tuple[Login, ...]:
        if any(map(environment.get, _KEY_VARIABLES)):
            return ()  # A key takes precedence over the login.
        user_path = _get_config_directory(environment) / ".credentials.json"
        return (Login(user_path, ".credentials.json", ("claudeAiOauth",)),)

    def private_environment(self, home: Path) -> dict[str, str]:
        # On macOS the login is in the keychain, under a name that depends on CLAUDE_CONFIG_DIR.
        return {} if sys.platform == "darwin" else {"CLAUDE_CONFIG_DIR": str(home)}

    def launch(self, call: Call) -> Launch:
        request = call.request
        refuse_rules(request, except_for=("edit", "shell"))
        args = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        args += ["--no-session-persistence", "--disable-slash-commands", "--permission-mode", "dontAsk"]
        args += ["--tools", ",".join(native_tools(request, TOOLS))]
        args += ["--settings", json.dumps(_build_settings(call))]
        if request.repository_settings:
            args += ["--setting-sources", "project,local"]
        else:
            args += ["--setting-sources", "", "--strict-mcp-config"]
        if request.lane.model:
            args += ["--model", request.lane.model]
        if request.system:
            args += ["--append-system-prompt-file", str(call.home / "system.txt")]
        if schema := to_portable_schema(request.result_schema):
            args += ["--json-schema", json.dumps(schema)]
        # `client_composed` disables the interpretation of `/command` and `@path` in the prompt.
        message = {"role": "user", "content": call.prompt(native_schema=bool(schema))}
        stdin = json.dumps({"type": "user", "client_composed": True, "message": message}) + "\n"
        env = {**_FIXED_ENVIRONMENT, "CLAUDE_CODE_TMPDIR": str(call.home)}
        return Launch(args, stdin, env, {"system.txt": request.system} if request.system else {})


def _build_settings(call: Call) -> dict[str, Any]:
    """Build `--settings`. Working directories are readable by default; bare `Read` or `Edit` allows more."""
    request, allow = call.request, []
    if "edit" in request.tools:
        default_globs = ["./**", *(f"/{directory}/**" for directory in call.writable)]
        globs = [f"./{glob}" for glob in get_rule_patterns(request, "edit")] or default_globs
        allow += [f"Edit({glob})" for glob in globs]
    if "shell" in request.tools:
        allow += [f"Bash({pattern})" for pattern in get_rule_patterns(request, "shell")] or ["Bash"]
    if "web" in request.tools:
        allow += TOOLS["web"]
    settings: dict[str, Any] = {
        "permissions": {"allow": allow, "additionalDirectories": list(map(str, call.writable))}
    }
    if rules := get_rule_patterns(request, "shell"):
        source = Path(__file__).with_name("shell_hook.py").read_text()
        hook_command = shlex.join([os.path.realpath(sys.executable), "-IS", "-c", source, *rules])
        hook = {"type": "command", "command": f"{hook_command} || exit 2"}
        settings["hooks"] = {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}
    return {**settings, "sandbox": {"enabled": False}} if call.confined else settings


def _get_config_directory(environment: Environment) -> Path:
    return user_folder(environment, "CLAUDE_CONFIG_DIR", ".claude")
