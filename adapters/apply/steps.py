"""Write steps, one for each changed path: their validation, order and staging directories."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from sealrun.adapters.filesystem.paths import ROOT_PATH, collect_parents, format_paths, get_parent, is_within
from sealrun.contracts.change import FileChange, decode_path
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError

# Every name that some file system resolves to `.git`. HFS+ ignores the characters in _HFS_IGNORED_CHARACTERS.
_GIT_DIRECTORY = re.compile(r"(^|/)(\.git[. ]*|git~1)(/|\Z)", re.IGNORECASE)
_HFS_IGNORED_CHARACTERS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_INVALID_PATH = re.compile(rb"(^|/)\.{0,2}(/|\Z)|\0|(^|/)[^/]{256}")


class FileVersion(NamedTuple):
    digest: str
    mode: str


class Step(NamedTuple):
    """`before` or `after` is None if the file does not exist then."""

    path: bytes
    before: FileVersion | None
    after: FileVersion | None

    @classmethod
    def from_change(cls, change: FileChange) -> Self:
        sides = (change.before, change.before_mode), (change.after, change.after_mode)
        if any((digest is None) != (mode is None) for digest, mode in sides):
            message = f"{escape_unprintable(change.path)} needs a mode with each digest"
            raise SealrunError("BAD_INPUT", message)
        before, after = (FileVersion(digest, mode) if digest and mode else None for digest, mode in sides)
        return cls(change.raw_path, before, after)


def build_steps(changes: Sequence[FileChange]) -> list[Step]:
    """Convert `changes` to steps. Reject paths that no snapshot can produce, even if they were approved."""
    steps = [Step.from_change(change) for change in changes]
    written_paths = {step.path for step in steps if step.after}
    conflicts = written_paths & collect_parents(written_paths)
    seen: set[bytes] = set()
    rejected_paths = []
    for change, (path, _, _) in zip(changes, steps, strict=True):
        if (
            path in seen
            or path in conflicts
            or change.path != decode_path(path)
            or not _is_allowed_path(path)
        ):
            rejected_paths.append(path)
        seen.add(path)
    if rejected_paths:
        message = "a change must name each file once, inside the workspace and outside .git"
        raise SealrunError("WORKSPACE_VIOLATION", f"{message}: {format_paths(rejected_paths)}")
    return steps


def _is_allowed_path(path: bytes) -> bool:
    normalized_path = _HFS_IGNORED_CHARACTERS.sub("", decode_path(path))
    return not _INVALID_PATH.search(path) and not _GIT_DIRECTORY.search(normalized_path)


def sort_steps(steps: Sequence[Step]) -> list[Step]:
    """Sort deletions last, so that a renamed file always exists. Deletions that block a write go first."""
    paths = {step.path for step in steps}
    type_changed_paths = paths & collect_parents(paths)

    def get_sort_key(step: Step) -> tuple[int, bytes]:
        if step.after:
            return 1, step.path
        blocks_write = is_within(step.path, type_changed_paths)
        return 0 if blocks_write else 2, step.path

    return sorted(steps, key=get_sort_key)


def get_staging_directories(steps: Sequence[Step]) -> list[bytes]:
    """Return, for each step, the nearest ancestor that is a directory both before and after the change."""
    paths = {step.path for step in steps}
    nearest = {ROOT_PATH: ROOT_PATH}
    for directory in sorted(collect_parents(paths)):
        parent_path = get_parent(directory)
        nearest[directory] = (
            nearest[parent_path] if directory in paths or nearest[parent_path] != parent_path else directory
        )
    return [nearest[get_parent(step.path)] for step in steps]
