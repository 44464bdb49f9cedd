"""The engine adapter for xAI's Grok CLI."""

import json
import re
from pathlib import Path
from types import MappingProxyType

from sealrun.adapters.engines.builtin.schemas import to_portable_schema
from sealrun.adapters.engines.engine import Call, Engine, Environment, Launch, as_dict, user_folder
from sealrun.adapters.engines.error_patterns import classify_error
from sealrun.adapters.engines.logins import Login
from sealrun.adapters.engines.notes import LogEntry, failed, said, used
from sealrun.adapters.engines.prompts import WORD_JOINER, check_size, inert
from sealrun.adapters.engines.tools import get_rule_patterns, native_tools, refuse_rules
from sealrun.adapters.engines.transcript import (
    TRUNCATION_MESSAGE,
    Event,
    Transcript,
    find_effective_model,
    receipt,
)
from sealrun.contracts.attempt import Tool, UnknownUsage

TOOLS: dict[Tool, tuple[str, ...]] = {
    "read": ("read_file",),
    "search": ("grep", "list_dir"),
    "edit": ("search_replace", "write"),
    "shell": ("run_terminal_cmd",),
    "web": ("web_search", "web_fetch"),
}
_FIXED_ENVIRONMENT = {
    "GROK_DISABLE_AUTOUPDATER": "1",
    # A retry would append its text to that of the failed request, with no delimiter.
    **dict.fromkeys(("GROK_MAX_RETRIES", "GROK_TURN_TRANSIENT_RETRY"), "0"),
    **dict.fromkeys(("GROK_TELEMETRY_ENABLED", "GROK_MEMORY"), "0"),
    **dict.fromkeys(("GROK_TURN_SUMMARY", "GROK_TITLE_REFRESH"), "0"),
    **dict.fromkeys(("GROK_MANAGED_MCPS_ENABLED", "GROK_SESSION_SEARCH"), "0"),
}
_MAX_ARGUMENT_BYTES = 128 * 1024 - 100


class GrokTranscript(Transcript):
    spans_lines = True
    is_usage_incomplete = False

    def read(self, event: Event) -> None:
        match event.get("type"):
            case "available_commands":
                offered = [name.replace("_command", "_cmd") for name in event.get("tools", ())]
                self.check_tools(offered, native_tools(self.request, TOOLS))
            case "text":
                self.say(event["data"])
            case "usage":
                self.is_usage_incomplete |= not event.get("usage")
            case "tool_call":
                self.interrupt()
            case "error":
                self._read_failure(event["message"])
            case "end":
                self._read_end(event)
            case None if "stopReason" in event:
                self.say(event.get("text", ""))
                self._read_end(event)

    def _read_end(self, event: Event) -> None:
        self.ended = True
        self.model = find_effective_model(self.request.lane.model, event.get("modelUsage"))
        usage = as_dict(event.get("usage"))
        cache_read = usage.get("cache_read_input_tokens", 0)
        cache_write = usage.get("cache_creation_input_tokens", 0)
        self.usage = receipt(
            inputs=[usage.get("input_tokens"), cache_read, cache_write],
            outputs=[usage.get("output_tokens")],
            cache_read=cache_read,
            cache_write=cache_write,
            cost=None if event.get("cost_is_partial") else event.get("total_cost_usd"),
        )
        if self.is_usage_incomplete or event.get("usage_is_incomplete") or usage.get("usage_is_incomplete"):
            self.usage = UnknownUsage()
        if event["stopReason"] == "max_tokens":
            return self.fail(TRUNCATION_MESSAGE, "TRUNCATED")
        if event["stopReason"] != "end_turn":
            return self.fail(f"the turn stopped early: {event['stopReason']}", "BAD_RESULT")
        if event.get("structuredOutputError"):
            return self.fail(str(event["structuredOutputError"]), "BAD_RESULT")
        if event.get("structuredOutput") is not None and self.request.result_schema is not None:
            self.structured = (event["structuredOutput"],)
        return self.finish()

    def _read_failure(self, message: str) -> None:
        self.ended = True
        status = re.search(r'"http_status": (\d+)|Unauthorized \((401)\)', message)
        if "max_tokens_truncation" in message:
            self.fail(TRUNCATION_MESSAGE, "TRUNCATED")
        elif "unknown model id" in message:
            self.fail(f"{message} This also occurs if the model list is unreachable.", "MODEL_UNAVAILABLE")
        elif "empty response from model" in message:
            self.fail(message, "BAD_RESULT")
        else:
            self.fail(message, classify_error(message, int(status[1] or status[2]) if status else None))


class Grok(Engine):
    name = "grok"
    install = "npm install -g @xai-official/grok@latest"
    sign_in_hint = "run `grok login`, or set XAI_API_KEY"
    tested = "1.0.41"
    oldest = "1.0.0"
    provider = "xai"
    credentials = ("XAI_API_KEY", "GROK_CODE_XAI_API_KEY", "GROK_DEPLOYMENT_KEY")
    variables = ("GROK_*_BASE_URL", "GROK_MODELS_LIST_URL", "GROK_DEFAULT_MODEL", "GROK_OIDC_*")
    pieces = MappingProxyType({"text": "data", "thought": "data"})
    transcript = GrokTranscript

    def narrate(self, event: Event) -> list[LogEntry] | None:
        match event:
            case {"type": "text", "data": text}:
                return [said(text, more=True)]
            case {"type": "tool_call", "toolName": tool, "rawInput": arguments}:
                return [used(tool, arguments)]
            case {"type": "tool_call_update", "status": "failed"}:
                texts = (as_dict(part.get("content")).get("text", "") for part in event["content"])
                return [failed(" ".join(texts) or "the tool failed")]
            case {"type": "error", "message": message}:
                return [failed(message)]
            case {"type": "end", "stopReason": reason}:
                return [] if reason == "end_turn" else [failed(f"the turn stopped early: {reason}")]
            case {"type": "available_commands" | "thought" | "tool_call_update" | "usage"}:
                return []
        return None

    def identify(self, model: str | None) -> tuple[str | None, str | None]:
        family = re.match(r"grok-\d+", model or "")
        return self.provider, family[0] if family else None

    def user_paths(self, environment: Environment) -> tuple[Path, ...]:
        return _get_config_directory(environment), user_folder(environment, "HOME", "") / ".grok"

    def programs(self, environment: Environment) -> tuple[Path, ...]:
        return (_get_config_directory(environment) / "bin/grok",)

    def logins(self, environment: Environment, model: str | None) -> tuple[Login, ...]:
        return (Login(_get_config_directory(environment) / "auth.json", ".grok/auth.json"),)

    def private_environment(self, home: Path) -> dict[str, str]:
        # Also set HOME, where Grok reads hooks and permissions from Claude Code's and Cursor's settings.
        return {"HOME": str(home), "GROK_HOME": str(home / ".grok")}

    def launch(self, call: Call) -> Launch:
        request = call.request
        refuse_rules(request, except_for=() if "shell" in request.tools else ("edit",))
        args = ["--prompt-file", str(call.home / "prompt.txt"), "--verbatim", "--no-auto-update"]
        args += ["--output-format", "streaming-json", *_build_tool_arguments(call)]
        env = {**_FIXED_ENVIRONMENT, "GROK_WEB_FETCH": str(int("web" in request.tools))}
        if request.repository_settings:
            env["GROK_FOLDER_TRUST"] = "0"
        if model := request.lane.model:
            args += ["--model", model]
            env["GROK_CONFIG"] = json.dumps({"models": {"session_summary": model}})
        if request.system:
            check_size(request, "a system prompt", len(request.system.encode()), _MAX_ARGUMENT_BYTES)
            args.append(f"--rules={request.system}")
        if schema := to_portable_schema(request.result_schema):
            args += ["--json-schema", json.dumps(schema)]
        prompt = call.prompt(native_schema=bool(schema))
        files: dict[str, str | Path] = {
            "prompt.txt": inert(prompt, call.project_directories[call.cwd], f"@{WORD_JOINER}"),
            # Without this setting, the turn ends at the first tool call that no rule allows.
            ".claude/settings.json": json.dumps({"permissions": {"defaultMode": "dontAsk"}}),
        }
        if (program := self.programs(call.environment)[0]).exists():
            files[".grok/bin/grok"] = program  # Otherwise npm's launcher unpacks the binary for each call.
        return Launch(args, env=env, files=files)


def _build_tool_arguments(call: Call) -> list[str]:
    """Build the tool flags. An empty `--tools` enables every tool, so for none, list one and disallow it."""
    request = call.request
    names = native_tools(request, TOOLS)
    disallowed_tools = ["search_tool", "use_tool", *([] if "read" in request.tools else TOOLS["read"])]
    args = ["--tools", ",".join(names or TOOLS["read"]), "--disallowed-tools", ",".join(disallowed_tools)]
    if "edit" in request.tools:
        default_globs = ["./**", *(f"{directory}/**" for directory in call.writable)]
        globs = [f"./{glob}" for glob in get_rule_patterns(request, "edit")] or default_globs
        args += [f"--allow=Edit({glob})" for glob in globs]
    if "shell" in request.tools:
        args.append("--always-approve")  # No rule allows a redirection.
    else:  # Grok can read any path by default, and these paths contain its credentials.
        args += ["--deny=Read(/proc/**)", f"--deny=Read({call.home}/**)"]
    return [*args, "--allow=WebFetch" if "web" in request.tools else "--disable-web-search"]


def _get_config_directory(environment: Environment) -> Path:
    return user_folder(environment, "GROK_HOME", ".grok")
