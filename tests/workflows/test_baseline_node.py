"""The baseline check: start failures, failing tests, the cache, and a baseline that takes over 30 s."""

import asyncio
import os
import time

import pytest

from sealrun.contracts.run.baselines import BASELINE_WAIT_SECONDS
from support.async_wait import wait_until_async
from support.browser import ReviewServer, extract_text
from support.projects import Project, decide_and_wait

PROMPT = "Baseline: {{ nodes.baseline.status }} {{ nodes.baseline.result }}"


def build_nodes(project, script=":", steps=({"write": {"a.txt": "fixed\n"}},), **baseline_keys):
    edit = project.build_agent("edit", *steps, prompt=PROMPT, access="write", needs="baseline")
    baseline = project.build_command("baseline", script, baseline=True) | baseline_keys
    return {"baseline": baseline, **project.build_apply_nodes(edit=edit)}


def build_blocked_script(project, exit_code):
    return f"until [ -e {project.outside}/release ]; do sleep 0.2; done; exit {exit_code}"


async def wait_for_status(client, run, node, status):
    async def has_status():
        nodes = (await client.report(run)).nodes
        return node in nodes and nodes[node].status == status

    await wait_until_async(has_status)


@pytest.mark.parametrize(
    ("baseline_keys", "graph_keys", "code", "reason"),
    [
        ({"run": "no-such-program"}, {}, "MISSING_CLI", "no-such-program: not found"),
        ({"run": ["no-such-program"]}, {}, "MISSING_CLI", "is not on PATH"),
        ({"run": "./a.txt"}, {}, "MISSING_CLI", "not executable"),
        ({"run": "sh missing.sh"}, {}, "INVALID_CONFIG", "missing.sh"),
        ({"secrets": ["UNSET_VARIABLE"]}, {}, "INVALID_CONFIG", "UNSET_VARIABLE"),
        ({}, {"setup": "echo no compiler; exit 3"}, "INVALID_CONFIG", "no compiler"),
        ({}, {"share": ["missing"]}, "BAD_INPUT", "missing"),
    ],
)
async def test_start_failure_stops_run_before_any_model_call(
    client, project, baseline_keys, graph_keys, code, reason
):
    report = await project.run(client, build_nodes(project, **baseline_keys), **graph_keys)

    assert (report.status, report.failure.code) == ("failed", code)
    assert report.failure.message.startswith("baseline: the baseline check cannot start: ")
    assert reason in report.failure.message
    assert (report.usage.calls, project.list_launches("edit")) == (0, [])


async def test_allow_failure_continues_after_start_failure(client, project):
    report = await project.run(client, build_nodes(project, "no-such-program", allow_failure=True))

    assert report.status == "waiting"


async def test_retry_repeats_baseline_after_start_failure(client, project):
    report = await project.run(client, build_nodes(project, f"sh {project.outside}/test.sh"))
    assert report.status == "failed"
    (project.outside / "test.sh").write_text("exit 0")

    await client.retry(report.run)

    assert (await client.wait(report.run)).nodes["baseline"].status == "completed"


async def test_failing_tests_reach_writer_and_review_and_are_not_cached(harness, client, project):
    steps = [{"if_prompt_has": "2 failed", "write": {"a.txt": "informed\n"}}]
    nodes = build_nodes(project, "echo $((1 + 1)) failed; exit 1", steps)

    report = await project.run(client, nodes)

    review = harness.run_cli("diff", report.run, "--review").stdout
    assert "baseline: before the change: failed (EXIT)" in review
    assert (await decide_and_wait(client, report)).status == "completed"
    assert project.read("a.txt") == "informed\n"
    project.write({"a.txt": "one\n"})
    await project.run(client, nodes)
    assert len(project.list_launches("baseline")) == 2


async def test_send_back_retry_and_rebase_preserve_baseline(harness, client, project):
    nodes = build_nodes(project, "exit 1")
    nodes["ok"]["send_back"] = {"to": "edit", "max": 1}
    report = await project.run(client, nodes, sources=["b.txt"])
    report = await decide_and_wait(client, report, "deny", note="Again.")
    report = await decide_and_wait(client, report, "deny")
    await client.retry(report.run)
    report = await client.wait(report.run)
    project.write({"b.txt": "modified\n"})
    assert (await decide_and_wait(client, report)).failure.code == "STALE"

    await client.rebase(report.run)
    report = await client.wait(report.run)

    assert "failed (EXIT) · on another snapshot" in harness.run_cli("diff", report.run, "--review").stdout
    assert (await decide_and_wait(client, report)).status == "completed"
    assert (len(project.list_launches("baseline")), len(project.list_launches("edit"))) == (1, 2)


async def test_passed_baseline_is_cached_and_marked_in_review(harness, client, project):
    nodes = build_nodes(project, "echo all good")
    first = await project.run(client, nodes)

    second = await project.run(client, nodes)

    records = [report.nodes["baseline"].attempts[0] for report in (first, second)]
    assert [record.cached for record in records] == [False, True]
    assert (records[1].result, records[1].command) == (records[0].result, records[0].command)
    assert len(project.list_launches("baseline")) == 1
    review = harness.run_cli("diff", second.run, "--review").stdout
    assert "cached" in next(line for line in review.splitlines() if "before the change: passed" in line)
    assert "all good" in harness.run_cli("log", second.run, "baseline").stdout


def test_cache_key_covers_tree_command_environment_and_grants(harness, project):
    (tool_directory := project.directory / "tools").mkdir()
    (project.directory / "reference").mkdir()
    base_environment = {"TOKEN": "first-token", "PATH": f"{tool_directory}{os.pathsep}{os.environ['PATH']}"}

    def is_cached(script=":", environment=(), node_keys=(), **graph_keys):
        node = project.build_command("baseline", script, baseline=True, secrets=["TOKEN"], **dict(node_keys))
        path = project.write_graph({"baseline": node}, **graph_keys)
        report = harness.run_json(
            "run", path, cwd=project.path, env=base_environment | dict(environment), expect=0
        )
        return report["nodes"]["baseline"]["attempts"][0].get("cached", False)

    assert not is_cached()
    assert is_cached(environment={"OLDPWD": "/"})
    assert not is_cached("true")
    assert not is_cached(environment={"TZ": "Asia/Tokyo"})
    assert not is_cached(environment={"TOKEN": "second-token"})
    assert not is_cached(node_keys={"env": {"MODE": "fast"}})
    assert not is_cached(readable=[str(project.directory / "reference")])
    assert not is_cached(clean_build=True)
    (tool_directory / "installed").touch()
    assert not is_cached()
    project.write({"a.txt": "modified\n"})
    assert not is_cached()
    assert is_cached()


async def test_baseline_that_modifies_files_is_not_cached(client, project):
    nodes = {"baseline": project.build_command("baseline", "echo formatted > a.txt", baseline=True)}

    reports = [await project.run(client, nodes) for _ in range(2)]

    assert [report.nodes["baseline"].failure.code for report in reports] == ["WORKSPACE_VIOLATION"] * 2
    assert [report.status for report in reports] == ["completed"] * 2


async def test_cancel_stops_baseline_and_retry_repeats_it(client, project):
    run = await project.start(client, build_nodes(project, build_blocked_script(project, 0)))
    await wait_until_async(lambda: asyncio.to_thread(project.list_launches, "baseline"))

    report = await client.cancel(run)

    assert (report.status, report.nodes["edit"].status) == ("cancelled", "skipped")
    (project.outside / "release").touch()
    await client.retry(run)
    assert (await client.wait(run)).nodes["baseline"].status == "completed"


async def test_interrupted_baseline_does_not_wait_for_decision(isolated_harness, project):
    isolated_harness.configure(heartbeat_timeout=2)
    client = await isolated_harness.connect()
    run = await project.start(client, build_nodes(project, build_blocked_script(project, 0)))
    await wait_until_async(lambda: asyncio.to_thread(project.list_launches, "baseline"))

    isolated_harness.kill_worker()
    isolated_harness.up()
    report = await client.wait(run)

    assert report.nodes["baseline"].failure.code == "INTERRUPTED"
    assert [request.kind for request in report.waiting] == ["approval"]


async def test_slow_baseline_delays_writer_by_at_most_30_seconds(harness, client, tmp_path):
    """The scenarios run concurrently, so that the test waits for the deadline only once."""

    def read_review(run):
        return harness.run_cli("diff", run, "--review").stdout

    async def check_late_result_reaches_the_review(project, review_server):
        start_time = time.monotonic()
        report = await project.run(client, build_nodes(project, build_blocked_script(project, 1)), parallel=1)
        assert BASELINE_WAIT_SECONDS <= time.monotonic() - start_time < 2 * BASELINE_WAIT_SECONDS
        assert "before the change: no result yet" in read_review(report.run)
        assert "no result yet" in extract_text(review_server.get_review_html(report))
        (project.outside / "release").touch()
        await wait_for_status(client, report.run, "baseline", "failed")
        for review in (read_review(report.run), extract_text(review_server.get_review_html(report))):
            assert "before the change: failed (EXIT) · ended after this request" in review
        assert (await decide_and_wait(client, report)).status == "completed"
        assert len(project.list_launches("edit")) == 1

    async def check_run_ends_first_and_retry_keeps_the_edit(project, review_server):
        report = await project.run(client, build_nodes(project, build_blocked_script(project, 0)))
        report = await decide_and_wait(client, report, "deny")
        assert (report.failure.code, report.nodes["baseline"].status) == ("DENIED", "cancelled")
        await client.retry(report.run)
        report = await client.wait(report.run)
        assert "stopped without a result" in read_review(report.run)
        assert (await decide_and_wait(client, report)).status == "completed"
        assert len(project.list_launches("edit")) == 1

    async def check_late_start_failure_is_allowed(project, review_server):
        nodes = build_nodes(project, build_blocked_script(project, 127))
        nodes["ok"]["send_back"] = {"to": "edit", "max": 1}
        report = await decide_and_wait(client, await project.run(client, nodes), "deny", note="Again.")
        (project.outside / "release").touch()
        await wait_for_status(client, report.run, "baseline", "failed")
        assert (await decide_and_wait(client, report)).status == "completed"

    async def check_child_review_gets_the_late_result(project, review_server):
        baseline = project.build_command("baseline", build_blocked_script(project, 0), baseline=True)
        nodes = {
            "baseline": baseline,
            "task": {"needs": "baseline", "graph": {"nodes": project.build_apply_nodes()}},
        }
        report = await project.run(client, nodes)
        (project.outside / "release").touch()
        await wait_for_status(client, report.run, "baseline", "completed")
        child_report = await client.report(report.waiting[0].run)
        for review in (read_review(report.run), extract_text(review_server.get_review_html(child_report))):
            assert "before the change: passed" in review

    async def check_condition_waits_for_the_result(project, review_server):
        nodes = build_nodes(project, f"sleep {BASELINE_WAIT_SECONDS + 2}")
        nodes["edit"]["when"] = "nodes.baseline.status != 'completed'"
        report = await project.run(client, nodes)
        assert (report.status, report.nodes["edit"].status) == ("completed", "skipped")

    async def check_result_survives_continue_as_new(project, review_server):
        loop = {"call": "add", "inputs": {"a": 1, "b": 1}, "require": "false", "allow_failure": True}
        nodes = build_nodes(project, "exit 1") | {"loop": loop | {"send_back": {"to": "loop", "max": 105}}}
        nodes["edit"]["needs"] = ["baseline", "loop"]
        report = await project.run(client, nodes)
        description = await client.temporal.get_workflow_handle(report.run).describe()
        assert description.run_id != description.raw_info.first_run_id
        assert "before the change: failed (EXIT)" in read_review(report.run)

    checks = [
        check_late_result_reaches_the_review,
        check_run_ends_first_and_retry_keeps_the_edit,
        check_late_start_failure_is_allowed,
        check_child_review_gets_the_late_result,
        check_condition_waits_for_the_result,
        check_result_survives_continue_as_new,
    ]
    for check in checks:
        (tmp_path / check.__name__).mkdir()
    with ReviewServer(harness) as review_server:
        async with asyncio.TaskGroup() as group:
            for check in checks:
                group.create_task(check(Project(tmp_path / check.__name__), review_server))


def test_start_failure_message_names_test_option(harness, project):
    graph = project.write_graph(build_nodes(project, "no-such-program"))

    assert "--test" in harness.run_cli("run", graph, "--workspace", project.path, expect=1).stdout
