"""Verify a receipt against a directory, offline: without a server or a store."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sealrun.adapters.apply.branches import has_digest_trailer
from sealrun.adapters.apply.decisions import identify_decider, require_approval
from sealrun.adapters.apply.git_objects import compute_object_id, list_git_files, to_git_mode
from sealrun.adapters.apply.steps import FileVersion, build_steps
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.filesystem.paths import ROOT_PATH, join_path
from sealrun.adapters.git import run_git
from sealrun.adapters.receipts.receipt_file import (
    Approval,
    ReceiptFile,
    get_required_digests,
    iter_references,
)
from sealrun.adapters.trees.repository import Repository
from sealrun.contracts.approval import ApplyResult, Subject
from sealrun.contracts.base import Model
from sealrun.contracts.change import decode_path
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError


class FailedCheck(Model):
    name: str
    """A path, a branch or a digest."""
    problem: str


class Verification(Model):
    """The result of `verify_receipt`. Control characters in its text are escaped."""

    ok: bool
    findings: tuple[FailedCheck, ...]
    checked: tuple[str, ...]
    """The checks that passed. Signers' keys come from the receipt, so compare them with trusted copies."""


def verify_receipt(receipt: Path, directory: Path) -> Verification:
    """Verify the applied changes, or else the last approved one. Raise BAD_INPUT for a damaged receipt."""
    if not directory.is_dir():
        raise SealrunError("BAD_INPUT", f"{directory} is not a directory")
    with closing(ReceiptFile(receipt)) as file:
        content = file.read_receipt()
        subjects = [(approval, file.read_subject(approval.digest)) for approval in content.approvals]
        subject_digests = (get_required_digests(subject) for _, subject in subjects)
        for digest in set(iter_references(content.report)).union(*subject_digests):
            file.verify_object(digest)
        effective_approvals = [pair for pair in subjects if pair[0].applied]
        if not effective_approvals:
            effective_approvals = [pair for pair in subjects if not _get_denial_reason(*pair)][-1:]
        problems = list(_iter_problems(file, effective_approvals, directory.resolve()))
        checked = [
            escape_unprintable(description)
            for pair in effective_approvals
            for description in _iter_passed_checks(*pair)
        ]
    failed_checks = tuple(
        FailedCheck(name=escape_unprintable(name), problem=escape_unprintable(problem))
        for name, problem in problems
    )
    return Verification(ok=not failed_checks, findings=failed_checks, checked=tuple(checked))


def _get_denial_reason(approval: Approval, subject: Subject) -> str | None:
    try:
        require_approval(subject, approval.digest, approval.decisions)
    except SealrunError as error:
        if error.code != "DENIED":
            raise
        return error.message
    return None


def _iter_problems(
    file: ReceiptFile, effective_approvals: list[tuple[Approval, Subject]], directory: Path
) -> Iterator[tuple[str, str]]:
    if not effective_approvals:
        yield "receipt", "contains no approved change"
    expected: dict[bytes, FileVersion | None] = {}
    for approval, subject in effective_approvals:
        if denial_reason := _get_denial_reason(approval, subject):
            yield approval.digest, denial_reason
        if approval.applied:
            yield from _iter_result_problems(approval.digest, subject, approval.applied)
        if approval.applied and subject.destination and subject.destination.branch:
            for name, problem in _iter_commit_problems(file, approval, subject, directory):
                yield name or subject.destination.branch, problem
        else:
            expected.update((step.path, step.after) for step in build_steps(subject.files))
    with Workspace(str(directory)) as workspace:
        for path, version in expected.items():
            if file_problem := _check_file(workspace, path, version):
                yield decode_path(path), file_problem


def _iter_result_problems(digest: str, subject: Subject, applied: ApplyResult) -> Iterator[tuple[str, str]]:
    if stop_reason := applied.failure or applied.mismatch:
        yield digest, f"the apply did not finish: {stop_reason.message}"
        return
    if not subject.destination:
        yield digest, "the approval permits no write"
    verified = {(t.path, t.path_base64, t.after) for t in applied.targets if t.outcome == "verified"}
    for path, *_ in sorted(verified ^ {(f.path, f.path_base64, f.after) for f in subject.files}, key=str):
        yield path or digest, "the recorded result is not the approved one"


def _check_file(workspace: Workspace, path: bytes, expected: FileVersion | None) -> str | None:
    try:
        actual = workspace.read_state(path).version
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if not actual or not expected:
        return None if actual == expected else "is missing" if expected else "should have been deleted"
    if actual.digest != expected.digest:
        return f"has {actual.digest}, not the approved {expected.digest}"
    # A clone preserves only the mode bits that git tracks.
    if to_git_mode(actual.mode) != to_git_mode(expected.mode):
        return f"has mode {actual.mode}, not {expected.mode}"
    return None


def _iter_commit_problems(
    file: ReceiptFile, approval: Approval, subject: Subject, directory: Path
) -> Iterator[tuple[str, str]]:
    commit = (approval.applied and approval.applied.commit) or ""
    repository = Repository.discover(directory)
    is_object_id = re.fullmatch(r"[0-9a-f]{40,64}", commit)
    if not repository or not is_object_id or not has_digest_trailer(directory, commit, approval.digest):
        yield "", f"{directory} has no commit {commit} with this approval's digest"
        return
    assert subject.destination
    ref = f"refs/heads/{subject.destination.branch}".replace("\0", "")
    if run_git(["merge-base", "--is-ancestor", commit, ref], cwd=directory, check=False).returncode == 1:
        yield "", f"no longer contains the commit {commit}"
    prefix = os.fsencode("/".join(directory.relative_to(repository.top).parts)) or ROOT_PATH
    files = list_git_files(directory, commit)
    steps = {join_path(prefix, step.path): step for step in build_steps(subject.files)}
    for path, (_, _, after) in steps.items():
        expected_entry = None
        if after:
            object_id = compute_object_id(file, after.digest, repository.object_format)
            expected_entry = object_id, to_git_mode(after.mode)
        if files.get(path) != expected_entry:
            yield decode_path(path), f"is not as approved in the commit {commit}"
    if not subject.destination.include_uncommitted:
        result = run_git(["rev-parse", "-q", "--verify", f"{commit}^"], cwd=directory, check=False)
        parent_files = list_git_files(directory, result.stdout.decode().strip())
        changed_paths = {path for path, _ in files.items() ^ parent_files.items()}
        for path in sorted(changed_paths - steps.keys()):
            yield decode_path(path), f"is changed by the commit {commit}, but was not approved"


def _iter_passed_checks(approval: Approval, subject: Subject) -> Iterator[str]:
    yield f"{approval.digest} covers {len(subject.files)} file(s) of run {subject.run}, with their proof"
    for evidence in subject.proof:
        if evidence.record.tree == subject.tree.id:
            yield f"{evidence.node} ran on the approved tree: {evidence.record.status}"
    for decision in approval.decisions:
        decider = identify_decider(subject, decision) if decision.digest == approval.digest else None
        if decider is None:
            continue
        if decision.route == "rule":
            yield f"{decision.decision}: by rule, unsigned ({decision.note})"
        elif subject.approvers:
            yield f"{decision.decision}: signed by {decider} with {subject.approvers[decider]}"
        else:
            yield f"{decision.decision}: by {decider or 'an unnamed actor'}, unsigned"
