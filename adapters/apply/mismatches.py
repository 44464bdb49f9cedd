"""Mismatches between a file's actual and approved content. A journaled mismatch is immutable."""

import os
from collections.abc import Sequence

from sealrun.adapters.apply.journal import Journal
from sealrun.adapters.apply.steps import FileVersion, Step
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.filesystem.paths import format_paths
from sealrun.adapters.stores.base import Store
from sealrun.contracts.approval import Mismatch
from sealrun.contracts.change import SYMLINK_MODE, FileChange

_HINT = "Approve to back up the current files and write the approved change again, or deny to stop."


def load_mismatch(journal: Journal) -> Mismatch | None:
    return Mismatch.model_validate(journal.read("mismatch")) if journal.has_entry("mismatch") else None


def record_read_back_mismatch(
    store: Store, workspace: Workspace, journal: Journal, steps: Sequence[Step]
) -> Mismatch:
    reason = (
        "files differ from the approved content, or were not written by this apply: "
        f"{format_paths([s.path for s in steps])}"
    )
    return _record_mismatch(store, journal, reason, diff_against_workspace(store, workspace, steps))


def record_repeat_mismatch(
    store: Store, journal: Journal, previous: Journal, files: Sequence[FileChange]
) -> Mismatch:
    if previous.header.kind == "restore":
        return _record_mismatch(store, journal, "this run has been restored", files)
    reason = f"this step of the run has already written, under the approval {previous.header.digest}"
    return _record_mismatch(store, journal, reason, files)


def diff_against_workspace(store: Store, workspace: Workspace, steps: Sequence[Step]) -> list[FileChange]:
    """Return the changes from the current files to the approved ones. Store the current bytes for review."""
    return [
        FileChange.from_raw_path(step.path, _store_current_file(store, workspace, step.path), step.after)
        for step in steps
    ]


def _store_current_file(store: Store, workspace: Workspace, path: bytes) -> FileVersion | None:
    if not (version := workspace.read_state(path).version):
        return None
    parent_fd, name = workspace.resolve_entry(path)
    if version.mode == SYMLINK_MODE:
        return FileVersion(store.put(os.readlink(name, dir_fd=parent_fd)), version.mode)
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd), "rb") as file:
        return FileVersion(store.put(file), version.mode)


def _record_mismatch(store: Store, journal: Journal, reason: str, files: Sequence[FileChange]) -> Mismatch:
    # The token makes each mismatch digest unique, so that no approval permits two writes.
    hashed_fields = {
        "format": 1,
        "kind": "mismatch",
        "approval": journal.header.digest,
        "write": journal.header.token,
        "files": [file.model_dump(mode="json") for file in files],
    }
    mismatch = Mismatch(
        digest=store.put_json(hashed_fields), message=f"{reason}. {_HINT}", files=tuple(files)
    )
    journal.write("mismatch", mismatch.model_dump(mode="json"))
    return mismatch
