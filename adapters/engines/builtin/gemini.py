"""The engine adapter for Google's Gemini CLI."""

import json
import os
import re
from pathlib import Path
from types import MappingProxyType
from typing import Any

from sealrun.adapters.engines.builtin import preload
from sealrun.adapters.engines.builtin.settings import read_settings
from sealrun.adapters.engines.engine import Call, Engine, Environment, Launch, as_dict, user_folder
from sealrun.adapters.engines.error_patterns import classify_error
from sealrun.adapters.engines.logins import Login
from sealrun.adapters.engines.notes import LogEntry, failed, said, used
from sealrun.adapters.engines.prompts import WORD_JOINER, check_size, inert
from sealrun.adapters.engines.tools import cannot, get_rule_patterns, native_tools, refuse_rules
from sealrun.adapters.engines.transcript import (
    Event,
    Transcript,
    find_effective_model,
    receipt,
    sum_token_counts,
)
from sealrun.contracts.attempt import EngineRequest, Tool
from sealrun.contracts.failures import Code

TOOLS: dict[Tool, tuple[str, ...]] = {
    "read": ("read_file",),
    "search": ("grep_search", "glob", "list_directory"),
    "edit": ("write_file", "replace"),
    "shell": ("run_shell_command",),
    "web": ("google_web_search", "web_fetch"),
}
_MAX_PROMPT_BYTES = 8 * 2**20
_HTTP_STATUSES_BY_EXIT_CODE = {
    status % 256: status for status in (401, 402, 403, 408, 429, 500, 502, 503, 504)
}
_TEMPLATE_VARIABLE_PATTERN = re.compile(r"\$(?=\{(AgentSkills|SubAgents|AvailableTools|\w+_ToolName)\})")


class GeminiTranscript(Transcript):
    def __init__(self, request: EngineRequest) -> None:
        super().__init__(request)
        self.tool_names_by_id: dict[str, str] = {}
        self.warning = ""
        self.api_error = ""

    def read(self, event: Event) -> None:
        match event.get("type"):
            case "message" if event["role"] == "assistant":
                self.say(event["content"])
            case "tool_use":
                self.interrupt()
                self.tool_names_by_id[event["tool_id"]] = event["tool_name"]
            case "tool_result" if event["status"] == "success":
                self.check_tools([self.tool_names_by_id[event["tool_id"]]], native_tools(self.request, TOOLS))
            case "error":
                self.warning = event["message"]
                if self.answered:
                    self.fail(self.warning)
            case "result":
                self._read_result(event)

    def exited(self, code: int) -> None:
        """After an API error, the exit code is the HTTP status modulo 256."""
        if self.api_error and code in _HTTP_STATUSES_BY_EXIT_CODE:
            self.error = None
            self.fail(self.api_error, status=_HTTP_STATUSES_BY_EXIT_CODE[code])
        elif code == 41:
            self.fail("no API key or usable login; set GEMINI_API_KEY, or run `gemini` and sign in", "AUTH")

    def _read_result(self, result: Event) -> None:
        self.ended = True
        stats = as_dict(result.get("stats"))
        self.model = find_effective_model(self.request.lane.model, stats.get("models"))
        input_tokens, output_tokens, total_tokens = (
            sum_token_counts([stats.get(f"{kind}_tokens")]) for kind in ("input", "output", "total")
        )
        if input_tokens is not None and output_tokens is not None:
            # Reasoning tokens are counted only in the total.
            billed_output_tokens = max(output_tokens, (total_tokens or 0) - input_tokens)
            self.usage = receipt(
                inputs=[input_tokens], outputs=[billed_output_tokens], cache_read=stats.get("cached")
            )
        if result["status"] == "success" and not self.warning:
            self.finish()
        elif "error" in result:
            if not total_tokens:  # `stats` then names the requested model.
                self.model = None
            # Strip the hint that follows the server's message: it mentions a quota after any 429.
            self.api_error = result["error"]["message"].partition("\nPlease wait and try again")[0]
            self.fail(self.api_error, "TRANSIENT" if "Error: terminated]" in self.api_error else None)
        else:
            default_code: Code = "TRANSIENT" if "finish reason" in self.warning else "BAD_RESULT"
            self.fail(
                self.warning or "the CLI reported an error", classify_error(self.warning) or default_code
            )


class Gemini(Engine):
    name = "gemini"
    install = "npm install -g @google/gemini-cli@latest"
    sign_in_hint = "run `gemini` and choose a login method, or set GEMINI_API_KEY"
    tested = "0.72.0"
    oldest = "0.11.0"
    provider = "google"
    credentials = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    variables = ("GOOGLE_*_BASE_URL", "GOOGLE_CLOUD_*", "GOOGLE_GENAI_USE_VERTEXAI", "GEMINI_MODEL")
    pieces = MappingProxyType({"message": "content"})
    transcript = GeminiTranscript

    def narrate(self, event: Event) -> list[LogEntry] | None:
        match event:
            case {"type": "message", "role": "assistant", "content": text}:
                return [said(text, more=bool(event.get("delta")))]
            case {"type": "tool_use", "tool_name": tool, "parameters": arguments}:
                return [used(tool, arguments)]
            case {"type": "tool_result" | "result", "error": {"message": message}}:
                return [failed(message)]
            case {"type": "error", "message": message}:
                return [failed(message)]
            case {"type": "init" | "message" | "tool_result" | "result", "timestamp": _}:
                return []
        return None

    def identify(self, model: str | None) -> tuple[str | None, str | None]:
        family = re.match(r"gemini-\d+(\.\d+)?", model or "")
        return self.provider, family[0] if family else None

    def user_paths(self, environment: Environment) -> tuple[Path, ...]:
        return _get_config_directory(environment), user_folder(environment, "HOME", "") / ".gemini"

    def logins(self, environment: Environment, model: str | None) -> tuple[Login, ...]:
        return (_get_login(environment),) if self._select_auth_type(environment) == "oauth-personal" else ()

    def has_credentials(self, environment: Environment) -> bool:
        return bool(_read_api_key(environment)) or super().has_credentials(environment)

    def private_environment(self, home: Path) -> dict[str, str]:
        return {"GEMINI_CLI_HOME": str(home), "GEMINI_CLI_NO_RELAUNCH": "true"}

    def launch(self, call: Call) -> Launch:
        request = call.request
        refuse_rules(request, except_for=("shell",))
        prompt = inert(call.prompt(), call.project_directories[call.cwd], "\\@")
        check_size(request, "a prompt", len(prompt.encode()), _MAX_PROMPT_BYTES)
        args = ["--output-format", "stream-json"]
        if request.lane.model:
            args += ["--model", request.lane.model]
        files = {".gemini/settings.json": json.dumps(self._build_settings(call))}
        env = {"NO_BROWSER": "true"}
        if key := _read_api_key(call.environment):
            env["GEMINI_API_KEY"] = key
        # The preload script restores NODE_OPTIONS, so that the agent's commands do not load the script.
        node_options = json.dumps(call.node_env.get("NODE_OPTIONS", ""))
        files["preload.cjs"] = f"{preload.SCRIPT}process.env.NODE_OPTIONS = {node_options};"
        env["NODE_OPTIONS"] = f"--require {json.dumps(str(call.home / 'preload.cjs'), ensure_ascii=False)}"
        if "shell" in request.tools and not get_rule_patterns(request, "shell"):
            args += ["--approval-mode", "yolo"]  # No rule allows a redirection.
        if request.repository_settings:
            env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        else:
            args.append("--skip-trust")
        if request.system:
            files["system.md"] = _TEMPLATE_VARIABLE_PATTERN.sub(f"${WORD_JOINER}", request.system)
            env["GEMINI_SYSTEM_MD"] = str(call.home / "system.md")
        return Launch(args, prompt, env, files, secrets=(key,), blanked=_list_repository_variables(call))

    def _build_settings(self, call: Call) -> dict[str, Any]:
        return {
            "security": {"auth": {"selectedType": self._select_auth_type(call.environment)}},
            "privacy": {"usageStatisticsEnabled": False},
            # A retry would append its text to that of the failed request, with no delimiter.
            "general": {"enableAutoUpdate": False, "maxAttempts": 1},
            "advanced": {"ignoreLocalEnv": True},
            "experimental": {"enableAgents": False},
            "skills": {"enabled": call.request.repository_settings},
            "context": {
                "includeDirectories": list(map(str, call.writable)),
                "includeDirectoryTree": "search" in call.request.tools,
                "fileFiltering": {"enableRecursiveFileSearch": False},
            },
            "tools": {"core": _list_core_tools(call.request)},
        }

    def _select_auth_type(self, environment: Environment) -> str:
        if environment.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            return "vertex-ai"
        settings = read_settings(_get_config_directory(environment) / "settings.json")
        security = as_dict(settings.get("security"))
        is_oauth_selected = as_dict(security.get("auth")).get("selectedType") == "oauth-personal"
        prefers_oauth = is_oauth_selected or not _read_api_key(environment)
        return "oauth-personal" if prefers_oauth and _get_login(environment).read() else "gemini-api-key"


def _list_core_tools(request: EngineRequest) -> list[str]:
    """Build `tools.core`, which both enables and approves tools. Its shell rules match by prefix."""
    names = native_tools(request, TOOLS)
    if rules := get_rule_patterns(request, "shell"):
        names.remove("run_shell_command")
    for rule in rules:
        if not re.fullmatch(r"[^*?()$]+ \*", rule):
            raise cannot(request, f"enforce the rule 'shell({rule})'", "write it as 'shell(command *)'")
        names.append(f"run_shell_command({rule.removesuffix(' *')})")
    return names


def _list_repository_variables(call: Call) -> tuple[str, ...]:
    """Return the names set in `.gemini/.env` files. Gemini always loads those, but overrides no variable."""
    if call.request.repository_settings:
        return ()
    directories = (
        call.project_directories.get(directory, directory) for directory in (call.cwd, *call.cwd.parents)
    )
    user_env_file = _get_config_directory(call.environment) / ".env"
    paths = [
        path
        for directory in directories
        if (path := directory / ".gemini/.env") != user_env_file and os.path.isfile(path)
    ]
    text = "\n".join(path.read_text(errors="replace") for path in paths)
    return tuple(re.findall(r"(?<![\w.-])[\w.-]+(?=\s*[=:])", text, re.ASCII))


def _get_login(environment: Environment) -> Login:
    return Login(_get_config_directory(environment) / "oauth_creds.json", ".gemini/oauth_creds.json")


def _read_api_key(environment: Environment) -> str:
    """Return GEMINI_API_KEY from `environment`, or else from the user's `.gemini/.env`."""
    path = _get_config_directory(environment) / ".env"
    text = path.read_text(errors="replace") if path.is_file() else ""
    key_match = re.search(r"""^\s*(?:export +)?GEMINI_API_KEY *= *["']?([\w.-]+)""", text, re.MULTILINE)
    return environment.get("GEMINI_API_KEY") or (key_match[1] if key_match else "")


def _get_config_directory(environment: Environment) -> Path:
    return Path(environment.get("GEMINI_CLI_HOME") or user_folder(environment, "HOME", "")) / ".gemini"
