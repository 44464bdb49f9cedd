"""Detect workspace files that were modified after the snapshot on which a change is based."""

import os
import stat
import time
from collections.abc import Collection, Sequence

from sealrun.adapters.apply.steps import Step
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.filesystem.paths import collect_parents, format_paths
from sealrun.adapters.filesystem.stat_signature import encode_stat_signature
from sealrun.contracts.failures import SealrunError

# Timestamps prove a file unchanged only if they were older than the coarsest clock tick when it was hashed.
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


def find_stale_paths(workspace: Workspace, steps: Sequence[Step]) -> list[bytes]:
    modified_paths = [step.path for step in steps if workspace.read_state(step.path).version != step.before]
    return modified_paths + find_blocking_paths(workspace, steps)


def find_blocking_paths(workspace: Workspace, steps: Sequence[Step]) -> list[bytes]:
    """Return the existing paths that block a new file or its directory, and that `steps` do not delete."""
    created = [step.path for step in steps if not step.before]
    blocking_paths = []
    for path in sorted(collect_parents(step.path for step in steps if step.after)):
        stat_result = workspace.lstat(path)
        if stat_result and not stat.S_ISDIR(stat_result.st_mode):
            blocking_paths.append(path)
    for path in created:
        stat_result = workspace.lstat(path)
        if stat_result and stat.S_ISDIR(stat_result.st_mode):
            blocking_paths += [
                descendant for descendant, is_directory in workspace.walk(path) if not is_directory
            ]
        elif stat_result:
            blocking_paths.append(path)
    deleted = {step.path for step in steps if not step.after}
    return [path for path in blocking_paths if path not in deleted]


def build_stale_error(paths: Collection[bytes], steps: Sequence[Step] = ()) -> SealrunError:
    message = f"files were modified after the snapshot: {format_paths(paths)}"
    deleted = {_casefold_path(step.path) for step in steps if not step.after}
    if renamed := set(paths) & {s.path for s in steps if not s.before and _casefold_path(s.path) in deleted}:
        message += ". If this file system ignores case, rename in two runs via a temporary name: "
        message += format_paths(renamed)
    return SealrunError("STALE", message)


def _casefold_path(path: bytes) -> str:
    return os.fsdecode(path).casefold()


class SourceChecker:
    """Detects modified source files. A file is rehashed only if its stat signature may have changed."""

    def __init__(self, workspace: Workspace, sources: Sequence[Step]) -> None:
        self._workspace = workspace
        self._sources = sources
        self._stat_signatures: dict[bytes, bytes] = {}

    def find_modified(self) -> list[bytes]:
        return [source.path for source in self._sources if not self._is_unchanged(source)]

    def _is_unchanged(self, source: Step) -> bool:
        if source.path in self._stat_signatures:
            stat_result = self._workspace.lstat(source.path)
            if stat_result and encode_stat_signature(stat_result) == self._stat_signatures[source.path]:
                return True
        now = time.time_ns()
        file_state = self._workspace.read_state(source.path)
        if file_state.version != source.before:
            return False
        if file_state.stat_result and file_state.stat_result.st_ctime_ns < now - _TIMESTAMP_RESOLUTION_NS:
            self._stat_signatures[source.path] = encode_stat_signature(file_state.stat_result)
        return True
