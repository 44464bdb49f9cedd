"""The engine adapter for OpenCode. Model names have the form `provider/model`."""

import json
import os
import re
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.builtin import preload
from sealrun.adapters.engines.builtin.opencode_settings import (
    expand_file_references,
    get_config_directory,
    get_data_directory,
    load_user_settings,
)
from sealrun.adapters.engines.engine import Call, Engine, Environment, Launch, as_dict, user_folder
from sealrun.adapters.engines.error_patterns import classify_error
from sealrun.adapters.engines.logins import Login, find_secrets
from sealrun.adapters.engines.notes import LogEntry, failed, said, used
from sealrun.adapters.engines.tools import cannot, get_rule_patterns, native_tools, refuse_rules
from sealrun.adapters.engines.transcript import (
    TRUNCATION_MESSAGE,
    Event,
    Transcript,
    receipt,
    sum_costs,
    sum_token_counts,
)
from sealrun.contracts.attempt import EngineRequest, Tool

TOOLS: dict[Tool, tuple[str, ...]] = {
    "read": ("read",),
    "search": ("grep", "glob"),
    "edit": ("edit", "write", "apply_patch"),
    "shell": ("bash",),
    "web": ("webfetch", "websearch"),
}
_DISABLED_FEATURES = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS")
_KEY_VARIABLES = {
    "google": ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    "github-copilot": ("GITHUB_TOKEN",),
}
_COMMON_PROVIDERS = ("opencode", "anthropic", "openai", "google", "xai", "openrouter")
_MAX_STREAM_ERRORS = 2
_PLUGIN_SOURCE = 'import "../../../preload.cjs";\nexport const Sealrun = async () => ({});\n'


class OpenCodeTranscript(Transcript):
    def __init__(self, request: EngineRequest) -> None:
        super().__init__(request)
        self.steps: list[Event] = []
        self.stream_error_count = 0
        self.logged_cause = ""
        """The cause logged on stderr, for an error event whose message is only "Unexpected server error"."""

    def read(self, event: Event) -> None:
        match event.get("type"):
            case "step_start":
                self.interrupt()
            case "text":
                self.interrupt()
                self.say(event["part"]["text"])
            case "tool_use" if event["part"]["state"]["status"] == "completed":
                self.check_tools([event["part"]["tool"]], [*native_tools(self.request, TOOLS), "invalid"])
            case "step_finish":
                self._read_step(event["part"])
            case "error":
                self._read_failure(event["error"]["name"], as_dict(event["error"].get("data")))

    def read_stderr(self, line: str) -> None:
        """Limit retries. OpenCode retries for over a minute, has no setting for it, and only logs them."""
        if "ModelNotFoundError" in line:
            self.logged_cause = "the model was not found, or its provider has no key or login"
        elif 'message="stream error"' in line:
            self.stream_error_count += 1
            reason = line.partition(" error.error=")[2].strip('"') or line
            if self.stream_error_count >= _MAX_STREAM_ERRORS:
                self.abort(reason, classify_error(reason) or "TRANSIENT")

    def exited(self, code: int) -> None:
        if self.logged_cause and self.error and self.error.code == "UNKNOWN":
            self.error = None
            self.fail(self.logged_cause, "MODEL_UNAVAILABLE")

    def _read_step(self, step: Event) -> None:
        self.steps.append(step)
        self.stream_error_count = 0
        tokens = [as_dict(step.get("tokens")) for step in self.steps]
        uncached_input, output, reasoning = (
            sum_token_counts(t.get(key) for t in tokens) for key in ("input", "output", "reasoning")
        )
        cache_read, cache_write = (
            sum_token_counts(as_dict(t.get("cache")).get(key) for t in tokens) for key in ("read", "write")
        )
        # A step without usage data reports zeros, which would make the sum too low.
        is_usage_complete = all(t.get("input") or t.get("output") for t in tokens)
        self.usage = receipt(
            inputs=[uncached_input if is_usage_complete else None, cache_read, cache_write],
            outputs=[output, reasoning],
            cache_read=cache_read,
            cache_write=cache_write,
            cost=sum_costs(step.get("cost") for step in self.steps),
        )
        match step["reason"]:
            case "stop":
                self.finish()
            case "tool-calls":
                self.interrupt()
            case "length":
                self.abort(TRUNCATION_MESSAGE, "TRUNCATED")
            case "unknown":  # OpenCode would retry immediately and indefinitely.
                self.abort("the model's stream ended without a finish reason", "TRANSIENT")
            case reason:
                self.abort(f"the turn stopped early: {reason}", "BAD_RESULT")

    def _read_failure(self, name: str, data: Event) -> None:
        self.ended = True
        message = f"{name}: {data.get('message', '')}"
        error_text = f"{message} {data.get('responseBody', '')}"
        self.fail(
            message,
            "AUTH" if name == "ProviderAuthError" else classify_error(error_text, data.get("statusCode")),
        )


class OpenCode(Engine):
    name = "opencode"
    install = "npm install -g opencode-ai@latest"
    sign_in_hint = "run `opencode auth login`, or set your provider's API key"
    tested = "1.19.5"
    oldest = "1.1.1"
    droppings = tuple(f".opencode/{name}" for name in (".gitignore", "node_modules/**", "package*.json"))
    transcript = OpenCodeTranscript

    def narrate(self, event: Event) -> list[LogEntry] | None:
        match event:
            case {"type": "text", "part": part}:
                return [said(part["text"])]
            case {"type": "tool_use", "part": {"tool": tool, "state": state}}:
                return [used(tool, state["input"]), *([failed(state["error"])] if "error" in state else [])]
            case {"type": "error", "error": {"name": name} as error}:
                return [failed(f"{name}: {as_dict(error.get('data')).get('message', '')}")]
            case {"type": "step_finish", "part": {"reason": reason}} if reason not in ("stop", "tool-calls"):
                return [failed(f"the turn stopped early: {reason}")]
            case {"sessionID": _, "part": _}:
                return []
        return None

    def identify(self, model: str | None) -> tuple[str | None, str | None]:
        return (model.partition("/")[0].strip() or None if model and "/" in model else None), None

    def user_paths(self, environment: Environment) -> tuple[Path, ...]:
        home = user_folder(environment, "HOME", "")
        return get_data_directory(environment), get_config_directory(environment), home / ".opencode"

    def logins(self, environment: Environment, model: str | None) -> tuple[Login, ...]:
        provider = self._get_provider(environment, model)
        included_keys = (provider,) if provider else None
        user_path = get_data_directory(environment) / "auth.json"
        return (Login(user_path, "data/opencode/auth.json", included_keys),)

    def secret_names(self, environment: Environment, model: str | None) -> tuple[str, ...]:
        """Return the key variables of the model's provider. Without one, OpenCode selects by the keys set."""
        names: list[str] = []
        user_providers = load_user_settings(environment)["provider"]
        for provider in self._list_providers(environment, model):
            settings = as_dict(user_providers.get(provider))
            names += _KEY_VARIABLES.get(provider, [f"{_get_variable_prefix(provider)}_API_KEY"])
            names += [*re.findall(r"\{env:(\w+)\}", json.dumps(settings)), *map(str, settings.get("env", ()))]
        return tuple(names)

    def inherited(self, environment: Environment, model: str | None) -> dict[str, str]:
        url_variables = {
            f"{_get_variable_prefix(provider)}_BASE_URL"
            for provider in self._list_providers(environment, model)
        }
        urls = {name: value for name, value in environment.items() if name in url_variables}
        return super().inherited(environment, model) | urls

    def private_environment(self, home: Path) -> dict[str, str]:
        directories = {
            f"XDG_{kind.upper()}_HOME": str(home / kind) for kind in ("config", "data", "state", "cache")
        }
        return {**directories, "HOME": str(home)}

    def launch(self, call: Call) -> Launch:
        request = call.request
        refuse_rules(request, except_for=("edit",))
        user_settings = load_user_settings(call.environment)
        model = request.lane.model or user_settings["model"]
        provider = self._get_provider(call.environment, request.lane.model)
        if model and not provider:
            raise cannot(request, f"find the model {model!r}", "write it as provider/model")
        # OpenCode always runs the plugins of its start directory, so start it elsewhere if there may be any.
        starts_outside_project = not request.repository_settings and any(
            map(_has_repository_settings, call.project_directories.values())
        )
        start_directory = call.home / "start" if starts_outside_project else call.cwd
        location_instruction = (
            f"The project is in {call.cwd}. Use absolute paths, and run commands there."
            if starts_outside_project
            else None
        )
        providers = {
            name: expand_file_references(provider_settings, call)
            for name, provider_settings in user_settings["provider"].items()
            if provider in (name, None)
        }
        config = {
            **dict.fromkeys(("snapshot", "formatter", "lsp", "autoupdate"), False),
            "share": "disabled",
            "provider": providers,
            "instructions": [str(call.home / "system.txt")],
            # Restrict the default agent, because an unknown agent name falls back to it.
            "agent": {"build": {"permission": _build_permissions(call, start_directory)}},
        }
        args = ["run", "--format", "json", "--agent", "build", "--title", "sealrun"]
        args += ["--dir", str(start_directory)]
        args += ["--print-logs", "--log-level", "ERROR", *(["--model", model] if model else [])]
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED_FEATURES}
        env |= {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "PWD": str(start_directory)}
        if not request.repository_settings:
            env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        system_text = "\n\n".join(filter(None, (request.system, location_instruction)))
        files: dict[str, str | Path] = {"system.txt": system_text, "start/.keep": ""}
        files |= _build_cache_files(call)
        files |= {"preload.cjs": preload.SCRIPT, "config/opencode/plugins/sealrun.js": _PLUGIN_SOURCE}
        return Launch(args, call.prompt(), env, files, secrets=tuple(find_secrets(providers)))

    def _get_provider(self, environment: Environment, model: str | None) -> str | None:
        return self.identify(model or load_user_settings(environment)["model"])[0]

    def _list_providers(self, environment: Environment, model: str | None) -> list[str]:
        provider = self._get_provider(environment, model)
        return [provider] if provider else [*_COMMON_PROVIDERS, *load_user_settings(environment)["provider"]]


def _get_variable_prefix(provider: str) -> str:
    return re.sub(r"\W", "_", provider).upper()


def _build_cache_files(call: Call) -> dict[str, str | Path]:
    """Return files that stop each call from downloading the user's cached files and the plugin library."""
    cache = user_folder(call.environment, "XDG_CACHE_HOME", ".cache")
    names = ("opencode/models.json", "opencode/bin/rg")
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    return {
        **{f"cache/{name}": cache / name for name in names if (cache / name).exists()},
        "config/opencode/node_modules/.keep": "",
        "config/opencode/package-lock.json": json.dumps(lock),
    }


def _build_permissions(call: Call, start_directory: Path) -> dict[str, Any]:
    """Build the permission rules. The last matching key takes precedence, so the order matters."""
    request = call.request
    allowed: dict[str, Any] = {"*": "deny", **dict.fromkeys(native_tools(request, TOOLS), "allow")}
    if globs := get_rule_patterns(request, "edit"):
        root = _find_worktree_root(call, start_directory)
        rules = {os.path.relpath(call.cwd / _convert_glob(request, glob), root): "allow" for glob in globs}
        allowed["edit"] = {"*": "deny", **rules}
    for name in TOOLS["edit"][1:]:
        allowed.pop(name, None)  # The key `edit` covers them.
    directory_rules = {f"{directory}/*": "allow" for directory in (call.cwd, *call.writable)}
    return {
        **allowed,
        "external_directory": "allow" if "shell" in request.tools else {"*": "deny", **directory_rules},
    }


def _convert_glob(request: EngineRequest, glob: str) -> str:
    """Convert `glob`. OpenCode's `*` also matches a slash, so only a file or a directory tree is exact."""
    if re.search(r"[*?\[{]", glob.removesuffix("/**")):
        raise cannot(
            request, f"enforce the rule 'edit({glob})'", "name a file or 'directory/**', or use 'writes'"
        )
    return glob.removesuffix("*")


def _find_worktree_root(call: Call, start_directory: Path) -> Path:
    directories = (start_directory, *start_directory.parents)
    return next(
        (d for d in directories if os.path.lexists(call.project_directories.get(d, d) / ".git")), Path("/")
    )


def _has_repository_settings(cwd: Path) -> bool:
    return any(os.path.lexists(cwd / name) for name in (".opencode", "opencode.json", "opencode.jsonc"))
