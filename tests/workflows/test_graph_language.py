"""Conditions, lists, merges, loops and functions."""

import pytest

from sealrun.contracts.failures import SealrunError
from support.projects import decide_and_wait


def get_node_statuses(report):
    return {name: node.status for name, node in report.nodes.items()}


async def test_value_node_preserves_types_and_records_one_structured_part(client, project):
    nodes = {
        "sum": {"value": {"n": "{{ inputs.n + 1 }}", "text": "n is {{ inputs.n }}"}},
        "next": {"needs": ["sum"], "value": "{{ [nodes.sum.result.n, inputs.word] }}"},
    }
    inputs = {"n": {"type": "integer"}, "word": {"type": "string", "default": "{{ 7*7 }}"}}
    report = await project.run(client, nodes, {"n": 1}, inputs=inputs)

    assert report.nodes["sum"].result == {"n": 2, "text": "n is 1"}
    assert report.nodes["next"].attempts[0].parts == [
        {"kind": "structured", "value": [2, "{{ 7*7 }}"], "final": True}
    ]


async def test_value_shaped_like_reference_is_not_resolved(client, project):
    fake_reference = {"$ref": client.store.put_json("private"), "byte_length": 9}
    nodes = {
        "agent": project.build_agent("agent", {"structured": fake_reference}, schema={"type": "object"}),
        "copy": {"needs": ["agent"], "for_each": "{{ [nodes.agent.result] }}", "value": "{{ item }}"},
    }
    report = await project.run(client, nodes)

    assert report.nodes["agent"].result == fake_reference
    assert report.nodes["copy"].result == [fake_reference]


async def test_deeply_nested_result_is_preserved(client, project):
    nested_json = "[" * 240 + "]" * 240
    nodes = {
        "deep": {"run": ["echo", nested_json], "schema": {}},
        "copy": {"needs": "deep", "value": "{{ nodes.deep.result }}"},
    }
    report = await project.run(client, nodes)

    assert str(report.nodes["copy"].result) == nested_json


async def test_failure_skips_dependants_and_other_branches_complete(client, project):
    nodes = {
        "bad": {"run": ["false"]},
        "after": {"needs": ["bad"], "value": 1},
        "later": {"needs": ["after", "good"], "value": 1},
        "good": {"run": "sleep 0.2"},
    }
    report = await project.run(client, nodes)

    assert get_node_statuses(report) == {
        "bad": "failed",
        "after": "skipped",
        "later": "skipped",
        "good": "completed",
    }
    assert report.failure.message.startswith("bad: ")


async def test_graph_branches_on_allowed_failure(client, project):
    nodes = {
        "probe": {"run": "exit 3", "allow_failure": True},
        "on_failure": {
            "needs": "probe",
            "when": "nodes.probe.status == 'failed'",
            "value": "{{ nodes.probe.result.exit_code }}",
        },
        "on_success": {"needs": "probe", "when": "{{ nodes.probe.status == 'completed' }}", "value": 0},
        "after_success": {"needs": "on_success", "value": 0},
        "join": {
            "needs": ["on_failure", "on_success"],
            "value": "{{ [nodes.on_failure.result, nodes.on_success.result] }}",
        },
    }
    report = await project.run(client, nodes)

    assert (report.status, report.nodes["join"].result) == ("completed", [3, None])
    assert report.nodes["on_success"].status == report.nodes["after_success"].status == "skipped"


async def test_for_each_over_agent_result_preserves_item_order(client, project):
    nodes = {
        "plan": project.build_agent(
            "plan", {"structured": {"waits": [0.4, 0, 0.2]}}, schema={"type": "object"}
        ),
        "each": {
            "needs": "plan",
            "for_each": "{{ nodes.plan.result.waits }}",
            "run": 'sleep "$WAIT"; echo "$WAIT"',
            "env": {"WAIT": "{{ item }}"},
            "schema": {"type": "number"},
        },
        "none": {"for_each": [], "value": 1},
    }
    report = await project.run(client, nodes)

    assert (report.nodes["each"].result, report.nodes["none"].result) == ([0.4, 0, 0.2], [])
    assert len({attempt.id for attempt in report.nodes["each"].attempts}) == 3


async def test_parallel_limits_concurrent_attempts(client, project):
    exclusive_node = project.build_command(
        "each", f"mkdir {project.outside}/lock && sleep 0.1 && rmdir {project.outside}/lock"
    )
    report = await project.run(
        client, {"each": {**exclusive_node, "for_each": [1, 2, 3]}, "other": exclusive_node}, parallel=1
    )

    assert report.status == "completed"


async def test_parallel_changes_merge_line_by_line(client, project):
    project.write({"a.txt": "1\n2\n3\n4\n5\n6\n7\n"})
    nodes = project.build_apply_nodes(
        top=project.build_writer("top", {"a.txt": "top\n2\n3\n4\n5\n6\n7\n"}),
        edit=project.build_writer("edit", {"a.txt": "1\n2\n3\n4\n5\n6\nend\n"}),
        items={"for_each": ["x", "y"], "run": ["touch", "{{ item }}"], "access": "write"},
        test=project.build_command(
            "test", "grep -q top a.txt && grep -q end a.txt && ls x y", needs=["top", "edit", "items"]
        ),
    )
    await decide_and_wait(client, await project.run(client, nodes))

    assert project.read("a.txt") == "top\n2\n3\n4\n5\n6\nend\n"


async def test_merge_conflict_fails_join_node_and_names_file(client, project):
    nodes = project.build_apply_nodes(
        other=project.build_writer("other", {"a.txt": "other\n"}),
        test=project.build_command("test", needs=["edit", "other"]),
    )
    report = await project.run(client, nodes)

    assert report.nodes["test"].failure.code == "CONFLICT" and "a.txt" in report.failure.message


async def test_pick_selects_writer_whose_check_passed(client, project):
    nodes = {}
    for name in ("wrong", "right"):
        nodes[name] = project.build_writer(name, {"a.txt": name})
        nodes[f"check_{name}"] = {"needs": name, "run": "grep -q right a.txt", "allow_failure": True}
    pick = "{{ 'check_wrong' if nodes.check_wrong.status == 'completed' else 'check_right' }}"
    nodes["best"] = {"needs": ["check_wrong", "check_right"], "pick": pick, "value": pick}
    nodes |= {"ok": {"needs": "best", "approve": {}}, "land": {"needs": "ok", "apply": {}}}

    await decide_and_wait(client, await project.run(client, nodes))

    assert project.read("a.txt") == "right"


@pytest.mark.parametrize(("threshold", "status"), [(2, "completed"), (3, "failed")])
async def test_vote_passes_at_threshold(client, project, threshold, status):
    votes = {"one": True, "two": False, "three": True}
    nodes = {
        name: project.build_agent(name, {"structured": {"ok": ok}}, schema={"type": "object"})
        for name, ok in votes.items()
    }
    nodes["panel"] = {
        "needs": list(votes),
        "value": "{{ [nodes.one, nodes.two, nodes.three] | selectattr('result.ok') | list | length }}",
        "require": f"result >= {threshold}",
    }
    report = await project.run(client, nodes)

    assert (report.status, report.nodes["panel"].result) == (status, 2)


async def test_send_back_resumes_from_writer_change_with_feedback_from_all_checks(client, project):
    second_round_step = {"if_prompt_has": "came back", "shell": "echo second >> a.txt", "echo": True}
    loop = {"needs": "edit", "send_back": {"to": "edit", "max": 2}}
    nodes = project.build_apply_nodes(
        edit=project.build_agent(
            "edit", second_round_step, {"write": {"a.txt": "first\n"}, "text": "Done."}, access="write"
        ),
        test={"run": "grep -q second a.txt || { echo tests failed; exit 1; }", **loop},
        lint={"run": "sleep 0.3; grep -q second a.txt || { echo lint failed; exit 1; }", **loop},
        ok={"needs": ["test", "lint"], "approve": {}},
    )
    report = await decide_and_wait(client, await project.run(client, nodes))

    assert project.read("a.txt") == "first\nsecond\n"
    assert "tests failed" in report.nodes["edit"].result and "lint failed" in report.nodes["edit"].result
    assert [(a.round, a.status) for a in report.nodes["test"].attempts] == [(1, "failed"), (2, "completed")]


async def test_send_back_loop_stops_at_max(client, project):
    test = {"needs": "edit", "run": ["false"], "send_back": {"to": "edit", "max": 2}}
    report = await project.run(client, project.build_apply_nodes(test=test))

    assert (report.failure.code, len(project.list_launches("edit"))) == ("EXIT", 3)
    assert len({attempt.id for attempt in report.nodes["edit"].attempts}) == 3


async def test_auth_failure_does_not_trigger_send_back(client, project):
    review = project.build_agent("review", {"fail": "AUTH"}, needs="edit", send_back={"to": "edit", "max": 2})
    report = await project.run(client, project.build_apply_nodes(test=review))

    assert (report.failure.code, len(project.list_launches("edit"))) == ("AUTH", 1)


async def test_send_back_withdraws_approval_on_parallel_branch(client, project):
    release_marker = project.outside / "release"
    late_check = project.build_command(
        "late",
        f"until [ -e {release_marker} ]; do sleep 0.05; done; [ $(wc -l < {project.outside}/late) -gt 1 ]",
    )
    nodes = project.build_apply_nodes(
        late={**late_check, "needs": "edit", "send_back": {"to": "edit", "max": 1}},
        land={"needs": ["ok", "late"], "apply": {}},
    )
    first = await project.run(client, nodes)
    release_marker.touch()
    async for progress in client.follow(first.run, past_waits=True):
        if progress.waiting and progress.waiting != (first.waiting[0].digest,):
            break

    with pytest.raises(SealrunError, match="withdrawn"):
        await decide_and_wait(client, first)
    assert (await decide_and_wait(client, await client.report(first.run))).status == "completed"


@pytest.mark.parametrize(
    ("node", "code", "result"),
    [
        ({"call": "add", "inputs": {"a": 1, "b": "{{ 1 + 1 }}"}}, None, 3),
        ({"call": "add", "inputs": {"a": "x", "b": "y"}, "max_output": 3}, "OUTPUT_LIMIT", None),
        ({"call": "add", "inputs": {"a": "x", "b": "y"}, "max_input": 3}, "BAD_INPUT", None),
        ({"call": "add", "inputs": {"a": 1, "b": 2}, "schema": {"type": "string"}}, "BAD_RESULT", None),
        ({"call": "fail"}, "EXIT", None),
        ({"call": "not_json"}, "BAD_RESULT", None),
        ({"call": "sleep_ignoring_stop", "timeout": 0.1, "grace": 0.1}, "TIMEOUT", None),
        ({"call": "sleep_async", "timeout": 0.1}, "TIMEOUT", None),
        ({"call": "absent"}, "INVALID_CONFIG", None),
        ({"value": "{{ 1 }}", "schema": {"type": "string"}}, "BAD_RESULT", None),
        ({"value": "{{ 'ab' * 10 }}", "max_output": 5}, "OUTPUT_LIMIT", None),
        ({"value": "{{ 1 / 0 }}"}, "BAD_INPUT", None),
        ({"for_each": "{{ 5 }}", "value": 1}, "BAD_INPUT", None),
        ({"for_each": "{{ range(30000) | list }}", "value": 1}, "BAD_INPUT", None),
    ],
)
async def test_call_and_value_nodes_enforce_limits(client, project, node, code, result):
    report = await project.run(client, {"it": node})

    assert (report.failure and report.failure.code, report.nodes["it"].result) == (code, result)


async def test_function_result_within_grace_period_is_accepted(client, project):
    report = await project.run(client, {"it": {"call": "sleep", "timeout": 0.1}})

    [attempt] = report.nodes["it"].attempts
    assert (attempt.result, attempt.transport_failure.code) == ("stopped in the grace", "TIMEOUT")


async def test_blank_prompt_fails_before_spawn(client, project):
    report = await project.run(
        client, {"it": project.build_agent("it", {"text": "Hi."}, prompt="{{ feedback }}")}
    )

    assert (report.failure.code, project.list_launches("it")) == ("BAD_INPUT", [])
