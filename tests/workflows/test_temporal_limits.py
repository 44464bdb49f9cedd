"""Graphs that pass `check` stay within Temporal's payload, message and history limits."""

import json

import pytest

from support.cluster import Cluster
from support.histories import fetch_decrypted_history


async def fetch_first_and_latest_execution_ids(client, run):
    description = await client.temporal.get_workflow_handle(run).describe()
    info = description.raw_description.workflow_execution_info
    return {info.first_run_id, info.execution.run_id}


async def test_chain_of_5000_value_nodes_completes(client, project):
    nodes = {"n0": {"value": 0}}
    nodes |= {
        f"n{i}": {"needs": f"n{i - 1}", "value": f"{{{{ nodes.n{i - 1}.result + 1 }}}}"}
        for i in range(1, 5000)
    }
    report = await project.run(client, nodes)

    assert (report.status, report.nodes["n4999"].result) == ("completed", 4999)


async def test_many_small_results_stay_within_payload_limit(client, project):
    item_node = {"for_each": "{{ range(1500) | list }}", "value": "{{ item }}{{ inputs.text }}"}
    nodes = {
        "each": item_node,
        "sizes": {"needs": "each", "value": "{{ nodes.each.result | map('length') | sum }}"},
    }
    report = await project.run(client, nodes, {"text": "x" * 8000}, inputs={"text": {"type": "string"}})

    assert report.nodes["sizes"].result == sum(len(str(i)) + 8000 for i in range(1500))


async def test_item_activity_payload_excludes_other_items(client, project):
    report = await project.run(client, {"each": {"for_each": ["first", "second"], "run": ["true"]}})

    events = (await fetch_decrypted_history(client, report.run)).events
    scheduled = [event.activity_task_scheduled_event_attributes for event in events]
    payloads = [s.input.payloads[0].data for s in scheduled if s.activity_type.name == "attempt"]
    assert [(b"first" in data, b"second" in data) for data in payloads] == [(True, False), (False, True)]


async def test_concurrent_large_nodes_stay_within_message_limit(client, project):
    nodes = {f"n{i}": {"call": "add", "inputs": {"a": f"{i:03}" * 30_000, "b": ""}} for i in range(80)}
    report = await project.run(client, nodes, parallel=80)

    assert report.nodes["n79"].result == "079" * 30_000


async def test_template_over_cost_limit_fails_only_its_node(client, project):
    endless_template = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    report = await project.run(client, {"endless": {"value": endless_template}, "fine": {"value": 1}})

    assert [node.status for node in report.nodes.values()] == ["failed", "completed"]


async def test_child_reports_to_parent_after_continue_as_new(client, project):
    loop = {"call": "add", "inputs": {"a": 1, "b": 1}, "require": "false", "allow_failure": True}
    nodes = {
        "child": {"graph": {"nodes": {"ok": {"approve": {}}}}},
        "loop": {**loop, "send_back": {"to": "loop", "max": 130}},
    }
    run = await project.start(client, nodes)
    async for progress in client.follow(run, past_waits=True):
        if "loop" in progress.nodes and progress.nodes["loop"].status == "failed":
            break

    assert len(await fetch_first_and_latest_execution_ids(client, run)) == 2
    await client.decide(run, progress.waiting[0], "approve")
    assert (await client.wait(run)).status == "completed"


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_500_round_loop_under_history_limit_preserves_count_budget_and_approval(tmp_path_factory, project):
    with Cluster(tmp_path_factory.mktemp("limited"), "limit.historyCount.error=1000") as cluster:
        cluster.start_worker("worker", "--workspace", project.path)
        append_node = {"run": "echo x >> a.txt", "access": "write"}
        nodes = {
            "agent": project.build_agent("agent", {"usage": {"input_tokens": 7, "output_tokens": 3}}),
            "early": {"approve": {}},
            "count": {**append_node, "needs": "agent"},
            "check": {
                "needs": "count",
                "run": "[ $(grep -c x a.txt) = 500 ]",
                "send_back": {"to": "count", "max": 499},
            },
            "ok": {"needs": ["check", "early"], "approve": {}},
            "land": {"needs": "ok", "apply": {}},
        }
        graph, harness = project.write_graph(nodes, budget={"tokens": 100}), cluster.harness
        report = harness.run_json("run", graph, cwd=project.path, expect=3)
        run, signal_count = report["run"], 0
        signal_arguments = ("workflow", "signal", "-w", run, "--name", "decide", "--input")
        while harness.run_json("status", run)["nodes"]["count"]["round"] < 150:
            cluster.run_temporal_cli(*signal_arguments, json.dumps({"digest": "wrong"}))
            signal_count += 1
        decision = {"digest": report["waiting"][0]["digest"], "decision": "approve"}
        cluster.run_temporal_cli(*signal_arguments, json.dumps(decision))
        report = harness.run_json("wait", run, expect=3)
        report = harness.run_json("approve", run, report["waiting"][0]["digest"], expect=0)

    assert project.read("a.txt").count("x") == len(report["nodes"]["check"]["attempts"]) == 500
    assert (report["budget"]["spent"], len(report["rejected"])) == (10, min(signal_count, 100))
