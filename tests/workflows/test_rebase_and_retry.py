"""Rebases and retries of runs with loops, items and several writers."""

import pytest

from support.async_wait import wait_until_async
from support.projects import decide_and_wait

LINES = "1\n2\n3\n4\n5\n6\n7\n"


def build_sed_node(project, name, script, **keys):
    return project.build_command(name, f"sed '{script}' a.txt > new && mv new a.txt", access="write", **keys)


async def write_files_and_rebase(client, project, report, files):
    project.write(files)
    await client.rebase(report.run)
    return await client.wait(report.run)


async def test_rebase_ignores_conflict_in_edit_reverted_by_later_round(client, project):
    script = "if [ -e c.txt ]; then echo one > a.txt; else echo wrong > a.txt; fi; echo new > c.txt"
    nodes = project.build_apply_nodes(
        edit=project.build_command("edit", script, access="write"),
        test={"needs": "edit", "run": "! grep wrong a.txt", "send_back": {"to": "edit", "max": 1}},
    )
    report = await project.run(client, nodes)
    report = await write_files_and_rebase(client, project, report, {"a.txt": "user\n"})

    assert (await decide_and_wait(client, report)).status == "completed"
    assert (project.read("a.txt"), project.read("c.txt")) == ("user\n", "new\n")
    assert len(project.list_launches("edit")) == 2


async def test_rebase_reruns_exhausted_check_on_current_files_with_new_rounds(client, project):
    check = "grep user b.txt && [ $(grep -c more a.txt) = 3 ]"
    nodes = project.build_apply_nodes(
        edit=project.build_command("edit", "echo more >> a.txt", access="write"),
        test={"needs": "edit", "run": check, "send_back": {"to": "edit", "max": 1}},
    )
    report = await project.run(client, nodes)
    report = await write_files_and_rebase(client, project, report, {"b.txt": "user\n"})

    assert (await decide_and_wait(client, report)).status == "completed"
    assert (project.read("a.txt"), project.read("b.txt")) == ("one\n" + "more\n" * 3, "user\n")


async def test_rebase_preserves_change_lineage(client, project):
    project.write({"a.txt": LINES})
    nodes = project.build_apply_nodes(
        edit=build_sed_node(project, "edit", "s/1/draft/"),
        left=build_sed_node(project, "left", "s/draft/final/", needs="edit"),
        right=build_sed_node(project, "right", "s/4/four/", needs="edit"),
        test={"needs": ["left", "right"], "run": "cat a.txt"},
    )
    report = await project.run(client, nodes)
    report = await write_files_and_rebase(client, project, report, {"a.txt": LINES.replace("7", "user")})

    assert (await decide_and_wait(client, report)).status == "completed"
    assert project.read("a.txt") == "final\n2\n3\nfour\n5\n6\nuser\n"


async def test_rebase_preserves_finished_writer_items(client, project):
    script = '{ [ "$ITEM" = x ] || grep user b.txt; } && echo new > "$ITEM"'
    edit = project.build_command(
        "edit", script, access="write", for_each=["x", "y"], env={"ITEM": "{{ item }}"}
    )
    failed_report = await project.run(client, project.build_apply_nodes(edit=edit))
    report = await write_files_and_rebase(client, project, failed_report, {"b.txt": "user\n"})

    assert [file.path for file in report.waiting[0].files] == ["x", "y"]
    assert len(project.list_launches("edit")) == 3


def build_best_of_two_nodes(project, **nodes):
    """Return nodes that pick `edit` unless its check fails. Both checks also get a third writer's file."""
    pick = "'check' if nodes.check.status == 'completed' else 'other_check'"
    default_nodes = project.build_apply_nodes(
        edit=build_sed_node(project, "edit", "s/1/first/"),
        other=build_sed_node(project, "other", "s/7/second/"),
        shared=project.build_command("shared", "echo new > c.txt", access="write"),
        check={"needs": ["edit", "shared"], "run": "! grep reject b.txt", "allow_failure": True},
        other_check={"needs": ["other", "shared"], "run": "cat c.txt b.txt"},
        test={"needs": ["check", "other_check"], "pick": pick, "run": "cat a.txt"},
    )
    return default_nodes | nodes


@pytest.mark.parametrize(
    "nodes",
    [
        {},
        {"test": {"needs": ["edit", "other", "check", "other_check"], "pick": "'edit'", "run": "cat a.txt"}},
        {
            "selector": {"needs": ["check", "other_check"], "pick": "'other_check'", "value": "check"},
            "test": {"needs": ["check", "selector"], "pick": "nodes.selector.result", "run": "cat a.txt"},
        },
    ],
    ids=["by checks", "among the writers", "by a selector node"],
)
async def test_rebase_ignores_conflict_in_unpicked_change(client, project, nodes):
    project.write({"a.txt": LINES})
    report = await project.run(client, build_best_of_two_nodes(project, **nodes))
    for user_line in ("user", "user again"):
        report = await write_files_and_rebase(
            client, project, report, {"a.txt": LINES.replace("7", user_line)}
        )

    assert report.nodes["test"].result["stdout"] == "first\n2\n3\n4\n5\n6\nuser again\n"
    assert (await decide_and_wait(client, report)).status == "completed"
    assert project.read("a.txt") == report.nodes["test"].result["stdout"]
    assert (len(project.list_launches("edit")), len(project.list_launches("other"))) == (1, 1)


async def test_rebase_fails_when_picked_change_conflicts(client, project):
    project.write({"a.txt": LINES})
    report = await project.run(client, build_best_of_two_nodes(project))
    report = await write_files_and_rebase(client, project, report, {"a.txt": LINES.replace("1", "user")})

    assert (report.failure.code, "a.txt" in report.failure.message) == ("CONFLICT", True)


async def test_different_pick_after_rebase_uses_change_checked_on_current_files(client, project):
    project.write({"a.txt": LINES})
    report = await project.run(client, build_best_of_two_nodes(project))
    report = await write_files_and_rebase(client, project, report, {"b.txt": "reject\n"})

    assert report.nodes["other_check"].result["stdout"] == "new\nreject\n"
    assert (await decide_and_wait(client, report)).status == "completed"
    assert project.read("a.txt") == LINES.replace("7", "second")


async def test_pick_of_conflicting_change_after_rebase_writes_nothing(client, project):
    project.write({"a.txt": LINES})
    user_files = {"a.txt": LINES.replace("7", "user"), "b.txt": "reject\n"}
    report = await project.run(client, build_best_of_two_nodes(project))
    report = await write_files_and_rebase(client, project, report, user_files)

    assert report.failure.code == "CONFLICT"
    assert (project.read("a.txt"), (project.path / "c.txt").exists()) == (user_files["a.txt"], False)


@pytest.mark.parametrize(
    ("join", "paths"), [({}, ["first", "second"]), ({"pick": "'first'"}, ["first"])], ids=["merge", "pick"]
)
async def test_unapplied_run_reports_merged_or_picked_change(client, project, join, paths):
    release_marker = project.outside / "go"
    nodes = {
        "first": project.build_command("first", "touch first", access="write"),
        "signal": project.build_command("signal", f"touch {release_marker}", needs="first"),
        "second": project.build_command(
            "second", f"until [ -e {release_marker} ]; do sleep 0.05; done; touch second", access="write"
        ),
        "join": {"needs": ["first", "second"], "value": 1, **join},
    }
    report = await project.run(client, nodes)

    assert [file.path for file in (await client.change(report.run)).files] == paths


async def test_retry_reruns_nodes_with_pending_send_back(client, project):
    release_marker = project.outside / "go"
    nodes = {
        "edit": project.build_command("edit", "echo more >> a.txt", access="write"),
        "slow": project.build_command("slow", f"[ -e {release_marker} ] || sleep 600", needs="edit"),
        "test": {
            "needs": "edit",
            "run": "[ $(grep -c more a.txt) = 2 ]",
            "allow_failure": True,
            "send_back": {"to": "edit", "max": 1},
        },
    }
    run = await project.start(client, nodes)
    async for progress in client.follow(run):
        if "test" in progress.nodes and progress.nodes["test"].status == "failed":
            break
    await client.cancel(run)
    release_marker.touch()

    await client.retry(run)

    assert (await client.wait(run)).nodes["test"].status == "completed"


async def test_retry_distinguishes_input_true_from_1(client, project):
    graph = {"nodes": {"it": {"value": "{{ inputs.x }}"}}, "inputs": {"x": {}}}
    report = await project.run(client, graph["nodes"], {"x": 1}, inputs=graph["inputs"])

    await client.retry(report.run, graph=graph, inputs={"x": True})

    assert (await client.wait(report.run)).nodes["it"].result is True


async def test_send_back_cancels_waiting_child_on_parallel_branch(client, project):
    release_marker = project.outside / "go"
    check = f"until [ -e {release_marker} ]; do sleep 0.05; done; [ $(grep -c more a.txt) = 2 ]"
    nodes = {
        "edit": project.build_command("edit", "echo more >> a.txt", access="write"),
        "child": {"needs": "edit", "graph": {"nodes": {"ok": {"approve": {}}}}},
        "test": project.build_command("test", check, needs="edit", send_back={"to": "edit", "max": 1}),
    }
    [first] = (await project.run(client, nodes)).waiting
    run = first.run.removesuffix(".child")
    release_marker.touch()

    async def is_second_round_waiting():
        return [waiting.run for waiting in (await client.report(run)).waiting] == [f"{run}.child.round2"]

    await wait_until_async(is_second_round_waiting, 15)
    assert (await client.report(first.run)).status == "cancelled"
    assert (await decide_and_wait(client, await client.report(run))).status == "completed"
