"""The engine adapter for OpenAI's Codex CLI."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import MappingProxyType
from typing import Any

from sealrun.adapters.engines.builtin.schemas import to_strict_schema
from sealrun.adapters.engines.engine import Call, Engine, Environment, Launch, as_dict, user_folder
from sealrun.adapters.engines.logins import Login
from sealrun.adapters.engines.notes import LogEntry, failed, said, used
from sealrun.adapters.engines.prompts import check_size
from sealrun.adapters.engines.tools import refuse_rules
from sealrun.adapters.engines.transcript import Event, Transcript, receipt
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.results import parse_json

_FILE_TOOLS = {"read": ("read_file",), "search": ("list_files", "search_files")}
_DISABLED_FEATURES = (
    *("apps", "goals", "image_generation", "model_catalog_lookup", "plugins", "sleep_tool"),
    *("shell_snapshot", "view_image", "unbounded_connection_retries"),
)
_TOOLS_BY_ITEM_TYPE = {"command_execution": "shell", "file_change": "edit", "web_search": "web"}
_MAX_PROMPT_CHARACTERS = 2**20


class CodexTranscript(Transcript):
    last_error = ""
    """The message of the last `error` event. Such events also occur in a successful turn."""

    def read(self, event: Event) -> None:
        match event.get("type"):
            case "item.started" | "item.completed":
                self._read_item(event["item"], event["type"] == "item.completed")
            case "error":
                self.last_error = event["message"]
                self.writing = False  # The preceding text belongs to the failed request.
                if self.answered:
                    self.fail(self.last_error)
            case "turn.completed":
                self._read_completion(as_dict(event.get("usage")))
            case "turn.failed":
                self.ended = True
                self._read_failure(event["error"]["message"])

    def exited(self, code: int) -> None:
        if self.last_error and not self.ended:
            self._read_failure(self.last_error)

    def _read_item(self, item: Event, completed: bool) -> None:
        if item["type"] == "agent_message" and completed:
            self.interrupt()
            self.say(item["text"])
            self.writing &= item.get("phase") != "commentary"
        elif item["type"] == "error":
            if rerouted := re.match(r"model rerouted: \S+ -> (\S+)", item["message"]):
                self.model = rerouted[1]
        elif item["type"] == "mcp_tool_call":
            self.interrupt()
        elif tool := _TOOLS_BY_ITEM_TYPE.get(item["type"]):
            self.interrupt()
            # The shell tool may apply patches, and a failed patch modified nothing.
            if tool != "edit" or (item.get("status") == "completed" and "shell" not in self.request.tools):
                self.check_tools([tool], self.request.tools)

    def _read_completion(self, usage: Event) -> None:
        self.usage = receipt(
            inputs=[usage.get("input_tokens")],
            outputs=[usage.get("output_tokens")],
            cache_read=usage.get("cached_input_tokens"),
            cache_write=usage.get("cache_write_input_tokens"),
        )
        if self.request.result_schema is not None:
            with suppress(SealrunError):
                self.structured = (parse_json(self.pending),)
        self.finish()

    def _read_failure(self, message: str) -> None:
        if "reason: max_output_tokens" in message:
            return self.fail(message, "TRUNCATED")
        self.resets_at = parse_reset_time(message, datetime.now(UTC))
        status = re.match(r"(?:unexpected status|exceeded retry limit, last status:) (\d{3})\b", message)
        return self.fail(message, status=int(status[1]) if status else None)


def parse_reset_time(message: str, now: datetime) -> datetime | None:
    """Parse the quota reset time in `message`. It is in TZ, truncated to the minute, and dateless today."""
    time_match = re.search(
        r"try again at (?:(\w{3} \d+)\w*, (\d{4}) )?(\d+:\d\d [AP]M)", message, re.IGNORECASE
    )
    if not time_match:
        return None
    day = f"{time_match[1]} {time_match[2]}" if time_match[1] else now.strftime("%b %d %Y")
    try:
        parsed_time = datetime.strptime(f"{day} {time_match[3]}", "%b %d %Y %I:%M %p")
    except ValueError:
        return None
    return parsed_time.replace(tzinfo=UTC) + timedelta(minutes=1)


class Codex(Engine):
    name = "codex"
    install = "npm install -g @openai/codex@latest"
    sign_in_hint = "run `codex login`, or set OPENAI_API_KEY"
    tested = "0.177.4"
    oldest = "0.131.0"
    provider = "openai"
    credentials = ("CODEX_API_KEY", "OPENAI_API_KEY")
    variables = ("CODEX_CA_CERTIFICATE",)
    # Stops Codex from creating five SQLite databases for each call.
    shortcuts = MappingProxyType({"CODEX_SQLITE_HOME": os.devnull})
    transcript = CodexTranscript

    def narrate(self, event: Event) -> list[LogEntry] | None:
        match event:
            case {"type": "item.started", "item": {"type": "command_execution", "command": command}}:
                return [used("shell", command)]
            case {"type": "item.started", "item": {"type": "mcp_tool_call"} as item}:
                return [used(item["tool"], item["arguments"])]
            case {"type": "item.completed", "item": item}:
                return list(_describe_completed_item(item))
            case {"type": "error", "message": text} | {"type": "turn.failed", "error": {"message": text}}:
                return [failed(text)]
            case {"type": str(kind)} if kind.startswith(("thread.", "turn.", "item.")):
                return []
        return None

    def identify(self, model: str | None) -> tuple[str | None, str | None]:
        family = re.match(r"gpt-\d+|o\d+", model or "")
        return self.provider, family[0] if family else None

    def user_paths(self, environment: Environment) -> tuple[Path, ...]:
        return _get_config_directory(environment), user_folder(environment, "HOME", "") / ".codex"

    def logins(self, environment: Environment, model: str | None) -> tuple[Login, ...]:
        if environment.get("CODEX_API_KEY"):
            return ()  # CODEX_API_KEY takes precedence over the login.
        return (Login(_get_config_directory(environment) / "auth.json", "auth.json"),)

    def private_environment(self, home: Path) -> dict[str, str]:
        return {"CODEX_HOME": str(home)}

    def launch(self, call: Call) -> Launch:
        request = call.request
        refuse_rules(request)
        args = ["exec", "--json", "--ephemeral", "--skip-git-repo-check"]
        args += ["--sandbox", _select_sandbox_mode(call)]
        files: dict[str, str | Path] = {"config.toml": "\n".join(_format_toml_pairs(_build_config(call)))}
        if _list_file_tools(call):
            files["file_tools.py"] = Path(__file__).with_name("file_tools.py").read_text()
        if request.lane.model:
            args += ["--model", request.lane.model]
        if schema := to_strict_schema(request.result_schema):
            files["schema.json"] = json.dumps(schema)
            args += ["--output-schema", str(call.home / "schema.json")]
        prompt = call.prompt(native_schema=bool(schema))
        check_size(request, "a prompt", len(prompt), _MAX_PROMPT_CHARACTERS, "characters")
        # Codex does not create its helper programs if CODEX_HOME is under TMPDIR.
        env = {"TZ": "UTC0", "TMPDIR": str(call.home / "work")}
        files["work/.keep"] = ""
        key = call.environment.get("OPENAI_API_KEY")
        logins = self.logins(call.environment, None)
        if key and logins and not logins[0].read():
            env["CODEX_API_KEY"] = key
        extra_capabilities = () if "edit" in request.tools else ("apply_patch",)
        return Launch([*args, "-"], prompt, env, files, extra_capabilities)


def _describe_completed_item(item: Event) -> Iterator[LogEntry]:
    match item["type"]:
        case "agent_message":
            yield said(item["text"])
        case "file_change":
            yield from (used(change["kind"], change["path"]) for change in item["changes"])
        case "web_search":
            yield used("web_search", item["query"])
        case "error":
            yield failed(item["message"])
    if item.get("exit_code"):
        yield failed(f"exit code {item['exit_code']} {item['aggregated_output']}")
    elif item.get("status") in ("failed", "declined"):
        yield failed(as_dict(item.get("error")).get("message") or item["status"])


def _select_sandbox_mode(call: Call) -> str:
    """Select `--sandbox`. Codex's cannot nest in Sealrun's; `read-only` rejects patches without starting."""
    if call.confined and {"edit", "shell"} & set(call.request.tools):
        return "danger-full-access"
    return "workspace-write" if "edit" in call.request.tools or _can_shell_write(call) else "read-only"


def _can_shell_write(call: Call) -> bool:
    return "shell" in call.request.tools and call.request.access == "write"


def _list_file_tools(call: Call) -> list[str]:
    """Return the MCP file tools to enable. Codex reads files through its shell, so needs them without one."""
    tools = call.request.tools
    return [] if "shell" in tools else [name for tool in tools for name in _FILE_TOOLS.get(tool, ())]


def _build_config(call: Call) -> dict[str, Any]:
    request, use_repository_settings = call.request, call.request.repository_settings
    # Retries can be bounded only on a provider other than the built-in one.
    provider = {"name": "sealrun", "wire_api": "responses", "requires_openai_auth": True}
    provider |= {"request_max_retries": 0, "stream_max_retries": 1}
    if base_url := call.environment.get("OPENAI_BASE_URL"):
        provider["base_url"] = base_url
    config: dict[str, Any] = {
        "model_provider": "sealrun",
        "model_providers": {"sealrun": provider},
        "approval_policy": "never",
        "cli_auth_credentials_store": "file",
        "check_for_update_on_startup": False,
        "allow_login_shell": False,
        "analytics": {"enabled": False},
        "agents": {"enabled": False},
        "web_search": "live" if "web" in request.tools else "disabled",
        "tools": {"experimental_request_user_input": {"enabled": False}},
        "features": {
            **dict.fromkeys(_DISABLED_FEATURES, False),
            "hooks": use_repository_settings,
            "shell_tool": "shell" in request.tools,
        },
        "shell_environment_policy": {"exclude": list(Codex.credentials)},
        "sandbox_workspace_write": {
            "writable_roots": list(map(str, call.writable)),
            "network_access": True,
            "exclude_slash_tmp": True,
        },
        "projects": {
            str(path): {"trust_level": "trusted" if use_repository_settings else "untrusted"}
            for path in call.project_directories
        },
        "skills": {"bundled": {"enabled": False}},
    }
    if not use_repository_settings:
        config["project_doc_max_bytes"] = 0
        # `$name` in a prompt would insert the skill of that name.
        skills = [{"path": str(path), "enabled": False} for path in _find_skill_files(call)]
        config["skills"] |= {"include_instructions": False, "config": skills}
    if request.system:
        config["developer_instructions"] = request.system
    if names := _list_file_tools(call):
        args = ["-IS", str(call.home / "file_tools.py"), str(call.cwd), *names]
        config["mcp_servers"] = {
            "files": {
                "command": os.path.realpath(sys.executable),
                "args": args,
                "required": True,
                "omit_tools_from": ["deferred"],
            }
        }
    return config


def _find_skill_files(call: Call) -> list[Path]:
    """Return the sandbox paths of the SKILL.md files that Codex would discover."""
    home = user_folder(call.environment, "HOME", "")
    roots = [(home, home, ".agents")]
    roots += [(*pair, name) for pair in call.project_directories.items() for name in (".agents", ".codex")]
    return sorted(
        {
            sandbox_path / path.relative_to(worker_path)
            for sandbox_path, worker_path, name in roots
            for directory in (worker_path / name / "skills", *(worker_path / name).glob("skills/*/"))
            for path in directory.rglob("SKILL.md")
        }
    )


def _format_toml_pairs(values: dict[str, Any]) -> list[str]:
    return [f"{_format_toml_value(key)} = {_format_toml_value(value)}" for key, value in values.items()]


def _format_toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_format_toml_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _get_config_directory(environment: Environment) -> Path:
    return user_folder(environment, "CODEX_HOME", ".codex")
