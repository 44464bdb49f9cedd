"""Starting, querying and deciding runs with Temporal's CLI."""

import json
import shutil

import pytest

from sealrun.contracts.values import is_reference
from sealrun.hosts.temporal.payloads import build_data_converter
from support.cli_harness import wait_until

START_COMMAND = ("workflow", "start", "--type", "Graph", "--task-queue", "sealrun", "--workflow-id")


def query_status(harness, run):
    result = harness.run_temporal_cli(
        "workflow", "query", "--workflow-id", run, "--type", "status", "-o", "json"
    )
    return json.loads(result.stdout)["queryResult"][0]


def test_temporal_cli_starts_queries_and_approves_run(harness, project):
    shutil.copy(project.write_graph(project.build_apply_nodes()), project.path / "fix.yaml")
    argument = {"graph": "fix.yaml", "inputs": {}, "workspace": str(project.path)}
    harness.run_temporal_cli(*START_COMMAND, "by-temporal", "--input", json.dumps(argument))

    [waiting] = wait_until(lambda: query_status(harness, "by-temporal")["waiting"])
    details = harness.run_temporal_cli("workflow", "metadata", "--workflow-id", "by-temporal").stdout
    assert waiting["digest"] in details and "decide" in details
    wrong_decision = json.dumps({"digest": "sha256:" + "0" * 64, "decision": "approve"})
    update = ("workflow", "update", "execute", "--workflow-id", "by-temporal", "--name", "decide")
    assert "nothing waits" in harness.run_temporal_cli(*update, "--input", wrong_decision, check=False).stderr
    decision = json.dumps({"digest": waiting["digest"], "decision": "approve", "actor": "ci", "note": ""})
    harness.run_temporal_cli(
        "workflow", "signal", "--workflow-id", "by-temporal", "--name", "decide", "--input", decision
    )

    wait_until(lambda: query_status(harness, "by-temporal")["status"] == "completed")
    assert project.hash_file("a.txt") == waiting["files"][0]["after"]


INVALID_START_CASES = {
    "none": ([], "one JSON argument"),
    "two": (["{}", "{}"], "one JSON argument"),
    "text": (['"fix.yaml"'], "JSON object"),
    "no-workspace": (['{"graph": "x"}'], "workspace"),
    "no-graph": (['{"workspace": "WORKSPACE"}'], "'graph' is missing"),
    "extra": (['{"graph": "x", "workspace": "WORKSPACE", "input": {}}'], "input"),
    "relative": (['{"graph": "x", "workspace": "here"}'], "absolute"),
    "absent": (['{"graph": "absent.yaml", "workspace": "WORKSPACE"}'], "absent.yaml"),
    "outside": (['{"graph": "../graph.json", "workspace": "WORKSPACE"}'], "outside"),
    "broken": (['{"graph": {"nodes": {"a": {"valeu": 1}}}, "workspace": "WORKSPACE"}'], "value"),
    "surrogate": (['{"graph": "\\ud800", "workspace": "WORKSPACE"}'], "JSON"),
    "deep": (["[" * 500 + "]" * 500], "nested"),
}


@pytest.mark.parametrize("name", INVALID_START_CASES)
async def test_invalid_start_argument_fails_run_with_message(harness, client, project, name):
    arguments, expected_message = INVALID_START_CASES[name]
    project.write_graph({"a": {"value": 1}})
    json_texts = [text.replace("WORKSPACE", str(project.path)) for text in arguments]
    inputs = [argument for text in json_texts for argument in ("--input", text)]
    harness.run_temporal_cli(*START_COMMAND, f"bad-{name}", *inputs)

    report = await client.wait(f"bad-{name}")

    assert report.failure.code == "BAD_INPUT" and expected_message in report.failure.message


async def test_temporal_cli_receives_large_results_as_references(harness, client, project):
    nodes = {f"n{i}": {"value": "x" * 2000} for i in range(600)} | {"big": {"value": "{{ 'y' * 50000 }}"}}
    report = await project.run(client, nodes | {"ok": {"needs": list(nodes), "approve": {}}})

    raw = query_status(harness, report.run)

    assert (raw["status"], raw["waiting"][0]["digest"]) == ("waiting", report.waiting[0].digest)
    assert raw["nodes"]["big"]["result"]["byte_length"] == 50002
    assert report.nodes["big"].result == "y" * 50000


async def test_oversized_message_keeps_small_members_inline(client):
    converter = build_data_converter(client.store, cipher=None)
    message = {"status": "waiting", "nodes": {"z": "x" * 3_000_000, "a": 1}}

    [payload] = await converter.encode([message])

    assert json.loads(payload.data)["status"] == "waiting" and is_reference(json.loads(payload.data)["nodes"])
    assert json.dumps(await converter.decode([payload])) == json.dumps([message])
