"""Restore the files that a run wrote, using only its journals and backups."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sealrun.adapters.apply import transactions
from sealrun.adapters.apply.attributes import Attributes
from sealrun.adapters.apply.branches import format_deletion_command
from sealrun.adapters.apply.journal import Journal, JournalHeader, list_run_journals
from sealrun.adapters.apply.plans import WritePlan
from sealrun.adapters.apply.preparation import WriteRequest
from sealrun.adapters.apply.steps import FileVersion, Step
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.apply.writer import WriteResult, to_sealrun_error
from sealrun.adapters.filesystem.paths import collect_parents, format_paths
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.base import Model
from sealrun.contracts.change import decode_path
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError


class RestoreResult(Model):
    run: str
    workspace: str
    restored: tuple[str, ...] = ()
    already_original: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()
    """Files that were edited after the apply, and skipped because of `keep_edited`."""
    notes: tuple[str, ...] = ()
    """Remaining manual actions, such as deleting a branch."""


class _WrittenStep(NamedTuple):
    plan: WritePlan
    step: Step
    verified: bool


@dataclass
class _WriteHistory:
    writes: dict[bytes, list[_WrittenStep]] = field(default_factory=dict)
    """For each path, the writes that no restore has undone, oldest first."""
    directories: dict[bytes, Attributes | None] = field(default_factory=dict)
    """Each directory's attributes before the run's first write. None if it did not exist."""

    def add_apply(self, plan: WritePlan, result: WriteResult) -> None:
        for step, step_result in zip(plan.steps, result.step_results, strict=True):
            if step_result.outcome != "untouched":
                self.writes.setdefault(step.path, []).append(
                    _WrittenStep(plan, step, step_result.outcome == "verified")
                )
        paths = [step.path for step in plan.steps]
        for directory in collect_parents(paths).union(paths, plan.directories):
            self.directories.setdefault(directory, plan.directories.get(directory))

    def add_restore(self, plan: WritePlan, result: WriteResult) -> None:
        pairs = zip(plan.steps, result.step_results, strict=True)
        unrestored_paths = {
            decode_path(step.path) for step, step_result in pairs if step_result.outcome != "verified"
        }
        unrestored_paths.update(plan.journal.header.kept)
        self.writes = {
            path: writes if decode_path(path) in unrestored_paths else []
            for path, writes in self.writes.items()
        }
        if not unrestored_paths:
            self.directories = {}


def restore_run(
    state_directory: StateDirectory, run: str, *, workspace: str | None = None, keep_edited: bool = False
) -> RestoreResult:
    """Undo the last execution of `run` that wrote files. `workspace`, if set, filters the executions."""
    journals = [
        journal
        for journal in list_run_journals(state_directory, run)
        if workspace in (None, journal.header.workspace)
    ]
    started_journals = [
        journal for journal in journals if journal.header.kind != "restore" and journal.has_entry("intent")
    ]
    if not journals:
        raise SealrunError(
            "BAD_INPUT",
            f"{state_directory.root} has no backup of run {escape_unprintable(run)}: it wrote nothing here",
        )
    last_header = (started_journals or journals)[-1].header
    header = JournalHeader(
        kind="restore", run=run, execution=last_header.execution, workspace=last_header.workspace
    )
    try:
        with Workspace(header.workspace) as open_workspace:
            open_workspace.lock()
            return _restore_execution(open_workspace, state_directory, header, keep_edited)
    except OSError as error:
        raise SealrunError(
            "UNKNOWN", f"{to_sealrun_error(error)}. Fix the error and restore again"
        ) from error


def _restore_execution(
    workspace: Workspace, state_directory: StateDirectory, header: JournalHeader, keep_edited: bool
) -> RestoreResult:
    execution_key = (header.workspace, header.execution)
    journals = [
        journal
        for journal in list_run_journals(state_directory, header.run)
        if (journal.header.workspace, journal.header.execution) == execution_key
    ]
    history, notes = _recover_history(workspace, journals)
    steps, edited_paths, unchanged_paths = _plan_undo(workspace, history)
    if edited_paths and not keep_edited:
        raise SealrunError(
            "STALE",
            f"nothing was restored, since it would undo later edits to: {format_paths(edited_paths)}; "
            "--keep-edited restores the rest",
        )
    if history.directories:
        header = replace(header, kept=_to_display_paths(edited_paths))
        request = _build_write_request(history, steps)
        _require_verified(*transactions.execute_write(workspace, state_directory, header, request))
    return RestoreResult(
        run=header.run,
        workspace=header.workspace,
        restored=_to_display_paths([step.path for step in steps]),
        already_original=_to_display_paths(unchanged_paths),
        kept=_to_display_paths(edited_paths),
        notes=tuple(notes),
    )


def _to_display_paths(paths: list[bytes]) -> tuple[str, ...]:
    return tuple(map(decode_path, sorted(paths)))


def _recover_history(workspace: Workspace, journals: list[Journal]) -> tuple[_WriteHistory, list[str]]:
    history, notes = _WriteHistory(), []
    for journal in journals:
        if not journal.has_entry("intent"):
            if not journal.has_entry("mismatch"):
                transactions.roll_back_preparation(workspace, journal)
        elif journal.header.branch:
            command = format_deletion_command(workspace.root, journal.header.branch)
            notes.append(f"the run committed to the branch {journal.header.branch}; to delete it: {command}")
        else:
            add_to_history = history.add_restore if journal.header.kind == "restore" else history.add_apply
            add_to_history(*transactions.close_journal(workspace, journal))
            if late_edit_failure := transactions.get_late_edit_failure(journal):
                notes.append(late_edit_failure.message)
    return history, notes


def _plan_undo(workspace: Workspace, history: _WriteHistory) -> tuple[list[Step], list[bytes], list[bytes]]:
    steps, edited_paths, unchanged_paths = [], [], []
    for path, writes in history.writes.items():
        current = workspace.read_state(path).version if writes else None
        if not writes or current == writes[0].step.before:
            unchanged_paths.append(path)
        elif _can_undo_safely(current, writes):
            steps.append(Step(path, current, writes[0].step.before))
        else:
            edited_paths.append(path)
    return steps, edited_paths, unchanged_paths


def _can_undo_safely(current: FileVersion | None, writes: list[_WrittenStep]) -> bool:
    """Return whether undoing `writes`, newest first, reaches the original without losing a user's edit."""
    version, is_discard_approved = current, False
    for plan, step, verified in reversed(writes):
        if version == step.after or is_discard_approved or (not version and not verified):
            # Approving a mismatch permits discarding the content that the mismatch displayed.
            version, is_discard_approved = step.before, bool(plan.journal.header.permit)
    return version == writes[0].step.before


def _build_write_request(history: _WriteHistory, steps: list[Step]) -> WriteRequest:
    def get_first_plan(step: Step) -> WritePlan:
        return history.writes[step.path][0].plan

    def read_content(step: Step) -> Iterator[bytes]:
        with get_first_plan(step).journal.backup_path.open("rb", buffering=0) as backup_file:
            yield from get_first_plan(step).backup_entries[step.path].iter_chunks(backup_file)

    if unrecoverable_paths := [
        step.path for step in steps if step.after and not get_first_plan(step).journal.backup_path.exists()
    ]:
        raise SealrunError(
            "BAD_INPUT",
            f"the backup was removed, so these files cannot be restored: {format_paths(unrecoverable_paths)}",
        )
    return WriteRequest(
        steps=steps,
        read_content=read_content,
        get_attributes=lambda step: get_first_plan(step).backup_entries[step.path].attributes,
        target_directories={
            path: attributes for path, attributes in history.directories.items() if attributes
        },
    )


def _require_verified(plan: WritePlan, result: WriteResult) -> None:
    failure = result.failure or transactions.get_late_edit_failure(plan.journal)
    pairs = zip(plan.steps, result.step_results, strict=True)
    unrestored_paths = [step.path for step, step_result in pairs if step_result.outcome != "verified"]
    if failure or unrestored_paths:
        reason = failure.message if failure else "a file was modified during the restore"
        suffix = f". Not restored: {format_paths(unrestored_paths)}" if unrestored_paths else ""
        raise SealrunError(failure.code if failure else "STALE", reason + suffix)
