"""What a Python project's manifests declare about pytest and tox."""

import configparser
import contextlib
import re
from pathlib import Path
from typing import Any

from sealrun.adapters.toolchains.project_files import (
    ProjectFiles,
    get_strings,
    get_table,
    read_text,
    read_toml,
)

_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "requirements.txt")
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "conftest.py")
_PYTEST_SECTION = re.compile(r"^\[(tool[.:])?pytest\b", re.MULTILINE)
_PYTEST_REQUIREMENT = re.compile(r"""(^|["'])\s*pytest\b""", re.MULTILINE)
_TEST_FILE_GLOBS = ("test_*.py", "*_test.py", "test*/test_*.py", "test*/*_test.py", "test*/*/test_*.py")


def find_pytest_declaration(project: ProjectFiles) -> Path | None:
    """Return the file that configures or requires pytest, or else a test module of a Python project."""
    workspace = project.workspace
    if configuration := project.find_file(*_PYTEST_FILES):
        return configuration
    for path in (*(workspace / name for name in _MANIFESTS), *sorted(workspace.glob("*requirements*.txt"))):
        if _PYTEST_SECTION.search(text := read_text(path)) or _PYTEST_REQUIREMENT.search(text):
            return path
    if project.find_nearest_file(*_MANIFESTS, *_PYTEST_FILES):
        return next((path for pattern in _TEST_FILE_GLOBS for path in sorted(workspace.glob(pattern))), None)
    return None


def find_uv_pytest_options(pyproject: dict[str, Any]) -> list[str] | None:
    """Return the options with which `uv run` installs pytest, or None if `pyproject` does not require it."""
    uv, groups = get_table(pyproject, "tool", "uv"), get_table(pyproject, "dependency-groups")
    default_groups = uv.get("default-groups", ["dev"])
    default_groups = list(groups) if default_groups == "all" else get_strings(default_groups)
    runtime = get_strings(get_table(pyproject, "project").get("dependencies"))
    defaults = [item for name in default_groups for item in _expand_group(groups, name, set())]
    if _has_pytest([*runtime, *get_strings(uv.get("dev-dependencies")), *defaults]):
        return []
    extras = get_table(pyproject, "project", "optional-dependencies")
    options = [["--group", name] for name in groups if _has_pytest(_expand_group(groups, name, set()))]
    options += [["--extra", name] for name, items in extras.items() if _has_pytest(get_strings(items))]
    return min(options, key=lambda option: not option[1].startswith("test"), default=None)


def _expand_group(groups: dict[str, Any], name: str, visited: set[str]) -> list[str]:
    if name in visited or not isinstance(items := groups.get(name), list):
        return []
    visited.add(name)
    included = get_strings([get_table(item).get("include-group") for item in items])
    return get_strings(items) + [item for other in included for item in _expand_group(groups, other, visited)]


def _has_pytest(requirements: list[str]) -> bool:
    return any(map(_PYTEST_REQUIREMENT.match, requirements))


def read_tox_configuration(path: Path) -> tuple[list[str], bool] | None:
    """Return the default environments, and whether the base environment has unconditional commands.

    Return None if `path` does not configure tox.
    """
    text = read_text(path)
    if path.suffix == ".toml":
        table = get_table(read_toml(path), *(("tool", "tox") if path.name == "pyproject.toml" else ()))
        if not (text := str(table.get("legacy_tox_ini", ""))):
            has_commands = "commands" in get_table(table, "env_run_base")
            return (get_strings(table.get("env_list")), has_commands) if table else None
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        parser.read_string(text)
    if not any(section.startswith("testenv") for section in parser.sections()):
        return None
    core = "tox:tox" if path.name == "setup.cfg" else "tox"
    names = parser.get(core, "env_list", fallback="") or parser.get(core, "envlist", fallback="")
    commands = parser.get("testenv", "commands", fallback="").strip().splitlines()
    has_commands = any(not re.match(r"[\w!{},.-]+:\s", command) for command in commands)
    return re.findall(r"[^\s,]+", names), has_commands
