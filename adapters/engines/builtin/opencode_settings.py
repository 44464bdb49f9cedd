"""Locate the user's OpenCode settings, and extract the subset that is passed to a call."""

import json
import re
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.builtin.settings import parse_settings, read_settings
from sealrun.adapters.engines.engine import Call, Environment, as_dict, user_folder
from sealrun.adapters.engines.tools import cannot


def load_user_settings(environment: Environment) -> dict[str, Any]:
    """Return the user's providers and default model. Plugins, MCP servers and permissions are omitted."""
    paths = [
        get_config_directory(environment) / name
        for name in ("config.json", "opencode.json", "opencode.jsonc")
    ]
    paths += map(Path, filter(None, [environment.get("OPENCODE_CONFIG")]))
    settings: dict[str, Any] = {"provider": {}, "model": _read_last_used_model(environment)}
    for layer in (*map(read_settings, paths), parse_settings(environment.get("OPENCODE_CONFIG_CONTENT", ""))):
        settings["provider"] |= as_dict(layer.get("provider"))
        settings["model"] = layer["model"] if isinstance(layer.get("model"), str) else settings["model"]
    return settings


def _read_last_used_model(environment: Environment) -> str | None:
    match read_settings(user_folder(environment, "XDG_STATE_HOME", ".local/state") / "opencode/model.json"):
        case {"recent": [{"providerID": str(provider), "modelID": str(model)}, *_]}:
            return f"{provider}/{model}"
    return None


def expand_file_references(settings: Any, call: Call) -> Any:
    """Expand each `{file:path}` in `settings`, because the sandbox may deny the CLI access to the file."""

    def read_referenced_file(reference: re.Match[str]) -> str:
        path = re.sub(r"^~(?=/)", lambda _: str(user_folder(call.environment, "HOME", "")), reference[1])
        try:
            return json.dumps((get_config_directory(call.environment) / path).read_text().strip())[1:-1]
        except (OSError, ValueError) as error:
            raise cannot(call.request, f"read {path} ({error})", "correct your opencode.json") from None

    return json.loads(
        re.sub(r"\{file:([^}]+)\}", read_referenced_file, json.dumps(settings, ensure_ascii=False))
    )


def get_config_directory(environment: Environment) -> Path:
    return user_folder(environment, "XDG_CONFIG_HOME", ".config") / "opencode"


def get_data_directory(environment: Environment) -> Path:
    return user_folder(environment, "XDG_DATA_HOME", ".local/share") / "opencode"
