"""Locates the caller's tools and caches, using the toolchain table."""

import os
from collections.abc import Mapping

from sealrun.adapters.toolchains.model import ToolCache
from sealrun.adapters.toolchains.table import TOOLCHAINS

_XDG_DIRECTORIES = {".cache/": "XDG_CACHE_HOME", ".local/share/": "XDG_DATA_HOME"}


def list_tool_variables() -> list[str]:
    """Return the names of the caller's variables that an attempt inherits."""
    return [
        name
        for toolchain in TOOLCHAINS
        for name in (*toolchain.variables, *toolchain.locations, *(c.variable for c in toolchain.caches))
    ]


def find_installed_tools(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variable and path of each entry of `Toolchain.locations` that exists."""
    paths = {
        variable: _expand_default(default, environment)
        for toolchain in TOOLCHAINS
        for variable, default in toolchain.locations.items()
    }
    return {variable: path for variable, path in paths.items() if path and os.path.exists(path)}


def locate_cache(cache: ToolCache, environment: Mapping[str, str]) -> str | None:
    """Return the absolute path of the caller's `cache`, which may not exist."""
    path = cache.locate(environment) if cache.locate else environment.get(cache.variable)
    if not path and cache.default:
        path = _expand_default(cache.default, environment)
    return path if path and os.path.isabs(path) and os.pathsep not in path else None


def _expand_default(path: str, environment: Mapping[str, str]) -> str | None:
    for prefix, variable in _XDG_DIRECTORIES.items():
        if path.startswith(prefix) and environment.get(variable):
            return os.path.join(environment[variable], path.removeprefix(prefix))
    return os.path.join(environment["HOME"], path) if environment.get("HOME") else None
