"""The stored form of call outcomes, and of nodes inside activity requests."""

import pytest

from sealrun.contracts.graph import Node
from sealrun.contracts.run.activity_messages import (
    AttemptResponse,
    CallReport,
    EvaluateRequest,
    TemplateScope,
    WaitRequest,
)
from sealrun.contracts.run.call_outcome import (
    Finished,
    NotStarted,
    Paused,
    Stopped,
    decode_outcome,
    encode_outcome,
)

REPORT = CallReport(result="partial", command="make")
WAIT_REQUEST = WaitRequest(kind="action", digest="sha256:" + "0" * 64, message="Ask first", files=[])


def send_outcome(outcome):
    return decode_outcome(AttemptResponse.model_validate_json(encode_outcome(outcome).model_dump_json()))


def build_request(node):
    return EvaluateRequest(question="value", spec=node, scope=TemplateScope(run="run", inputs={}, nodes={}))


@pytest.mark.parametrize("outcome_type", [Finished, Stopped])
def test_outcome_retains_its_type_and_report(outcome_type):
    outcome = send_outcome(outcome_type(REPORT))

    assert (type(outcome), outcome.report.result, outcome.report.command) == (outcome_type, "partial", "make")


@pytest.mark.parametrize("outcome", [NotStarted(), Paused(WAIT_REQUEST, {"kind": "wait"})])
def test_outcome_without_report_round_trips(outcome):
    assert send_outcome(outcome) == outcome


@pytest.mark.parametrize(
    "document",
    [
        {"value": None},
        {"run": "true", "clean_build": False, "schema": {}},
        {"graph": {"nodes": {"a": {"value": 1}}}},
    ],
)
def test_request_serializes_only_set_keys_of_node(document):
    request = build_request(Node.model_validate(document))

    assert request.model_dump(mode="json")["spec"] == document
    assert EvaluateRequest.model_validate_json(request.model_dump_json()) == request


def test_item_request_omits_for_each():
    node = Node(value="{{ item }}", for_each=[1, 2])

    assert build_request(node.copy_without_for_each()).model_dump()["spec"] == {"value": "{{ item }}"}
    assert node.to_document() == {"value": "{{ item }}", "for_each": [1, 2]}
