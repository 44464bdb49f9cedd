"""The write phase: execute a plan that has an intent entry, resuming after an interruption."""

import errno
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from sealrun.adapters.apply import directories
from sealrun.adapters.apply.journal import Journal
from sealrun.adapters.apply.plans import WritePlan, decode_version
from sealrun.adapters.apply.recovery import InodeSignature, StepResult, get_inode_signature, inspect_step
from sealrun.adapters.apply.staleness import SourceChecker, build_stale_error, find_stale_paths
from sealrun.adapters.apply.steps import Step
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.filesystem.paths import format_paths, get_parent
from sealrun.contracts.failures import Failure, SealrunError

MAX_BATCHES = 32
_RACE_ERRNOS = {errno.EEXIST, errno.ENOENT, errno.ENOTEMPTY, errno.ENOTDIR, errno.ELOOP}


@dataclass(frozen=True)
class WriteResult:
    step_results: list[StepResult]
    failure: Failure | None

    def save(self, journal: Journal) -> None:
        failure = self.failure and {"code": self.failure.code, "message": self.failure.message}
        journal.write("result", {"findings": self.step_results, "failure": failure})

    @classmethod
    def load(cls, journal: Journal) -> Self:
        entry = journal.read("result")
        step_results = [StepResult(outcome, decode_version(actual)) for outcome, actual in entry["findings"]]
        return cls(step_results, entry["failure"] and Failure(**entry["failure"]))


class Writer:
    def __init__(self, workspace: Workspace, plan: WritePlan, sources: Sequence[Step] = ()) -> None:
        self._workspace = workspace
        self._plan = plan
        self._source_checker = SourceChecker(workspace, sources)
        self._inode_signatures: list[InodeSignature] = plan.journal.read("intent")["witnesses"]
        self._step_results = [StepResult("untouched")] * len(plan.steps)

    def start(self) -> WriteResult:
        try:
            self._write_pending_steps()
        except SealrunError as error:
            return WriteResult(self._step_results, error.failure)
        return self._build_result()

    def resume(self, new_sources: Sequence[bytes]) -> WriteResult:
        self._recover()
        if self._is_halted() or not self._get_pending_indexes():
            return self._build_result()
        try:
            self._require_unchanged(new_sources)
            self._plan.verify_backup(self._plan.backup_entries)
        except (SealrunError, OSError) as error:
            return WriteResult(self._step_results, to_sealrun_error(error).failure)
        return self.start()

    def stop(self, reason: str) -> WriteResult:
        """Determine which steps an interrupted write completed, and write no more."""
        self._recover()
        if self._is_halted() or not self._get_pending_indexes():
            return self._build_result()
        return WriteResult(self._step_results, Failure(code="INTERRUPTED", message=reason))

    def _recover(self) -> None:
        self._step_results = [self._recover_step(index) for index in range(len(self._plan.steps))]

    def _get_pending_indexes(self) -> list[int]:
        return [
            index
            for index, step_result in enumerate(self._step_results)
            if step_result.outcome == "untouched"
        ]

    def _is_halted(self) -> bool:
        return any(step_result.outcome in ("mismatch", "gone") for step_result in self._step_results)

    def _build_result(self) -> WriteResult:
        pairs = zip(self._plan.steps, self._step_results, strict=True)
        if missing_paths := [step.path for step, step_result in pairs if step_result.outcome == "gone"]:
            message = f"written files are missing or unreadable at read-back: {format_paths(missing_paths)}"
            return WriteResult(self._step_results, Failure(code="STALE", message=message))
        return WriteResult(self._step_results, None)

    def _write_pending_steps(self) -> None:
        pending = self._get_pending_indexes()
        batch_size = math.ceil(len(pending) / MAX_BATCHES)
        for position, index in enumerate(pending):
            self._workspace.clear_directory_cache()
            try:
                if position % batch_size == 0:
                    self._check_batch(pending[position : position + batch_size])
                self._write(index)
            except OSError as error:
                raise to_sealrun_error(error) from error
            if self._step_results[index].outcome != "verified":
                return

    def _check_batch(self, batch: list[int]) -> None:
        if modified_paths := self._source_checker.find_modified():
            self._require_unchanged(modified_paths)
        self._plan.verify_backup(self._plan.steps[index].path for index in batch)

    def _require_unchanged(self, modified_paths: Sequence[bytes]) -> None:
        pending_steps = [self._plan.steps[index] for index in self._get_pending_indexes()]
        stale_paths = [*modified_paths, *self._source_checker.find_modified()]
        stale_paths += find_stale_paths(self._workspace, pending_steps)
        if stale_paths:
            raise build_stale_error(stale_paths)

    def _write(self, index: int) -> None:
        """Write one approved file to the workspace: rename its staged copy to the target, or delete it.

        Check the staged copy and the target first, and read the target back afterwards.
        """
        path, before, after = self._plan.steps[index]
        if after:
            staged = self._workspace.read_state(self._plan.get_staged_path(index))
            if (
                get_inode_signature(staged.stat_result) != self._inode_signatures[index]
                or not staged.version
                or staged.version.digest != after.digest
            ):
                raise SealrunError("STALE", f"the staged copy of {format_paths([path])} was modified")
        if self._workspace.read_state(path).version != before:
            self._require_unchanged([path])
        replace_error = None
        try:
            self._replace(index)
        except OSError as error:
            replace_error = error  # The rename may still have happened, so the read-back decides the outcome.
            replace_error.filename = path
        self._step_results[index] = self._recover_step(index)
        if self._step_results[index].outcome == "untouched":
            if replace_error and replace_error.errno not in _RACE_ERRNOS:
                raise replace_error
            self._require_unchanged([path])

    def _replace(self, index: int) -> None:
        """Rename the staged file to the target. Keep the old file at a temporary path for the read-back."""
        workspace, plan = self._workspace, self._plan
        path, before, after = plan.steps[index]
        if before and after and workspace.exchange(plan.get_staged_path(index), path):
            return
        if before:
            workspace.rename(path, plan.get_old_file_path(index))
        elif plan.staging_directories[index] != get_parent(path):
            directories.create_parent_directories(workspace, plan, [path])
        elif path in plan.directories and workspace.is_directory(path):
            directories.remove_empty_tree(workspace, path)
        if after:
            workspace.rename_no_replace(plan.get_staged_path(index), path)

    def _recover_step(self, index: int) -> StepResult:
        step_result = self._inspect_step(index)
        if step_result.outcome == "displaced":
            with suppress(OSError):
                self._restore_displaced_file(index)
            step_result = self._inspect_step(index)
        if step_result.outcome == "displaced":
            return StepResult("mismatch", step_result.actual)
        return step_result

    def _inspect_step(self, index: int) -> StepResult:
        try:
            return inspect_step(self._workspace, self._plan, index, self._inode_signatures[index])
        except OSError:
            return StepResult("gone")

    def _restore_displaced_file(self, index: int) -> None:
        workspace, plan = self._workspace, self._plan
        path = plan.steps[index].path
        if not workspace.lstat(plan.get_old_file_path(index)):
            workspace.exchange(plan.get_staged_path(index), path)
            return
        if plan.steps[index].after and workspace.lstat(path):
            workspace.rename_no_replace(path, plan.get_staged_path(index))
        workspace.rename_no_replace(plan.get_old_file_path(index), path)


def to_sealrun_error(error: SealrunError | OSError) -> SealrunError:
    if isinstance(error, SealrunError):
        return error
    name = error.filename or "the backup in the state directory"
    location = format_paths([name]) if isinstance(name, bytes) else name
    return SealrunError("UNKNOWN", f"cannot write the change: {error.strerror or error} (at {location})")
