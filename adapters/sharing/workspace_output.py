"""Finds the git-ignored paths of the user's workspace that can be shared with an attempt."""

import os
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from sealrun.adapters.filesystem.file_copy import read_file
from sealrun.adapters.filesystem.paths import (
    collect_parents,
    get_basename,
    is_git_name,
    is_within,
    is_within_directory,
    iter_parents,
)
from sealrun.adapters.sharing.classification import Kind, classify_paths, compile_globs, has_marker
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.adapters.toolchains.table import UNREPORTED_NAMES
from sealrun.contracts.failures import SealrunError

MIN_REDACTED_LENGTH = 4
_ENV_FILE = re.compile(rb"\.env(\..+)?|.+\.env")
_TRIVIAL_VALUE = re.compile(r"\d{1,5}|true|false|null|none", re.IGNORECASE)


@dataclass(frozen=True)
class WorkspaceOutput:
    """Paths are relative to `root`. No key of `roots` is within another."""

    root: bytes
    roots: dict[bytes, Kind]
    granted: set[bytes]
    """The paths that match the `share` globs."""
    unshared: list[bytes]


def find_workspace_output(
    root: Path,
    workspace: Path,
    ignored_paths: list[bytes],
    source_directories: set[bytes],
    options: ShareOptions,
) -> WorkspaceOutput:
    """Raise BAD_INPUT for a `share` glob that matches no ignored path, or that would expose credentials."""
    if not ignored_paths and not options.share:
        return WorkspaceOutput(bytes(root), {}, set(), [])
    prefix = f"{root}/"
    protected_relative_paths = {
        os.fsencode(path.removeprefix(prefix)) for path in options.protected_paths if path.startswith(prefix)
    }
    kinds, unrecognised = classify_paths(bytes(root), ignored_paths, source_directories)
    ignored = {*ignored_paths, *kinds}
    granted = {
        path
        for pattern in options.share
        for path in _expand_glob(
            pattern, root, workspace, ignored, protected_relative_paths, options.protected_paths
        )
    }
    environments = _iter_active_environments(root, options)
    kinds |= dict.fromkeys((path for path in environments if is_within(path, ignored)), "dependency")
    kinds |= dict.fromkeys(granted - kinds.keys(), "granted")
    kinds = {
        path: kind
        for path, kind in kinds.items()
        if kind != "build" or not is_env_file(path) or path in granted
    }
    protected_parents = collect_parents(protected_relative_paths)
    roots = {
        path: kind
        for path, kind in kinds.items()
        if not (
            is_within(path, protected_relative_paths)
            or path in protected_parents
            or any(p in kinds for p in iter_parents(path))
        )
    }
    granted_parents = collect_parents(granted)
    unshared = [
        path
        for path in unrecognised
        if not (is_within(path, roots) or _is_fully_shared(bytes(root), path, roots, granted_parents))
    ]
    return WorkspaceOutput(bytes(root), roots, granted, unshared)


def read_env_values(output: WorkspaceOutput) -> tuple[str, ...]:
    """Return the values to redact from shared `.env` files. Redacting one such as `1` would garble logs."""
    paths = [output.root + b"/" + path for path in sorted(output.granted) if is_env_file(path)]
    if not paths:
        return ()
    from io import StringIO

    from dotenv import dotenv_values

    texts = (
        read_file(os.path.realpath(path)).decode("utf-8-sig", "replace")
        for path in paths
        if os.path.isfile(path)
    )
    values = (
        value for text in texts for value in dotenv_values(stream=StringIO(text), interpolate=False).values()
    )
    return tuple(v for v in values if v and len(v) >= MIN_REDACTED_LENGTH and not _TRIVIAL_VALUE.fullmatch(v))


def is_env_file(path: bytes) -> bool:
    return _ENV_FILE.fullmatch(get_basename(path)) is not None


def _is_fully_shared(root: bytes, path: bytes, roots: Container[bytes], granted_parents: set[bytes]) -> bool:
    """Return whether `path` is one of `roots`, or a directory of which `share` grants every entry."""
    if path in roots or path not in granted_parents:
        return path in roots
    try:
        with os.scandir(root + b"/" + path) as entries:
            return all(
                _is_fully_shared(root, path + b"/" + entry.name, roots, granted_parents)
                or compile_globs(UNREPORTED_NAMES)(entry.name)
                for entry in entries
            )
    except OSError:
        return False


def _iter_active_environments(root: Path, options: ShareOptions) -> Iterator[bytes]:
    """Yield the Python environments, at any depth below `root`, that are on the caller's PATH."""
    search_path = options.environment.get("PATH", "").split(os.pathsep)
    for directory in filter(os.path.isabs, map(os.path.dirname, search_path)):
        if directory.startswith(f"{root}/") and has_marker(os.fsencode(directory), "dependency_markers"):
            yield os.fsencode(os.path.relpath(directory, root))


def _expand_glob(
    pattern: str,
    root: Path,
    workspace: Path,
    ignored: set[bytes],
    protected_relative_paths: set[bytes],
    protected_paths: frozenset[str],
) -> list[bytes]:
    from wcmatch import glob

    stem, prefix = pattern.removesuffix("/**").rstrip("/"), os.path.relpath(workspace, root)
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
    names = [stem] if os.path.lexists(workspace / stem) else glob.glob(stem, flags=flags, root_dir=workspace)
    matches = {os.fsencode(os.path.normpath(os.path.join(prefix, name))) for name in names}
    if not matches:
        raise SealrunError("BAD_INPUT", f"'share' names {pattern}, which matches nothing in {workspace}")
    matches = {
        path for path in matches if not any(name == b".." or is_git_name(name) for name in path.split(b"/"))
    }
    # A matching directory that git does not ignore expands to the ignored paths in it.
    paths = {path for path in matches if is_within(path, ignored)}
    paths |= {path for path in ignored if is_within(path, matches) or b"." in matches}
    if not paths:
        message = (
            f"'share' names {pattern}, which matches no path that git ignores: attempts have those already"
        )
        raise SealrunError("BAD_INPUT", message)
    protected_parents = collect_parents(protected_relative_paths)
    for path in sorted(paths):
        target = os.path.realpath(os.path.join(root, os.fsdecode(path)))
        if (
            is_within(path, protected_relative_paths)
            or path in protected_parents
            or any(
                is_within_directory(target, each) for each in protected_paths if not root.is_relative_to(each)
            )
        ):
            message = f"'share' names {pattern}, which would expose credentials or Sealrun's state ({target})"
            raise SealrunError("BAD_INPUT", message)
    return sorted(paths)
