"""Finds the virtual environment that Poetry keeps outside a project, named after its path."""

import base64
import hashlib
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sealrun.adapters.toolchains.locations import locate_cache
from sealrun.adapters.toolchains.table import PYTHON


def find_poetry_environment(project: Path, environment: Mapping[str, str]) -> Path | None:
    cache = locate_cache(next(cache for cache in PYTHON.caches if cache.name == "poetry"), environment)
    directory = Path(environment.get("POETRY_VIRTUALENVS_PATH") or f"{cache}/virtualenvs")
    digest = hashlib.sha256(os.fsencode(os.path.realpath(project))).digest()
    candidates = sorted(directory.glob(f"*-{base64.urlsafe_b64encode(digest).decode()[:8]}-py*"))
    with suppress(OSError, ValueError, LookupError):  # `poetry env use` records its choice here.
        name = candidates[0].name.rpartition("-py")[0]
        return directory / f"{name}-py{tomllib.loads((directory / 'envs.toml').read_text())[name]['minor']}"
    return max(candidates, key=os.path.getmtime, default=None)
