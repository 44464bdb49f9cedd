"""The paths that an attempt may read and write, independent of the sandbox backend."""

import glob
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sealrun.adapters.filesystem.paths import is_within_directory, resolve_paths
from sealrun.adapters.filesystem.stat_signature import CLOCK_TICK_NS
from sealrun.adapters.processes.spec import ProcessSpec, SandboxSpec
from sealrun.adapters.sandbox import protected_paths
from sealrun.contracts.failures import SealrunError

SERVICE_SOCKETS = (
    "/run/nscd",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/run/systemd/journal",
    "/var/lib/sss/pipes",
)
"""Name lookup and logging. Any other service outside the sandbox could act on the attempt's behalf."""
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "nvidia*")


@dataclass(frozen=True)
class AccessRules:
    """All paths are absolute and free of symbolic links. Every path outside `denied` is readable."""

    denied: frozenset[str]
    readable: tuple[str, ...]
    """Readable even inside a denied or a private directory."""
    writable: tuple[str, ...]
    """The directories of the node's `writable` key."""
    devices: tuple[str, ...]


class PathObserver:
    """Records the paths that a plan was derived from, to detect cheaply that the plan is outdated."""

    def __init__(self) -> None:
        self._signatures: dict[tuple[str, bool], tuple[int, int] | None] = {}
        self._is_reliable = True

    @property
    def is_current(self) -> bool:
        return self._is_reliable and all(
            _read_signature(*key) == signature for key, signature in self._signatures.items()
        )

    def observe(self, path: str, track_mtime: bool = False) -> int | None:
        """Record `path` and return its inode, or None if absent. With `track_mtime`, record its mtime too."""
        signature = self._signatures[path, track_mtime] = _read_signature(path, track_mtime)
        if signature and abs(time.time_ns() - signature[1]) < CLOCK_TICK_NS:
            self._is_reliable = False  # A second modification within this clock tick would keep the mtime.
        return signature[0] if signature else None

    def list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        self.observe(directory, track_mtime=True)
        try:
            with os.scandir(directory) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError:
            return []


def list_protected_paths(
    environment: Mapping[str, str], hidden: Iterable[Path], observer: PathObserver
) -> frozenset[str]:
    """Return the credential paths of the caller with `environment`, and the `hidden` paths."""
    _observe_settings_files(environment, observer)
    configured_credentials = protected_paths.list_configured_credential_paths(environment, ())
    return frozenset(
        resolve_paths([*protected_paths.list_credential_paths(environment), *configured_credentials, *hidden])
    )


def build_access_rules(
    process_spec: ProcessSpec, sandbox_spec: SandboxSpec, program_paths: list[str], observer: PathObserver
) -> AccessRules:
    """Raise INVALID_CONFIG if a grant would expose a denied path. `program_paths` are Sealrun's files."""
    _observe_settings_files(process_spec.caller_environment, observer)
    for path in map(os.fspath, sandbox_spec.internal_readable):
        observer.observe(path)
    credentials = resolve_paths(protected_paths.list_credential_paths(process_spec.caller_environment))
    configured_credentials = protected_paths.list_configured_credential_paths(
        process_spec.caller_environment, process_spec.secrets
    )
    hidden = resolve_paths([*sandbox_spec.hidden, *configured_credentials])
    private_paths = {
        "Sealrun's state": resolve_paths([sandbox_spec.state_directory]),
        "the workspace": resolve_paths([sandbox_spec.workspace]),
    }
    denied = frozenset({*credentials, *hidden, *(path for paths in private_paths.values() for path in paths)})
    attempt_directories = resolve_paths([process_spec.checkout.upper, process_spec.scratch])
    for description, paths in private_paths.items():
        if _find_overlap(attempt_directories, paths, is_symmetric=False):
            message = f"An attempt's checkout or scratch directory cannot contain {description} ({paths[0]})."
            raise SealrunError("INVALID_CONFIG", message)
    internal_grants = resolve_paths(sandbox_spec.internal_readable)
    for path in internal_grants:
        if directory := _find_overlap(credentials, [path], is_symmetric=False):
            raise SealrunError("INVALID_CONFIG", f"Cannot expose {directory}: it contains credentials.")
    node_grants = [
        _check_readable(os.fspath(path), process_spec, private_paths, credentials + hidden, observer)
        for path in sandbox_spec.node_readable
    ]
    write_protected = private_paths | {
        "credentials": credentials + hidden,
        "startup files or settings": resolve_paths(
            protected_paths.list_startup_files(process_spec.caller_environment)
        ),
        "Sealrun's installation": program_paths,
        "a read-only directory": [
            path
            for path in internal_grants
            if any(is_within_directory(path, candidate) for candidate in denied)
        ],
    }
    return AccessRules(
        denied=denied,
        readable=(*internal_grants, *node_grants, *program_paths),
        writable=tuple(
            _check_writable(os.fspath(path), process_spec, write_protected) for path in sandbox_spec.writable
        ),
        devices=tuple(resolve_paths(path for name in _DEVICES for path in sorted(glob.glob(f"/dev/{name}")))),
    )


def _observe_settings_files(environment: Mapping[str, str], observer: PathObserver) -> None:
    for path in protected_paths.list_settings_files(environment):
        observer.observe(path, track_mtime=True)


def _find_overlap(directories: list[str], paths: list[str], *, is_symmetric: bool = True) -> str | None:
    """Return the first of `paths` that is within one of `directories` or, if `is_symmetric`, contains one."""
    for path in paths:
        if any(
            is_within_directory(path, candidate) or (is_symmetric and is_within_directory(candidate, path))
            for candidate in directories
        ):
            return path
    return None


def _resolve_grant(key: str, name: str, process_spec: ProcessSpec) -> str:
    if name == "~" or name.startswith("~/"):
        name = process_spec.caller_environment.get("HOME", os.path.expanduser("~")) + name[1:]
    if not os.path.isabs(name):
        raise SealrunError("INVALID_CONFIG", f"`{key}` takes absolute paths, and {name!r} is not one.")
    return os.path.realpath(name)


def _check_readable(
    name: str,
    process_spec: ProcessSpec,
    private_paths: dict[str, list[str]],
    credentials: list[str],
    observer: PathObserver,
) -> str:
    path = _resolve_grant("readable", name, process_spec)
    if observer.observe(path) is None:
        raise SealrunError("INVALID_CONFIG", f"`readable` names {name}, which does not exist.")
    for description, directories in private_paths.items():
        if _find_overlap(directories, [path], is_symmetric=False):
            hint = " Use `share` for its ignored files." if description == "the workspace" else ""
            raise SealrunError(
                "INVALID_CONFIG", f"`readable` cannot include {name}: it is in {description}.{hint}"
            )
    exposed = _find_overlap([path], [candidate for candidate in credentials if os.path.lexists(candidate)])
    if exposed or is_within_directory(path, "/dev") or is_within_directory(path, "/proc"):
        raise SealrunError(
            "INVALID_CONFIG",
            f"`readable` cannot include {name}: that would expose credentials ({exposed or path}). "
            "Name a narrower path, or pass a variable with `secrets`.",
        )
    return path


def _check_writable(name: str, process_spec: ProcessSpec, write_protected: dict[str, list[str]]) -> str:
    directory = _resolve_grant("writable", name, process_spec)
    for description, paths in write_protected.items():
        if overlap := _find_overlap([directory], paths):
            raise SealrunError(
                "INVALID_CONFIG",
                f"`writable` cannot include {name}: that would allow writes to {description} ({overlap}). "
                "Name another directory.",
            )
    try:
        if not os.path.exists(directory):
            os.makedirs(directory, exist_ok=True)
    except OSError as error:
        message = f"Cannot create {name} for `writable`: {error.strerror}."
        raise SealrunError("INVALID_CONFIG", message) from error
    return directory


def _read_signature(path: str, track_mtime: bool) -> tuple[int, int] | None:
    try:
        stat_result = os.stat(path)
    except OSError:
        return None
    return stat_result.st_ino, stat_result.st_mtime_ns if track_mtime else 0
