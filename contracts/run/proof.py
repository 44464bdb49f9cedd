"""Rules that interpret the attempts in an approval's proof."""

from typing import Literal

from sealrun.contracts.approval import Evidence, Subject
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.change import Tree
from sealrun.contracts.report import Report

Coverage = Literal["baseline", "edited", "no_files", "subject_tree", "other_tree"]


def is_unfinished(record: AttemptRecord) -> bool:
    return record.status in ("running", "waiting")


def has_ended(record: AttemptRecord, report: Report) -> bool:
    """Return whether the attempt is over. In a terminated run, its record is still unfinished."""
    return report.ended or not is_unfinished(record)


def is_check(node_kind: str, record: AttemptRecord) -> bool:
    """Return whether the attempt is a command that changed no file."""
    return node_kind == "run" and not record.changed


def classify_coverage(evidence: Evidence, subject: Subject) -> Coverage:
    """Return what the attempt's result describes. Only `subject_tree` is the files to be approved."""
    if evidence.baseline_run:
        return "baseline"
    if evidence.access == "write" and evidence.record.changed:
        return "edited"
    if evidence.access in (None, "none"):
        return "no_files"
    return "subject_tree" if evidence.record.tree == subject.tree.id else "other_tree"


def list_subject_checks(subject: Subject) -> list[AttemptRecord]:
    """Return the commands, passed or failed, that ran on exactly the files that `subject` covers."""
    return [
        evidence.record
        for evidence in subject.proof
        if evidence.kind == "run" and classify_coverage(evidence, subject) == "subject_tree"
    ]


def is_unchecked(subject: Subject) -> bool:
    """Return whether `subject` changes files, and no command passed on the result."""
    return bool(subject.files) and all(check.failure for check in list_subject_checks(subject))


def ran_on_snapshot(record: AttemptRecord, subject: Subject) -> bool:
    """Return whether the attempt ran on the unmodified snapshot that the change is based on."""
    return record.tree == Tree(snapshot=subject.tree.snapshot).id


def select_relevant_evidence(subject: Subject) -> list[Evidence]:
    """Return each node's or item's last attempt, and every attempt whose edits are part of the change."""
    proof = [evidence for evidence in subject.proof if not evidence.baseline_run]
    last_evidence = {(evidence.node, evidence.record.item): evidence for evidence in proof}
    return [
        evidence
        for evidence in proof
        if last_evidence[evidence.node, evidence.record.item] is evidence
        or (evidence.access == "write" and not evidence.record.failure)
    ]


def list_unfinished_baselines(subject: Subject) -> list[Evidence]:
    """Return the baselines that were still running when `subject` was stored."""
    return [
        evidence for evidence in subject.proof if evidence.baseline_run and is_unfinished(evidence.record)
    ]


def find_late_baselines(subject: Subject, report: Report) -> tuple[AttemptRecord, ...]:
    """Return the records in `report` of the baselines that finished after `subject` was stored."""
    return tuple(
        record
        for evidence in list_unfinished_baselines(subject)
        if evidence.node in report.nodes
        for record in report.nodes[evidence.node].attempts
        if record.id == evidence.record.id and not is_unfinished(record)
    )
