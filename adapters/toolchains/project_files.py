"""Read-only access to a project's manifests. A missing or malformed manifest reads as empty."""

import json
import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sealrun.adapters.git import run_git

MAX_MANIFEST_CHARACTERS = 8 * 2**20


@dataclass(frozen=True)
class ProjectFiles:
    workspace: Path
    search_path: str | None
    """The PATH that the test command will have. None if unknown, as on a cluster."""

    @cached_property
    def directories(self) -> tuple[Path, ...]:
        """The workspace, then its parents up to the repository root."""
        ancestors = (self.workspace, *self.workspace.parents)
        root_index = next((i for i, path in enumerate(ancestors) if os.path.exists(path / ".git")), 0)
        return ancestors[: root_index + 1]

    def find_file(self, *names: str) -> Path | None:
        """Return the first of `names` that exists in the workspace."""
        return next(filter(os.path.isfile, (self.workspace / name for name in names)), None)

    def find_nearest_file(self, *names: str) -> Path | None:
        """Return the first of `names` in the nearest of `directories` that has one."""
        paths = (directory / name for directory in self.directories for name in names)
        return next(filter(os.path.isfile, paths), None)

    def format_path(self, path: Path) -> str:
        return os.path.relpath(path, self.workspace)

    def is_program_missing(self, program: str) -> bool:
        """Return whether `program` is a bare name that is known to be absent from `search_path`."""
        if self.search_path is None or "/" in program:
            return False
        return shutil.which(program, path=self.search_path) is None

    def filter_ignored_directories(self, names: Sequence[str]) -> list[str]:
        """Return the directories among `names`, existing or not, in which git ignores any new file."""
        probes = {os.fsencode(f"./{name}/sealrun-probe"): name for name in names}
        arguments = ["check-ignore", "--stdin", "-z"]
        result = run_git(arguments, cwd=self.workspace, stdin=b"\0".join(probes), check=False)
        return [probes[path] for path in result.stdout.split(b"\0") if path in probes]


def read_text(path: Path) -> str:
    if not os.path.isfile(path):  # Opening a FIFO would block.
        return ""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_MANIFEST_CHARACTERS)
    except OSError:
        return ""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError):
        return {}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return get_table(json.loads(read_text(path)))
    except (ValueError, RecursionError):
        return {}


def get_table(document: Any, *keys: str) -> dict[str, Any]:
    """Return the mapping at `keys` in `document`, or an empty one if there is none."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def get_strings(value: Any) -> list[str]:
    """Return the string items of `value`, or an empty list if it is not a list."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
