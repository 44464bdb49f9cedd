"""Baseline checks on the worker: start failure detection, and the cache of passed checks."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sealrun.activities.attempt.request import RenderedAttempt
from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.environment import filter_inherited_variables
from sealrun.adapters.processes.redaction import redact_text
from sealrun.adapters.processes.spec import ProcessSpec
from sealrun.adapters.toolchains.start_failures import find_start_failure
from sealrun.contracts.attempt import CallResult
from sealrun.contracts.config import Config
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import Failure
from sealrun.contracts.run.activity_messages import AttemptRequest

CACHE_DIRECTORY = "baselines"
_GRANT_FIELDS = {"setup", "setup_secrets", "share", "readable", "clean_build"}


def mark_start_failure(call: CallResult, rendered: RenderedAttempt) -> CallResult:
    """Replace the failure `EXIT` if the exit code or the output shows that the command could not start."""
    if call.failure is None or call.failure.code != "EXIT":
        return call
    cause = find_start_failure(rendered.searchable_command, **call.result)
    if cause is None:
        return call
    message = f"{redact_text(cause.message, ())}\n{call.failure.message}"
    return call.model_copy(update={"failure": Failure(code=cause.code, message=message)})


def compute_cache_key(
    request: AttemptRequest,
    rendered: RenderedAttempt,
    process_spec: ProcessSpec,
    config: Config,
    shared_files_digest: str,
) -> str:
    """Digest the tree, the command, its environment, its grants and the shared files."""
    environment = filter_inherited_variables(process_spec.caller_environment) | {
        name: process_spec.caller_environment[name] for name in process_spec.secrets
    }
    parts = (
        request.place.workspace,
        request.tree.id,
        sorted(request.spec.to_document().items()),
        rendered.command,
        sorted((environment | rendered.env).items()),
        _stat_path_directories(environment),
        request.model_dump(include=_GRANT_FIELDS),
        config.model_dump(include={"confine", "sandbox", "hidden", "denied_ports"}),
        shared_files_digest,
    )
    # Not `digest_json`: a variable may hold bytes that are not UTF-8.
    return digest_bytes(ascii(parts).encode()).removeprefix("sha256:")


def _stat_path_directories(environment: Mapping[str, str]) -> dict[str, int]:
    """Installing or removing a program changes the mtime of its directory on PATH."""
    mtimes = {}
    for directory in filter(os.path.isabs, environment.get("PATH", "").split(os.pathsep)):
        with suppress(OSError):
            mtimes[directory] = os.stat(directory).st_mtime_ns
    return mtimes


class BaselineCacheEntry:
    """The cached pass for one key. Its mtime is when the command ran, so `sealrun gc` bounds its age."""

    def __init__(self, state_directory: StateDirectory, key: str) -> None:
        self._path = state_directory.ensure_subdirectory(CACHE_DIRECTORY) / key

    def load(self, log_path: Path | None) -> CallResult | None:
        """Return the cached pass, if any, and append its output to `log_path`."""
        try:
            call = CallResult.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            return None
        if log_path:
            streams = call.result if isinstance(call.result, dict) else {}
            output = "".join(str(streams.get(name, "")) for name in ("stdout", "stderr"))
            with log_path.open("ab") as log:
                log.write(f"[cached pass: the output of an earlier run]\n{redact_text(output, ())}".encode())
        return call

    def save(self, call: CallResult) -> None:
        cached = CallResult(result=call.result, cached=True)
        with suppress(OSError):  # A cache that cannot be written does not fail the check.
            write_private_file(self._path, cached.model_dump_json().encode())
