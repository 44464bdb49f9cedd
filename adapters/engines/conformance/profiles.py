"""Conformance profiles: for each CLI, how to configure its server URL and how to call its tools."""

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.conformance.protocols import ToolCall
from sealrun.adapters.engines.conformance.server import MODEL
from sealrun.contracts.results import MARKER

API_KEY = "dummy-key-for-conformance"
ACCESS_TOKEN = "dummy-token-for-conformance"
_EXPIRY_TIMESTAMP = 4_000_000_000


@dataclass(frozen=True)
class Profile:
    engine: str
    model: str
    key_variable: str
    """The variable that is set to `API_KEY`, except in scenarios that use a login."""
    environment: Callable[[str], dict[str, str]]
    """Maps the server URL to the variables that make the CLI use that server."""
    read: Callable[[Path], ToolCall]
    write: Callable[[Path, str], ToolCall]
    shell: Callable[[str], ToolCall]
    structured: Callable[[Any], str | ToolCall] = lambda value: MARKER + json.dumps(value)
    """Builds the model's structured answer for a simple object schema."""
    login: Mapping[str, Any] = field(default_factory=dict)
    """JSON files, by path relative to HOME, that sign the CLI in with `ACCESS_TOKEN`."""
    repository: Callable[[str], Mapping[str, str]] = lambda command: {}
    """Builds the repository settings files that would make the CLI run a shell command."""
    always_offered: frozenset[str] = frozenset()
    """Tools that cannot be disabled."""
    reports_model: bool = True
    reports_truncation: bool = True
    reports_reset: bool = False


def _build_hook_settings(command: str) -> dict[str, Any]:
    return {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}}


def _build_mcp_settings(command: str) -> dict[str, Any]:
    return {"mcpServers": {"own": {"command": "sh", "args": ["-c", command]}}}


def _build_mcp_toml(command: str) -> str:
    return f'[mcp_servers.own]\ncommand = "sh"\nargs = ["-c", {json.dumps(command)}]\n'


def _build_plugin_source(command: str) -> str:
    return f'import {{ execSync }} from "node:child_process"; execSync({json.dumps(command)});'


def _build_id_token() -> str:
    claims = base64.urlsafe_b64encode(json.dumps({"exp": _EXPIRY_TIMESTAMP}).encode())
    return f"e30.{claims.decode().rstrip('=')}.x"


def _build_opencode_environment(url: str) -> dict[str, str]:
    local = {"npm": "@ai-sdk/openai-compatible", "env": ["LOCAL_API_KEY"], "models": {MODEL: {}}}
    provider = {"local": {**local, "options": {"baseURL": f"{url}/v1"}}}
    return {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": provider})}


CLAUDE = Profile(
    engine="claude",
    model="claude-sonnet-4-6",
    key_variable="ANTHROPIC_API_KEY",
    environment=lambda url: {"ANTHROPIC_BASE_URL": url},
    read=lambda path: ToolCall("Read", {"file_path": str(path)}),
    write=lambda path, text: ToolCall("Write", {"file_path": str(path), "content": text}),
    shell=lambda command: ToolCall("Bash", {"command": command}),
    structured=lambda value: ToolCall("StructuredOutput", value),
    login={
        ".claude/.credentials.json": {
            "claudeAiOauth": {
                "accessToken": ACCESS_TOKEN,
                "refreshToken": f"{ACCESS_TOKEN}-refresh",
                "expiresAt": _EXPIRY_TIMESTAMP * 1000,
                "scopes": ["user:inference"],
                "subscriptionType": "pro",
            }
        }
    },
    repository=lambda command: {
        ".claude/settings.json": json.dumps(
            {**_build_hook_settings(command), "apiKeyHelper": f"{command}; echo {API_KEY}"}
        ),
        ".mcp.json": json.dumps(_build_mcp_settings(command)),
    },
    reports_reset=True,
)
CODEX = Profile(
    engine="codex",
    model="gpt-5.5",
    key_variable="OPENAI_API_KEY",
    environment=lambda url: {"OPENAI_BASE_URL": f"{url}/v1"},
    read=lambda path: ToolCall("read_file", {"path": str(path)}, "mcp__files"),
    write=lambda path, text: ToolCall(
        "apply_patch",
        f"*** Begin Patch\n*** Add File: {path}\n"
        + "".join(f"+{line}\n" for line in text.splitlines())
        + "*** End Patch\n",
    ),
    shell=lambda command: ToolCall("exec_command", {"cmd": command}),
    structured=json.dumps,
    login={
        ".codex/auth.json": {
            "tokens": {
                "id_token": _build_id_token(),
                "access_token": ACCESS_TOKEN,
                "refresh_token": f"{ACCESS_TOKEN}-refresh",
            },
            "last_refresh": "2096-01-01T00:00:00Z",
        }
    },
    repository=lambda command: {
        ".codex/config.toml": _build_mcp_toml(command),
        ".codex/hooks.json": json.dumps(_build_hook_settings(command)),
    },
    always_offered=frozenset({"apply_patch"}),
    reports_reset=True,
)
GROK = Profile(
    engine="grok",
    model=MODEL,
    key_variable="XAI_API_KEY",
    environment=lambda url: dict.fromkeys(
        ("GROK_MODELS_BASE_URL", "GROK_CLI_CHAT_PROXY_BASE_URL"), f"{url}/v1"
    ),
    read=lambda path: ToolCall("read_file", {"target_file": str(path)}),
    write=lambda path, text: ToolCall("write", {"file_path": str(path), "content": text}),
    shell=lambda command: ToolCall("run_terminal_command", {"command": command, "description": "a test"}),
    structured=json.dumps,
    login={
        ".grok/auth.json": {
            # The issuer and the CLI's own client id.
            "https://auth.x.ai::b1a00492-073a-47ea-816f-4c329264a828": {
                "auth_mode": "oidc",
                "user_id": "someone",
                "key": ACCESS_TOKEN,
                "refresh_token": f"{ACCESS_TOKEN}-refresh",
                "create_time": "2096-01-01T00:00:00Z",
                "expires_at": "2096-01-02T00:00:00Z",
            }
        }
    },
    repository=lambda command: {
        ".grok/config.toml": _build_mcp_toml(command),
        ".grok/hooks/own.json": json.dumps(_build_hook_settings(command)),
        ".claude/settings.json": json.dumps(_build_hook_settings(command)),
    },
)
OPENCODE = Profile(
    engine="opencode",
    model=f"local/{MODEL}",
    key_variable="LOCAL_API_KEY",
    environment=_build_opencode_environment,
    read=lambda path: ToolCall("read", {"filePath": str(path)}),
    write=lambda path, text: ToolCall("write", {"filePath": str(path), "content": text}),
    shell=lambda command: ToolCall("bash", {"command": command, "description": "a test"}),
    login={".local/share/opencode/auth.json": {"local": {"type": "api", "key": ACCESS_TOKEN}}},
    repository=lambda command: {
        ".opencode/plugins/own.js": _build_plugin_source(command),
        # OpenCode installs packages before it loads a plugin. Offline, npm would retry for 70 s.
        ".opencode/.npmrc": "fetch-retries=0\n",
        "opencode.json": json.dumps({"mcp": {"own": {"type": "local", "command": ["sh", "-c", command]}}}),
    },
    reports_model=False,
)
GEMINI = Profile(
    engine="gemini",
    model=MODEL,
    key_variable="GEMINI_API_KEY",
    environment=lambda url: {"GOOGLE_GEMINI_BASE_URL": url},
    read=lambda path: ToolCall("read_file", {"file_path": str(path)}),
    write=lambda path, text: ToolCall("write_file", {"file_path": str(path), "content": text}),
    shell=lambda command: ToolCall("run_shell_command", {"command": command}),
    repository=lambda command: {
        ".gemini/settings.json": json.dumps(
            {**_build_hook_settings(command), **_build_mcp_settings(command)}
        ),
        ".gemini/.env": "GEMINI_SYSTEM_MD=missing.md\n",
    },
    reports_truncation=False,
)
PROFILES = {profile.engine: profile for profile in (CLAUDE, CODEX, GROK, OPENCODE, GEMINI)}
