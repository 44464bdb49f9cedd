"""Which attempts in a proof count as checks of the files to be approved."""

import pytest

from sealrun.contracts.approval import Evidence, Subject
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.change import FileChange, Tree
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import Failure
from sealrun.contracts.report import NodeReport, Report
from sealrun.contracts.run.proof import classify_coverage, find_late_baselines, is_unchecked

DIGEST = digest_json("example")
TREE = Tree(snapshot=DIGEST, change=DIGEST)
FILE = FileChange.from_raw_path(b"a.txt", None, (DIGEST, "100644"))


def build_evidence(kind="run", access="read", baseline_run=None, **fields):
    record = AttemptRecord(**{"id": DIGEST, "status": "completed", "tree": TREE.id, **fields})
    return Evidence(node="test", kind=kind, access=access, baseline_run=baseline_run, record=record)


def build_subject(*proof):
    fields = {"run": "run", "execution": "1", "node": "ok", "round": 1, "plan": DIGEST, "workspace": "/w"}
    return Subject(**fields, tree=TREE, files=(FILE,), proof=proof)


@pytest.mark.parametrize(
    ("fields", "expected_coverage", "expected_unchecked"),
    [
        ({}, "subject_tree", False),
        ({"access": "write"}, "subject_tree", False),
        ({"status": "failed", "failure": Failure(code="EXIT", message="1")}, "subject_tree", True),
        ({"kind": "agent"}, "subject_tree", True),
        ({"access": "write", "changed": ["a.txt"]}, "edited", True),
        ({"access": "none"}, "no_files", True),
        ({"tree": Tree(snapshot=DIGEST).id}, "other_tree", True),
        ({"baseline_run": "run"}, "baseline", True),
    ],
)
def test_only_passed_command_on_subject_tree_is_a_check(fields, expected_coverage, expected_unchecked):
    subject = build_subject(build_evidence(**fields))

    assert classify_coverage(subject.proof[0], subject) == expected_coverage
    assert is_unchecked(subject) is expected_unchecked


@pytest.mark.parametrize(
    ("stored_status", "current_status", "is_late"),
    [("running", "completed", True), ("running", "running", False), ("completed", "completed", False)],
)
def test_baseline_is_late_if_it_finished_after_subject_was_stored(stored_status, current_status, is_late):
    subject = build_subject(build_evidence(baseline_run="run", status=stored_status))
    record = build_evidence(status=current_status).record
    node = NodeReport(kind="run", status=current_status, attempts=(record,))

    late_baselines = find_late_baselines(subject, Report(run="run", status="waiting", nodes={"test": node}))

    assert late_baselines == ((record,) if is_late else ())
