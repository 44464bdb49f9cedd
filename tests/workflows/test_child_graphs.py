"""The `graph` node: child runs, their approvals, termination and cancellation."""

import psutil

from support.cli_harness import wait_until


def build_backlog_nodes(project):
    edit = {
        "run": 'test "$TASK" != bad && echo done > "$TASK"',
        "env": {"TASK": "{{ inputs.task }}"},
        "access": "write",
    }
    child = {
        "inputs": {"task": {"type": "string"}},
        "nodes": project.build_apply_nodes(edit=edit, apply={"branch": "task/{{ inputs.task }}"}),
    }
    return {"each": {"for_each": ["one", "bad", "two"], "graph": child, "inputs": {"task": "{{ item }}"}}}


async def wait_for_requests(client, run, request_count):
    async for progress in client.follow(run, past_waits=True):
        if len(progress.waiting) == request_count:
            return await client.report(run)
    raise AssertionError(await client.report(run))


async def test_child_items_have_independent_changes_approvals_and_failures(client, project):
    run = await project.start(client, build_backlog_nodes(project), parallel=1)
    report = await wait_for_requests(client, run, 2)

    assert [(w.run, [f.path for f in w.files]) for w in report.waiting] == [
        (f"{run}.each.0", ["one"]),
        (f"{run}.each.2", ["two"]),
    ]
    await client.decide(run, report.waiting[0].digest, "approve")
    signal_payload = {"digest": report.waiting[1].digest, "decision": "approve"}
    await client.temporal.get_workflow_handle(run).signal("decide", signal_payload)
    async for _ in client.follow(run, past_waits=True):
        pass

    report = await client.report(run)
    statuses = [result["status"] for result in report.nodes["each"].result]
    assert statuses == ["completed", "failed", "completed"]
    assert project.git("diff", "--name-only", "main", "task/two") == "two\n"
    assert project.git("branch", "--list", "task/*").split() == ["task/one", "task/two"]


async def test_child_starts_from_input_tree_of_its_node(client, project):
    child = {"nodes": {"read": {"run": ["cat", "a.txt"]}}}
    nodes = {
        "edit": project.build_writer("edit", {"a.txt": "fixed"}),
        "child": {"needs": "edit", "graph": child},
    }
    report = await project.run(client, nodes)

    assert report.nodes["child"].result["results"]["read"]["stdout"] == "fixed"


async def test_child_with_invalid_inputs_fails_its_item(client, project):
    child = {"inputs": {"n": {"type": "integer"}}, "nodes": {"it": {"value": "{{ inputs.n }}"}}}
    report = await project.run(
        client, {"each": {"for_each": [1, "x"], "graph": child, "inputs": {"n": "{{ item }}"}}}
    )

    assert report.failure.code == "BAD_INPUT"
    assert report.nodes["each"].result[0]["results"] == {"it": 1}


async def test_terminated_child_does_not_hang_parent(client, project):
    report = await project.run(client, {"child": {"graph": {"nodes": {"ok": {"approve": {}}}}}})

    await client.temporal.get_workflow_handle(report.waiting[0].run).terminate()
    async for _ in client.follow(report.run, past_waits=True):
        pass

    assert "terminated" in (await client.report(report.run)).failure.message
    assert (await client.report(report.waiting[0].run)).status == "cancelled"


async def test_cancelled_run_closes_after_parent_and_child_process_trees_exit(client, project):
    sigterm_ignoring_node = project.build_command("tree", "trap '' TERM; sleep 600", grace=0.5)
    nodes = {
        "parent_node": sigterm_ignoring_node,
        "after": {"needs": "parent_node", "value": 1},
        "child": {"graph": {"nodes": {"child_node": sigterm_ignoring_node}}},
    }
    run = await project.start(client, nodes)
    wait_until(lambda: len(project.list_launches("tree")) == 2)

    report = await client.cancel(run)

    assert not any(map(psutil.pid_exists, project.list_launches("tree")))
    assert [node.status for node in report.nodes.values()] == ["cancelled", "skipped", "cancelled"]
    assert (report.status, report.nodes["parent_node"].attempts[0].failure.code) == ("cancelled", "CANCELLED")
    assert (await client.report(f"{run}.child")).status == "cancelled"
