"""Reports accept what a newer version writes. The models that they share stay strict everywhere else."""

import json

import pytest
from pydantic import TypeAdapter, ValidationError

from sealrun.contracts.approval import Decision, Evidence, RecordedDecision
from sealrun.contracts.attempt import AttemptRecord, ReportedUsage, UnknownUsage
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import Failure
from sealrun.contracts.report import Progress, Report, RunSummary
from support.newer_writer import (
    ATTEMPT_ID,
    TIMESTAMP,
    WAIT_DIGEST,
    add_unknown_key,
    assert_contains,
    build_newer_report,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("status", ["paused", "failed"])
@pytest.mark.parametrize(
    "parse",
    [
        Report.model_validate,
        lambda data: Report.model_validate_json(json.dumps(data)),
        lambda data: TypeAdapter(list[Report]).validate_python([data])[0],
        lambda data: Report(**data),
    ],
)
def test_report_retains_unknown_keys_and_values(parse, status):
    data = build_newer_report("run", status)

    output = parse(data).model_dump_json()

    assert_contains(json.loads(output), data)
    assert Report.model_validate_json(output).model_dump_json() == output


def test_progress_and_summary_retain_unknown_keys_and_values():
    progress = add_unknown_key(version=1, status="paused", nodes=build_newer_report("run", "paused")["nodes"])
    summary = add_unknown_key(run="run", status="paused", started=TIMESTAMP, waiting=[["fetch", "egress"]])

    assert_contains(Progress.model_validate(progress).model_dump(mode="json"), progress)
    assert_contains(RunSummary.model_validate(summary).model_dump(mode="json"), summary)


def test_unknown_key_in_budget_is_retained_if_all_else_is_known():
    data = {"run": "run", "status": "running", "budget": add_unknown_key(limit={})}

    assert_contains(Report.model_validate(data).model_dump(mode="json"), data)


def test_unknown_kind_of_usage_is_unknown_usage():
    [attempt] = Report.model_validate(build_newer_report("run", "failed")).nodes["fetch"].attempts

    assert isinstance(attempt.usage, UnknownUsage)
    assert isinstance(attempt.calls[0].usage, ReportedUsage)


def test_known_values_are_parsed_as_the_shared_models():
    failure = Failure(code="EXIT", message="1")

    report = Report.model_validate({"run": "run", "status": "failed", "failure": failure.model_dump()})

    assert report.failure == failure
    assert report.model_dump(include={"failure": {"code"}}) == {"failure": {"code": "EXIT"}}


@pytest.mark.parametrize("fields", [{"status": 1}, {"failure": {"code": "NEW"}}, {"tree": {"snapshot": "x"}}])
def test_malformed_report_is_rejected(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        Report.model_validate({"run": "run", "status": "failed", **fields})


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Failure, {"code": "EGRESS_DENIED", "message": ""}),
        (Failure, add_unknown_key(code="EXIT", message="")),
        (Tree, add_unknown_key(snapshot=WAIT_DIGEST)),
        (Decision, add_unknown_key(digest=WAIT_DIGEST, decision="approve")),
        (RecordedDecision, {"digest": WAIT_DIGEST, "decision": "abstain", "route": "rule", "at": TIMESTAMP}),
        (AttemptRecord, {"id": ATTEMPT_ID, "status": "failed", "usage": {"kind": "estimated"}}),
        (
            Evidence,
            {"node": "test", "kind": "run", "record": add_unknown_key(id=ATTEMPT_ID, status="failed")},
        ),
    ],
)
def test_shared_models_stay_strict_outside_reports(model, data):
    Report.model_validate(build_newer_report("run", "failed"))

    with pytest.raises(ValidationError):
        model.model_validate(data)
