"""Unusual values and long names produce a result or an error message, and never hang a run."""

import asyncio

import pytest

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.wire import DEFAULT_QUEUE, WORKFLOW_TYPE
from support.projects import decide_and_wait


def build_nested_list(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


async def run_with_raw_start(client, project, run, **start):
    start["workspace"] = str(project.path)
    await client.temporal.start_workflow(WORKFLOW_TYPE, start, id=run, task_queue=DEFAULT_QUEUE)
    return await asyncio.wait_for(client.wait(run), 25)


async def test_input_near_decoder_depth_limit_is_rejected(client, project):
    graph = {"nodes": {"it": {"value": 1}}, "inputs": {"x": {}}}
    reports = await asyncio.gather(
        *(
            run_with_raw_start(client, project, f"deep-{n}", graph=graph, inputs={"x": build_nested_list(n)})
            for n in (198, 199)
        )
    )

    assert [report.failure.code for report in reports] == ["BAD_INPUT"] * 2


async def test_answer_near_decoder_depth_limit_is_rejected(client, project):
    report = await project.run(client, {"it": {"ask": {"question": "Which?"}, "schema": {"type": "array"}}})

    with pytest.raises(SealrunError, match="nested"):
        await decide_and_wait(client, report, answer=build_nested_list(199))

    report = await decide_and_wait(client, report, answer=build_nested_list(60))
    assert report.nodes["it"].result == build_nested_list(60)


async def test_overlong_child_id_fails_its_node(client, project):
    graph = {"nodes": {"n" * 60: {"graph": {"nodes": {"it": {"value": 1}}}}}}
    report = await run_with_raw_start(client, project, "r" * 960, graph=graph)

    assert (report.failure.code, "too long" in report.failure.message) == ("BAD_INPUT", True)


async def test_unusual_values_round_trip_through_inputs_items_children_and_answers(client, project):
    unusual_values = [
        "a\0b",
        10**400,
        -(2**64),
        1e308,
        {"$ref": "sha256:" + "0" * 64, "byte_length": 1},
        "\U0010ffff",
    ]
    child = {"inputs": {"x": {}}, "nodes": {"it": {"value": "{{ inputs.x }}"}}}
    nodes = {
        "each": {"for_each": "inputs.unusual", "value": "{{ item }}"},
        "child": {"needs": "each", "graph": child, "inputs": {"x": "{{ nodes.each.result }}"}},
        "ask": {
            "needs": "child",
            "ask": {"question": "{{ inputs.unusual[0] }}"},
            "schema": {"type": "array"},
        },
    }
    report = await project.run(client, nodes, {"unusual": unusual_values}, inputs={"unusual": {}})
    report = await decide_and_wait(client, report, answer=unusual_values, note="a\0b")

    assert report.nodes["child"].result["results"]["it"] == report.nodes["ask"].result == unusual_values


async def test_question_denied_with_note_triggers_send_back(client, project):
    nodes = {
        "plan": {"value": "{{ feedback }}"},
        "ask": {"needs": "plan", "ask": {"question": "Go?"}, "send_back": {"to": "plan", "max": 1}},
    }
    report = await decide_and_wait(client, await project.run(client, nodes), "deny", note="Think again")

    assert report.status == "waiting" and "Think again" in report.nodes["plan"].result


async def test_large_inputs_are_passed_through_store(client, project):
    graph = {"nodes": {"size": {"value": "{{ inputs.text | length }}"}}, "inputs": {"text": {}}}
    non_json_digest = client.store.put(b"text")

    accepted_report = await project.run(client, input_values={"text": "é\n" * 2_000_000}, **graph)
    rejected_report = await run_with_raw_start(
        client, project, "stored-bad", graph=graph, stored_inputs=non_json_digest
    )

    assert (accepted_report.nodes["size"].result, rejected_report.failure.code) == (4_000_000, "BAD_INPUT")
