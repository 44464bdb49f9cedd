"""Crash recovery: determine, without modifying anything, whether a step was written.

The intent entry records the inode signature of each staged file. A rename preserves the inode, so its current
path shows whether the rename happened. For a deletion, the evidence is the original at its old-file path.
"""

import os
from typing import Literal, NamedTuple

from sealrun.adapters.apply.plans import WritePlan
from sealrun.adapters.apply.steps import FileVersion
from sealrun.adapters.apply.workspace import Workspace

InodeSignature = list[int] | None
Outcome = Literal["verified", "mismatch", "untouched", "gone", "displaced"]
"""`gone`: there is no file to read back. `displaced`: the target's file is at a temporary path."""


class StepResult(NamedTuple):
    outcome: Outcome
    actual: FileVersion | None = None


def get_inode_signature(stat_result: os.stat_result | None) -> InodeSignature:
    # Include mtime because inode numbers are reused. A rename changes neither.
    return [stat_result.st_ino, stat_result.st_mtime_ns, stat_result.st_mode] if stat_result else None


def inspect_step(
    workspace: Workspace, plan: WritePlan, index: int, recorded_signature: InodeSignature
) -> StepResult:
    path, before, after = plan.steps[index]
    current = workspace.read_state(path)
    if not after:
        old_file = workspace.read_state(plan.get_old_file_path(index))
        if old_file.stat_result and not current.version:
            return StepResult("verified" if old_file.version == before else "displaced")
        was_recreated = (
            current.version == before and get_inode_signature(current.stat_result) != recorded_signature
        )
        is_mismatch = old_file.stat_result or was_recreated or not current.version
        return StepResult("mismatch" if is_mismatch else "untouched", current.version)
    if (
        get_inode_signature(current.stat_result) == recorded_signature
        and current.version
        and current.version.digest == after.digest
    ):
        is_displaced = _has_displaced_edit(workspace, plan, index)
        return StepResult("displaced" if is_displaced else "verified", current.version)
    if get_inode_signature(workspace.lstat(plan.get_staged_path(index))) == recorded_signature:
        if not current.stat_result and workspace.lstat(plan.get_old_file_path(index)):
            return StepResult("displaced")
        return StepResult("mismatch" if current.version == after else "untouched", current.version)
    return StepResult("gone" if before and not current.version else "mismatch", current.version)


def _has_displaced_edit(workspace: Workspace, plan: WritePlan, index: int) -> bool:
    before = plan.steps[index].before
    for path in (plan.get_old_file_path(index), plan.get_staged_path(index)) if before else ():
        file_state = workspace.read_state(path)
        if file_state.stat_result:
            return file_state.version != before
    return False
