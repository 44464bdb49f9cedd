"""End-to-end tests of the `apply` node: stale changes, rebases, branches, retries and restores."""

import io

import pytest

from sealrun.contracts.failures import SealrunError
from support.projects import decide_and_wait

LINES = "1\n2\n3\n4\n5\n6\n7\n"


async def test_apply_fails_as_stale_and_lists_files_modified_before_approval(client, project):
    report = await project.run(
        client, project.build_apply_nodes({"a.txt": "new\n", "c.txt": "new\n", "b.txt": None})
    )
    project.write({"a.txt": "eno\n", "b.txt": "user\n", "c.txt": "user\n"})

    report = await decide_and_wait(client, report)

    assert report.failure.code == "STALE"
    assert all(name in report.failure.message for name in ("a.txt", "b.txt", "c.txt"))
    assert project.read("a.txt") == "eno\n"


@pytest.mark.parametrize(("sources", "status"), [([], "completed"), (["b.*"], "failed")])
async def test_unrelated_edit_blocks_apply_only_when_it_matches_sources(client, project, sources, status):
    report = await project.run(client, project.build_apply_nodes(), sources=sources)
    project.write({"b.txt": "user\n"})

    assert (await decide_and_wait(client, report)).status == status


@pytest.mark.parametrize("approve_before_rebase", [True, False])
async def test_rebase_reruns_checks_on_current_files_but_not_writer(client, project, approve_before_rebase):
    project.write({"a.txt": LINES})
    nodes = project.build_apply_nodes(
        {"a.txt": LINES.replace("1", "agent")}, test=project.build_command("test", "cat a.txt", needs="edit")
    )
    stale_report = await project.run(client, nodes)
    project.write({"a.txt": LINES.replace("7", "user")})
    if approve_before_rebase:
        await decide_and_wait(client, stale_report)

    await client.rebase(stale_report.run)
    report = await client.wait(stale_report.run)

    expected_content = LINES.replace("1", "agent").replace("7", "user")
    assert report.nodes["test"].result["stdout"] == expected_content
    with pytest.raises(SealrunError, match="refused"):
        await decide_and_wait(client, stale_report)
    await decide_and_wait(client, report)
    assert (project.read("a.txt"), len(project.list_launches("edit"))) == (expected_content, 1)


async def test_conflicting_rebase_preserves_change(client, project):
    stale_report = await project.run(client, project.build_apply_nodes())
    project.write({"a.txt": "user\n"})
    await decide_and_wait(client, stale_report)

    await client.rebase(stale_report.run)
    report = await client.wait(stale_report.run)

    assert report.failure.code == "CONFLICT" and "a.txt" in report.failure.message
    project.write({"a.txt": "one\n"})
    patch = io.BytesIO()
    (await client.change(stale_report.run)).write_patch(patch)
    project.git("apply", "--check", input=patch.getvalue().decode())
    await client.rebase(stale_report.run)
    assert (await decide_and_wait(client, await client.wait(stale_report.run))).status == "completed"


async def test_second_apply_writes_only_incremental_change(client, project):
    nodes = project.build_apply_nodes(
        edit2=project.build_writer("edit2", {"a.txt": "again\n", "c.txt": "new\n"}, needs="land"),
        ok2={"needs": "edit2", "approve": {}},
        land2={"needs": "ok2", "apply": {}},
    )
    second = await decide_and_wait(client, await project.run(client, nodes))
    assert second.waiting[0].files[0].before == project.hash_file("a.txt")

    assert (await decide_and_wait(client, second)).status == "completed"
    assert project.read("a.txt") == "again\n"
    await client.restore(second.run)
    assert project.git("status", "--porcelain") == ""


async def test_branch_apply_commits_without_modifying_working_tree(client, project):
    project.write({"b.txt": "user edit\n"})
    waiting_report = await project.run(
        client, project.build_apply_nodes(apply={"branch": "fix/{{ 'A b' | slug }}"})
    )

    report = await decide_and_wait(client, waiting_report)

    assert project.git("rev-parse", "fix/a-b").strip() == report.nodes["land"].written.commit
    assert project.git("diff", "--name-only", "main", "fix/a-b") == "a.txt\n"
    assert waiting_report.waiting[0].digest in project.git("log", "-1", "fix/a-b")
    assert project.read("a.txt") == "one\n"


async def test_retry_reruns_only_unfinished_nodes_and_items(client, project):
    success_marker = project.outside / "success"
    item_node = project.build_command(
        "each", f'[ "$ITEM" = fine ] || [ -e {success_marker} ]', needs="edit", env={"ITEM": "{{ item }}"}
    )
    report = await project.run(
        client, project.build_apply_nodes(test={**item_node, "for_each": ["fine", "flaky"]})
    )
    assert "1 of 2 items failed" in report.failure.message
    success_marker.touch()

    await client.retry(report.run)
    report = await decide_and_wait(client, await client.wait(report.run))

    assert (report.status, project.read("a.txt")) == ("completed", "fixed\n")
    assert (len(project.list_launches("edit")), len(project.list_launches("each"))) == (1, 3)


async def test_retry_from_node_reruns_it_and_its_dependants(client, project):
    nodes = {
        "a": project.build_command("a"),
        "b": project.build_command("b", needs="a"),
        "c": project.build_command("c", needs="b"),
    }
    report = await project.run(client, nodes)

    await client.retry(report.run, node="b")
    await client.wait(report.run)

    assert [len(project.list_launches(name)) for name in "abc"] == [1, 2, 2]


async def test_retry_after_denial_requests_new_approval(client, project):
    first = await project.run(client, project.build_apply_nodes())
    await decide_and_wait(client, first, "deny")

    await client.retry(first.run)
    second = await client.wait(first.run)

    assert second.waiting[0].digest != first.waiting[0].digest
    assert (len(project.list_launches("edit")), len(project.list_launches("test"))) == (1, 1)


async def test_workflow_reset_after_restore_replays_signal_without_writing(client, harness, project):
    waiting_report = await project.run(client, project.build_apply_nodes())
    handle = client.temporal.get_workflow_handle(waiting_report.run)
    # Trigger one more workflow task, so that there is a reset point at which the run is already waiting.
    await handle.signal("no_op")
    await client.report(waiting_report.run)
    events_before_decision = (await handle.fetch_history()).events
    await handle.signal("decide", {"digest": waiting_report.waiting[0].digest, "decision": "approve"})
    await handle.result()
    await client.restore(waiting_report.run)
    restored_stat = (project.path / "a.txt").stat()

    last_task_event_id = max(
        event.event_id
        for event in events_before_decision
        if event.HasField("workflow_task_completed_event_attributes")
    )
    harness.run_temporal_cli(
        "workflow", "reset", "-w", waiting_report.run, "--event-id", last_task_event_id, "--reason", "test"
    )
    async for _ in client.follow(waiting_report.run, past_waits=True):
        pass
    report = await client.report(waiting_report.run)

    assert (report.nodes["ok"].status, report.failure.code) == ("completed", "STALE")
    assert project.read("a.txt") == "one\n"
    assert (project.path / "a.txt").stat().st_ino == restored_stat.st_ino
