"""What a Node.js project's manifests declare: its package manager, workspace packages and test scripts."""

import os
import re
from pathlib import Path

import yaml

from sealrun.adapters.toolchains.project_files import (
    ProjectFiles,
    get_strings,
    get_table,
    read_json,
    read_text,
)

_MANAGER_BY_FILE = {
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_SINGLE_RUN_SCRIPTS = ("test:ci", "test:run", "test:once", "test-ci")
_PLACEHOLDER = re.compile(r"\s*(echo\b[^&;|]*((&&|;)\s*exit \d+)?|exit \d+|true)?\s*")
_SCRIPT_REFERENCE = re.compile(r"\b(?:npm|pnpm|yarn)\s+(?:run\s+)?([\w:.-]+)")
_WATCHES_UNLESS_CI = re.compile(
    r"\b(vitest(?![\w./-]| run\b| --run\b)|(react-scripts|craco|react-app-rewired) test\b)"
)
_WATCHES = re.compile(
    r"--watch(All)?(?![\w-]|[= ]false)|\bvitest (watch|dev)\b|\b(vitest|mocha|ava)\b[^&;|]* -w\b|\bnodemon\b"
    r"|\bng test\b(?!.*(--watch[= ]false|--no-watch))"
)
_SINGLE_RUN_OPTIONS = {
    "vitest": "--run",
    "jest": "--watch=false --watchAll=false",
    "ng test": "--watch=false",
}


def find_package_manager(project: ProjectFiles) -> tuple[str, Path]:
    """Return the package manager, and the nearest file that names it. The default is npm."""
    for directory in project.directories:
        manifest = directory / "package.json"
        if match := re.match(r"(npm|pnpm|yarn)@", str(read_json(manifest).get("packageManager"))):
            return match[1], manifest
        for name, manager in _MANAGER_BY_FILE.items():
            if os.path.isfile(directory / name):
                return manager, directory / name
    return "npm", project.workspace / "package.json"


def list_workspace_packages(root: Path) -> list[Path]:
    """Return the directories of the packages that `root` declares as its workspaces."""
    declared = read_json(root / "package.json").get("workspaces")
    patterns = get_strings(declared) or get_strings(get_table(declared).get("packages"))
    try:
        pnpm_workspace = yaml.load(read_text(root / "pnpm-workspace.yaml"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        pnpm_workspace = None
    patterns = get_strings(get_table(pnpm_workspace).get("packages")) or patterns
    patterns = [f"{p.rstrip('/')}/package.json" for p in patterns if not p.startswith("/") and ".." not in p]
    if not patterns:
        return []
    from wcmatch import glob

    manifests = map(Path, glob.glob(patterns, root_dir=root, flags=glob.GLOBSTAR | glob.NEGATE))
    return sorted({root / path.parent for path in manifests if "node_modules" not in path.parts} - {root})


def read_scripts(package: Path) -> dict[str, str]:
    scripts = get_table(read_json(package / "package.json"), "scripts")
    return {name: script for name, script in scripts.items() if isinstance(script, str)}


def has_test_script(scripts: dict[str, str]) -> bool:
    """Return whether `test` exists and does more than print, unlike the placeholder of `npm init`."""
    return not _PLACEHOLDER.fullmatch(scripts.get("test", ""))


def build_script_command(manager: str, scripts: dict[str, str]) -> str | None:
    """Return the command that runs the test script once, or None if it is absent or has only a watch mode."""
    if not has_test_script(scripts):
        return None
    for name in filter(scripts.__contains__, ("test", *_SINGLE_RUN_SCRIPTS)):
        script = _expand_script(scripts, name, set())
        if not _WATCHES.search(script):
            prefix = "CI=true " if _WATCHES_UNLESS_CI.search(script) else ""
            return f"{prefix}{manager} {'test' if name == 'test' else f'run {name}'}"
    # A package manager appends arguments to the last command of the script.
    *leading_commands, last_command = re.split(r"[&;|]+", scripts["test"])
    if _WATCHES.search(last_command) and not any(map(_WATCHES.search, leading_commands)):
        for runner, options in _SINGLE_RUN_OPTIONS.items():
            if last_command.strip().startswith(runner):
                return f"{manager} test {'-- ' if manager == 'npm' else ''}{options}"
    return None


def _expand_script(scripts: dict[str, str], name: str, visited: set[str]) -> str:
    """Return the text of the script `name`, followed by that of each script that it runs."""
    if name in visited or name not in scripts:
        return ""
    visited.add(name)
    references = _SCRIPT_REFERENCE.findall(scripts[name])
    return "\n".join([scripts[name], *(_expand_script(scripts, other, visited) for other in references)])
