"""Load a run's change from the store, export its receipt, and restore the files that it replaced."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from sealrun.adapters.apply.restore import RestoreResult, restore_run
from sealrun.adapters.apply.subjects import load_subject
from sealrun.adapters.diffs.patch import write_patch
from sealrun.adapters.diffs.review import FileReview, review_file
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.receipts.export import export_receipt
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.approval import ApplyResult, RecordedDecision, Subject
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.change import FileChange
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.report import Report
from sealrun.contracts.run.proof import find_late_baselines


@dataclass(frozen=True)
class Change:
    """A run's file changes. `files` are read from the stored object `digest`, so that digest covers them."""

    store: Store
    files: tuple[FileChange, ...]
    digest: str | None = None
    subject: Subject | None = None
    earlier: tuple[RecordedDecision, ...] = ()
    """The decisions of previous rounds."""
    late_baselines: tuple[AttemptRecord, ...] = ()
    """The results of baseline checks that ended after `subject` was stored."""

    def review(self, file: FileChange) -> FileReview:
        return review_file(self.store, file)

    def read(self, digest: str) -> bytes:
        """Return the content for `digest`, which is a file's `before` or `after`."""
        return self.store.get(digest)

    def write_patch(self, out: BinaryIO) -> None:
        write_patch(self.store, self.files, out)


def load_change(store: Store, state_directory: StateDirectory, report: Report, digest: str | None) -> Change:
    """Return the change for `digest`. Default: the pending approval's, or else the run's latest change."""
    waiting = [wait for wait in report.waiting if wait.kind == "approval"]
    requested_digests = [node.approval.digest for node in report.nodes.values() if node.approval]
    if digest is None and len(waiting) > 1:
        choices = "".join(f"\n  {wait.digest}  {wait.run} {wait.node}" for wait in waiting[:20])
        raise SealrunError("BAD_INPUT", f"{len(waiting)} changes await approval; pass a digest:{choices}")
    if digest and digest not in requested_digests and all(wait.digest != digest for wait in waiting):
        raise SealrunError("BAD_INPUT", f"the run {report.run} has no approval with the digest {digest[:80]}")
    candidate_digests = [digest, *(wait.digest for wait in waiting), *reversed(requested_digests)]
    selected_digest = next(filter(None, candidate_digests), None)
    if selected_digest:
        subject = load_subject(store, selected_digest)
        if digest or waiting or report.tree is None or subject.tree.id == report.tree.id:
            late_baselines = find_late_baselines(subject, report)
            previous_decisions = report.get_previous_decisions(selected_digest)
            return Change(store, subject.files, selected_digest, subject, previous_decisions, late_baselines)
    if report.tree is None:
        return Change(store, ())
    unwritten_tree = report.tree.model_copy(update={"written": None})
    return Change(store, tuple(Trees(store, state_directory).list_pending_changes(unwritten_tree)))


def export_run_receipt(store: Store, report: Report, receipt: Path) -> None:
    try:
        approvals = _list_approvals(report)
    except ValidationError:
        cause = f"the run {report.run} has a decision or a result from a newer version of Sealrun"
        raise SealrunError("BAD_INPUT", f"{cause}; export it with that version") from None
    if not approvals:
        children = [child for node in report.nodes.values() for child in node.children]
        hint = f"; export one of its children, such as {children[0]}" if children else ""
        raise SealrunError("BAD_INPUT", f"the run {report.run} requested no approval{hint}")
    export_receipt(store, report.model_dump(mode="json"), approvals, receipt)


def _list_approvals(report: Report) -> list[tuple[str, list[RecordedDecision], ApplyResult | None]]:
    """Validate the approvals and their results again, strictly: a receipt must not omit an unknown key."""
    applied = {
        node.written.digest: ApplyResult(
            targets=node.result or (),
            failure=Failure.model_validate(node.failure.model_dump()) if node.failure else None,
            **node.written.model_dump(exclude={"digest"}),
        )
        for node in report.nodes.values()
        if node.written
    }
    return [
        (
            approval.digest,
            [RecordedDecision.model_validate(decision.model_dump()) for decision in approval.decisions],
            applied.get(approval.digest),
        )
        for node in report.nodes.values()
        if (approval := node.approval)
    ]


def restore(
    run: str, *, home: Path | None = None, workspace: Path | None = None, keep_edited: bool = False
) -> RestoreResult:
    """Restore the files that `run` replaced. This needs only the state directory, and no server."""
    state_directory = StateDirectory(home.resolve()) if home else StateDirectory.locate()
    return restore_run(
        state_directory,
        run,
        workspace=str(workspace.resolve()) if workspace else None,
        keep_edited=keep_edited,
    )
