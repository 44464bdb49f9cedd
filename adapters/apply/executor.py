"""Idempotent apply: write an approved change at most once, however often the call is retried."""

import errno
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sealrun.adapters.apply import transactions
from sealrun.adapters.apply.branches import Branch
from sealrun.adapters.apply.decisions import require_approval
from sealrun.adapters.apply.journal import Journal, JournalHeader, list_run_journals
from sealrun.adapters.apply.mismatches import (
    diff_against_workspace,
    load_mismatch,
    record_read_back_mismatch,
    record_repeat_mismatch,
)
from sealrun.adapters.apply.plans import WritePlan
from sealrun.adapters.apply.preparation import WriteRequest
from sealrun.adapters.apply.recovery import StepResult
from sealrun.adapters.apply.staleness import SourceChecker, build_stale_error
from sealrun.adapters.apply.steps import Step, build_steps
from sealrun.adapters.apply.subjects import load_subject
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.apply.writer import WriteResult, to_sealrun_error
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.approval import ApplyResult, Mismatch, RecordedDecision, Subject, TargetResult
from sealrun.contracts.change import STAGED_FILE_PATTERN, FileChange
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import Failure, SealrunError

_TRANSIENT_ERRNOS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.ESTALE,
}


def apply_change(
    store: Store,
    state_directory: StateDirectory,
    digest: str,
    decisions: Sequence[RecordedDecision],
    *,
    action_id: str,
    accepted_mismatches: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> ApplyResult:
    """Apply the subject stored under `digest`. Idempotent. Raise only TRANSIENT, which requests a retry.

    `environment` is the caller's, and selects the user's git configuration. It defaults to `os.environ`.
    """
    try:
        subject = load_subject(store, digest)
        require_approval(subject, digest, decisions)
        if not subject.destination:
            raise SealrunError("DENIED", f"{digest} permits no write: its approval had no apply node")
        with Workspace(subject.workspace) as workspace:
            workspace.lock()
            executor = _ApplyExecutor(
                store, state_directory, workspace, subject, digest, action_id, environment
            )
            return executor.run(accepted_mismatches)
    except SealrunError as error:
        if error.code == "TRANSIENT":
            raise
        return ApplyResult(failure=error.failure)
    except OSError as error:
        # Files may have been written, and only a retry can journal that.
        if error.errno in _TRANSIENT_ERRNOS:
            raise SealrunError("TRANSIENT", to_sealrun_error(error).message) from error
        return ApplyResult(failure=to_sealrun_error(error).failure)


def check_destination(store: Store, subject: Subject) -> None:
    """Raise if the apply of `subject` is certain to fail, so that no approval is requested for it."""
    build_steps(subject.files)
    if subject.destination and subject.destination.branch:
        Branch(store, subject, digest_json(subject.model_dump(mode="json"))).check()


class _ApplyExecutor:
    def __init__(
        self,
        store: Store,
        state_directory: StateDirectory,
        workspace: Workspace,
        subject: Subject,
        digest: str,
        action_id: str,
        environment: Mapping[str, str] | None,
    ) -> None:
        self._environment = environment
        self._store, self._state_directory = store, state_directory
        self._workspace, self._subject = workspace, subject
        self._steps = build_steps(subject.files)
        target_paths = {step.path for step in self._steps}
        self._sources = [source for source in build_steps(subject.sources) if source.path not in target_paths]
        branch = subject.destination.branch if subject.destination else None
        self._header = JournalHeader(
            kind="branch" if branch else "apply",
            run=subject.run,
            execution=subject.execution,
            workspace=subject.workspace,
            digest=digest,
            node=subject.node,
            round=subject.round,
            action_id=action_id,
            branch=branch,
        )

    def run(self, accepted_mismatches: Sequence[str]) -> ApplyResult:
        try:
            return self._begin_or_resume(accepted_mismatches)
        except SealrunError as error:
            if error.code == "TRANSIENT" or self._has_intent():
                raise
            return ApplyResult(targets=self._build_untouched_targets(self._header), failure=error.failure)

    def _has_intent(self) -> bool:
        return any(journal.has_entry("intent") for journal in self._filter_by_digest(self._load_journals()))

    def _build_untouched_targets(self, header: JournalHeader) -> tuple[TargetResult, ...]:
        untouched = StepResult("untouched")
        return tuple(self._build_target_result(file, untouched, header) for file in self._subject.files)

    def _begin_or_resume(self, accepted_mismatches: Sequence[str]) -> ApplyResult:
        journals = self._load_journals()
        if not (current_journals := self._filter_by_digest(journals)):
            previous = [
                candidate
                for candidate in journals
                if candidate.header.kind == "restore" or self._is_same_node_and_round(candidate.header)
            ]
            if previous := [journal for journal in previous if journal.has_entry("intent")]:
                return self._report_repeated_write(previous)
            return self._begin(self._header, self._steps)
        latest = current_journals[-1]
        if any(journal.header.kind == "restore" for journal in journals[journals.index(latest) :]):
            message = "this run was restored, so its approval cannot be reused: start a new run to write"
            return ApplyResult(failure=Failure(code="STALE", message=message))
        applied = self._resume(latest)
        if applied.mismatch and applied.mismatch.digest in accepted_mismatches:
            header = replace(self._header, permit=applied.mismatch.digest)
            try:
                return self._begin(header, self._get_steps_after_mismatch(applied, applied.mismatch))
            except SealrunError as error:
                if error.code == "TRANSIENT":
                    raise
                return ApplyResult(targets=applied.targets, backup=applied.backup, failure=error.failure)
        return applied

    def _load_journals(self) -> list[Journal]:
        """Return this execution's journals. Roll back those with neither an intent nor a mismatch entry."""
        journals = []
        execution_key = (self._header.execution, self._header.workspace)
        for journal in list_run_journals(self._state_directory, self._header.run):
            if (journal.header.execution, journal.header.workspace) != execution_key:
                continue
            if journal.has_entry("intent") or journal.has_entry("mismatch"):
                journals.append(journal)
            else:
                transactions.roll_back_preparation(self._workspace, journal)
        return journals

    def _filter_by_digest(self, journals: list[Journal]) -> list[Journal]:
        return [journal for journal in journals if journal.header.digest == self._header.digest]

    def _is_same_node_and_round(self, header: JournalHeader) -> bool:
        return (header.node, header.round) == (self._header.node, self._header.round)

    def _report_repeated_write(self, previous: list[Journal]) -> ApplyResult:
        """Report a mismatch: a workflow reset repeated this node and round with a different approval."""
        for journal in previous:
            if journal.header.kind != "branch" and not journal.has_entry("closed"):
                transactions.close_journal(self._workspace, journal)
        files = (
            self._subject.files
            if self._header.branch
            else diff_against_workspace(self._store, self._workspace, self._steps)
        )
        journal = Journal.create(self._state_directory, self._header)
        record_repeat_mismatch(self._store, journal, previous[-1], files)
        return self._resume(journal)

    def _get_steps_after_mismatch(self, applied: ApplyResult, mismatch: Mismatch) -> list[Step]:
        mismatch_steps = {file.raw_path: Step.from_change(file) for file in mismatch.files}
        verified_paths = {
            (target.path, target.path_base64) for target in applied.targets if target.outcome == "verified"
        }
        steps = []
        for file, step in zip(self._subject.files, self._steps, strict=True):
            if step.path in mismatch_steps:
                if self._workspace.read_state(step.path).version != step.after:
                    steps.append(mismatch_steps[step.path])
            elif (file.path, file.path_base64) not in verified_paths:
                steps.append(step)
        return steps

    def _begin(self, header: JournalHeader, steps: list[Step]) -> ApplyResult:
        if header.branch:
            return self._commit_to_branch(None, header)
        request = WriteRequest(
            steps=[step for step in steps if step.before != step.after],
            read_content=lambda step: self._store.iter_chunks(step.after.digest) if step.after else (),
            sources=self._sources,
            new_sources=self._find_new_sources(),
        )
        return self._build_apply_result(
            *transactions.execute_write(self._workspace, self._state_directory, header, request)
        )

    def _resume(self, journal: Journal) -> ApplyResult:
        if not journal.has_entry("intent"):
            targets = self._build_untouched_targets(journal.header)
            return ApplyResult(targets=targets, mismatch=load_mismatch(journal))
        if journal.header.branch:
            return self._commit_to_branch(journal, journal.header)
        if journal.has_entry("result"):
            return self._build_apply_result(*transactions.close_journal(self._workspace, journal))
        return self._build_apply_result(
            *transactions.resume_write(self._workspace, journal, self._sources, self._find_new_sources())
        )

    def _find_new_sources(self) -> list[bytes]:
        if not self._subject.source_globs:
            return []
        trees = Trees(self._store, self._state_directory)
        snapshot = trees.take_snapshot(Path(self._subject.workspace), self._environment)
        current_sources = trees.list_source_files(snapshot, self._subject.source_globs)
        known_paths = {step.path for step in (*self._sources, *self._steps)}
        return [
            path
            for file in current_sources
            if (path := file.raw_path) not in known_paths and not STAGED_FILE_PATTERN.search(path)
        ]

    def _commit_to_branch(self, journal: Journal | None, header: JournalHeader) -> ApplyResult:
        branch = Branch(self._store, self._subject, header.digest, self._environment)
        if not journal:
            modified_sources = SourceChecker(self._workspace, self._sources).find_modified()
            if modified_paths := modified_sources + self._find_new_sources():
                raise build_stale_error(modified_paths)
            commit = branch.create_commit(self._state_directory)
            journal = Journal.create(self._state_directory, header)
            journal.write("intent", {"commit": commit})
        commit = journal.read("intent")["commit"]
        if not journal.has_entry("result"):
            branch.publish(commit)
            journal.write("result", {"commit": commit})
        pairs = zip(self._subject.files, self._steps, strict=True)
        targets = (
            self._build_target_result(file, StepResult("verified", step.after), header)
            for file, step in pairs
        )
        return ApplyResult(targets=tuple(targets), branch=header.branch, commit=commit)

    def _build_apply_result(self, plan: WritePlan, result: WriteResult) -> ApplyResult:
        """Convert `result`. A path that is not in `plan` already had the approved content."""
        journal = plan.journal
        step_results = {
            step.path: step_result for step, step_result in zip(plan.steps, result.step_results, strict=True)
        }
        targets = []
        for file, step in zip(self._subject.files, self._steps, strict=True):
            step_result = step_results.get(step.path) or StepResult("verified", step.after)
            if step_result.outcome != "gone":
                targets.append(self._build_target_result(file, step_result, journal.header))
        failure = result.failure or transactions.get_late_edit_failure(journal)
        mismatched_steps = [step for step in plan.steps if step_results[step.path].outcome == "mismatch"]
        mismatch = None
        if mismatched_steps and not failure:
            mismatch = load_mismatch(journal) or record_read_back_mismatch(
                self._store, self._workspace, journal, mismatched_steps
            )
        backup = journal.read_digest("plan")
        return ApplyResult(targets=tuple(targets), backup=backup, failure=failure, mismatch=mismatch)

    @staticmethod
    def _build_target_result(
        file: FileChange, step_result: StepResult, header: JournalHeader
    ) -> TargetResult:
        actual = step_result.actual if step_result.outcome != "untouched" else None
        return TargetResult(
            path=file.path,
            path_base64=file.path_base64,
            action_id=header.action_id,
            outcome=step_result.outcome,
            before=file.before,
            after=actual.digest if actual else None,
        )
