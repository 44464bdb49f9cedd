"""The write transaction that apply and restore share. The caller must hold the workspace lock."""

from collections.abc import Sequence
from contextlib import suppress

from sealrun.adapters.apply import directories
from sealrun.adapters.apply.journal import Journal, JournalHeader
from sealrun.adapters.apply.plans import WritePlan
from sealrun.adapters.apply.preparation import WriteRequest, prepare_write
from sealrun.adapters.apply.steps import Step
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.apply.writer import Writer, WriteResult, to_sealrun_error
from sealrun.adapters.filesystem.paths import collect_parents, join_path
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.change import decode_path
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import Failure, SealrunError


def execute_write(
    workspace: Workspace, state_directory: StateDirectory, header: JournalHeader, request: WriteRequest
) -> tuple[WritePlan, WriteResult]:
    """Execute `request`. Raise SealrunError if it cannot start, OSError if its result is not journaled."""
    journal = None
    try:
        journal = Journal.create(state_directory, header)
        plan = prepare_write(workspace, journal, request)
    except (SealrunError, OSError) as error:
        if journal and journal.has_entry("intent"):
            raise
        if journal:
            roll_back_preparation(workspace, journal)
        raise to_sealrun_error(error) from None
    return _finalize_write(workspace, plan, Writer(workspace, plan, request.sources).start())


def resume_write(
    workspace: Workspace, journal: Journal, sources: Sequence[Step], new_sources: Sequence[bytes]
) -> tuple[WritePlan, WriteResult]:
    plan = WritePlan.load(journal)
    return _finalize_write(workspace, plan, Writer(workspace, plan, sources).resume(new_sources))


def close_journal(workspace: Workspace, journal: Journal) -> tuple[WritePlan, WriteResult]:
    """Close a journal that has an intent entry, without writing any more targets."""
    plan = WritePlan.load(journal)
    if not journal.has_entry("result"):
        reason = "the write was interrupted, and then superseded by a restore or another approval"
        return _finalize_write(workspace, plan, Writer(workspace, plan).stop(reason))
    result = WriteResult.load(journal)
    if not journal.has_entry("closed"):
        _clean_up(workspace, plan, result)
    return plan, result


def roll_back_preparation(workspace: Workspace, journal: Journal) -> None:
    """Delete the staged files, new directories and journal of a transaction that has no intent entry."""
    if journal.has_entry("plan"):
        plan = WritePlan.load(journal)
        for index in range(len(plan.steps)):
            if workspace.lstat(plan.get_staged_path(index)):
                workspace.unlink(plan.get_staged_path(index))
        directories.remove_empty_directories(workspace, plan, ())
    journal.delete()


def get_late_edit_failure(journal: Journal) -> Failure | None:
    if not (rescued := journal.read("closed")["rescued"]):
        return None
    names = ", ".join(map(escape_unprintable, rescued))
    return Failure(
        code="STALE", message=f"a file was edited while it was being replaced; the edit is saved in: {names}"
    )


def _finalize_write(
    workspace: Workspace, plan: WritePlan, result: WriteResult
) -> tuple[WritePlan, WriteResult]:
    _sync_directories(workspace, plan)
    result.save(plan.journal)
    _clean_up(workspace, plan, result)
    return plan, result


def _sync_directories(workspace: Workspace, plan: WritePlan) -> None:
    workspace.clear_directory_cache()
    workspace.sync(collect_parents(step.path for step in plan.steps), use_syncfs=plan.use_syncfs)


def _clean_up(workspace: Workspace, plan: WritePlan, result: WriteResult) -> None:
    """Remove temporary files and close the journal. Recovery needs them until the result is durable."""
    rescued = [
        path for index in range(len(plan.steps)) for path in _remove_temporary_files(workspace, plan, index)
    ]
    pairs = zip(plan.steps, result.step_results, strict=True)
    deleted = [
        step.path for step, step_result in pairs if not step.after and step_result.outcome == "verified"
    ]
    directories.remove_empty_directories(workspace, plan, deleted)
    directories.restore_directories(workspace, plan)
    _sync_directories(workspace, plan)
    plan.journal.write("closed", {"rescued": [decode_path(path) for path in rescued]})


def _remove_temporary_files(workspace: Workspace, plan: WritePlan, index: int) -> list[bytes]:
    """Delete a step's temporary files. Rename, and return, any that was modified through an open handle."""
    step = plan.steps[index]
    expected_digests = [version.digest for version in (step.before, step.after) if version]
    rescued = []
    for path in (plan.get_staged_path(index), plan.get_old_file_path(index)):
        file_state = workspace.read_state(path)
        if file_state.version and file_state.version.digest in expected_digests:
            with suppress(FileNotFoundError):
                workspace.unlink(path)
        elif file_state.stat_result:
            name = decode_path(step.path.rpartition(b"/")[2][:48]).replace("\\", "")
            suffix = path.rpartition(b".sealrun-")[2]
            rescued.append(join_path(plan.staging_directories[index], name.encode() + b".rescued-" + suffix))
            workspace.rename_no_replace(path, rescued[-1])
    return rescued
