"""What a released version stored opens under today's code, in the same state directory.

Each `prepare_*` function runs with the release, before the upgrade, and the tests below it run after.
"""

import contextlib
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.factory import open_store
from sealrun.hosts.embedded import control, server
from support.cli_harness import CliHarness, wait_until
from support.projects import Project
from support.releases import RELEASED_COMMITS, Release, ReleaseCli

EXIT_FAILED, EXIT_WAITING = 1, 3
LARGE_TEXT = "x" * 20_000  # Above the inline limit, so a history holds only its reference into the store.
SETUP_COMMAND = ["cp", "c.txt", "setup.out"]
PREPARATIONS = []


def register_preparation(function):
    PREPARATIONS.append(function)
    return function


@pytest.fixture(scope="session", params=RELEASED_COMMITS, ids="format{}".format)
def release(request, tmp_path_factory):
    return Release(RELEASED_COMMITS[request.param], tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module", params=["without_gc", pytest.param("after_gc", marks=pytest.mark.slow)])
def upgrade(request, release, tmp_path_factory):
    """One state directory, in which the release ran every preparation before today's worker took over."""
    with CliHarness(tmp_path_factory.mktemp("upgrade")) as harness:
        old_cli = ReleaseCli(release, harness)
        old_worker_pid = old_cli.run_json("up")["pid"]
        with ThreadPoolExecutor(3) as pool:
            futures = {
                prepare: pool.submit(prepare, old_cli, Project(tmp_path_factory.mktemp(prepare.__name__)))
                for prepare in PREPARATIONS
            }
        wait_for_worker_replacement(harness, old_worker_pid)
        if request.param == "after_gc":
            collect_unreferenced_data(harness)
        # A preparation's exception is raised only in the tests that ask for its result.
        yield SimpleNamespace(harness=harness, get_case=lambda prepare: futures[prepare].result())


def wait_for_worker_replacement(harness, old_worker_pid):
    """Run `status` until it finds the worker idle and replaces it."""

    def is_worker_replaced():
        harness.run_cli("status")
        return control.find_worker(StateDirectory(harness.state_path)).pid != old_worker_pid

    wait_until(is_worker_replaced, timeout_seconds=60)


def collect_unreferenced_data(harness):
    """Backdate the stored data past the retention and run `gc`, which then retains only what runs need."""
    open_store(StateDirectory(harness.state_path)).put(b"unreferenced")
    backdated = time.time() - 2 * 86400
    for name in ("store", "logs", "backups", "environments", "checkouts"):
        for path in (harness.state_path / name).rglob("*"):
            os.utime(path, (backdated, backdated), follow_symlinks=False)

    freed = harness.run_json("gc", "--older-than", "1h", expect=0)["freed"]

    assert freed["objects"]["count"] > 0 and freed["checkouts"]["count"] > 0


def start_run(cli, project, nodes, *args, expect=EXIT_WAITING, env=None, **keys):
    graph_path = project.write_graph(nodes, **keys)
    return cli.run_json("run", graph_path, *args, cwd=project.path, expect=expect, env=env)


def approve_request(cli, report, expect=0):
    return cli.run_json("approve", report["run"], report["waiting"][0]["digest"], expect=expect)


def count_launches(project):
    logs = [path for path in project.outside.iterdir() if path.name != "unblock"]
    return {path.name: len(project.list_launches(path.name)) for path in logs}


def install_tool(project):
    """Install a `greet` command. Return the environment variables that put it on PATH."""
    (directory := project.directory / "tools").mkdir()
    (directory / "greet").write_text("#!/bin/sh\necho hello\n")
    (directory / "greet").chmod(0o755)
    return {"PATH": f"{directory}{os.pathsep}{os.environ['PATH']}"}


def select_known_fields(actual, expected):
    """Return the JSON value `actual` without the object keys that `expected` lacks, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_known_fields(actual[key], expected[key]) for key in actual if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_known_fields, actual, expected))
    return actual


@register_preparation
def prepare_approval(old_cli, project):
    return project, start_run(old_cli, project, project.build_apply_nodes())


def test_run_waiting_for_approval_completes(upgrade):
    project, old_report = upgrade.get_case(prepare_approval)

    report = upgrade.harness.run_json("status", old_report["run"], expect=EXIT_WAITING)
    approve_request(upgrade.harness, old_report)

    assert select_known_fields(report, old_report) == old_report
    assert (project.read("a.txt"), count_launches(project)) == ("fixed\n", {"edit": 1, "test": 1})


@register_preparation
def prepare_question(old_cli, project):
    nodes = {
        "edit": project.build_writer("edit", {"a.txt": "fixed\n"}),
        "large": {"value": LARGE_TEXT},
        "which": {"needs": ["edit", "large"], "ask": {"question": "Which?"}},
        "show": {"needs": "which", "run": "greet; cat a.txt"},
        "answer": {"needs": "which", "value": "{{ nodes.which.result }} {{ nodes.large.result | length }}"},
    }
    return project, start_run(old_cli, project, nodes, env=install_tool(project))


def test_run_waiting_for_answer_completes_with_its_change_values_and_environment(upgrade):
    project, old_report = upgrade.get_case(prepare_question)
    run = old_report["run"]

    report = upgrade.harness.run_json("answer", run, old_report["waiting"][0]["digest"], "first", expect=0)

    assert report["nodes"]["answer"]["result"] == f"first {len(LARGE_TEXT)}"
    assert upgrade.harness.run_cli("log", run, "show", "--raw").stdout == "hello\nfixed\n"
    assert count_launches(project) == {"edit": 1}


@register_preparation
def prepare_child(old_cli, project):
    nodes = {
        "first": project.build_command("first"),
        "child": {"needs": "first", "graph": {"nodes": project.build_apply_nodes()}},
        "last": project.build_command("last", needs="child"),
    }
    return project, start_run(old_cli, project, nodes, budget={"tokens": 1000})


def test_run_with_waiting_child_completes(upgrade):
    project, old_report = upgrade.get_case(prepare_child)
    assert old_report["waiting"][0]["run"] != old_report["run"]

    report = approve_request(upgrade.harness, old_report)

    assert (project.read("a.txt"), report["budget"]["spent"]) == ("fixed\n", 15)
    assert count_launches(project) == {"first": 1, "edit": 1, "test": 1, "last": 1}


@register_preparation
def prepare_send_back(old_cli, project):
    steps = [
        {"if_prompt_has": "Once more.", "shell": "echo second >> a.txt"},
        {"write": {"a.txt": "first\n"}},
    ]
    nodes = project.build_apply_nodes(
        edit=project.build_agent("edit", *steps, access="write"),
        ok={"needs": "test", "approve": {}, "send_back": {"to": "edit", "max": 1}},
    )
    report = start_run(old_cli, project, nodes)
    digest = report["waiting"][0]["digest"]
    return project, old_cli.run_json(
        "deny", report["run"], digest, "--note", "Once more.", expect=EXIT_WAITING
    )


def test_run_waiting_after_send_back_completes(upgrade):
    project, old_report = upgrade.get_case(prepare_send_back)

    report = approve_request(upgrade.harness, old_report)

    assert [decision["note"] for decision in report["nodes"]["ok"]["earlier_decisions"]] == ["Once more."]
    assert (project.read("a.txt"), count_launches(project)) == ("first\nsecond\n", {"edit": 2, "test": 2})


@register_preparation
def prepare_failure(old_cli, project):
    fails_once = project.build_command("test", f"[ $(wc -l < {project.outside}/test) = 2 ]", needs="edit")
    return project, start_run(
        old_cli, project, project.build_apply_nodes(test=fails_once), expect=EXIT_FAILED
    )


def test_failed_run_is_retried_from_failed_node(upgrade):
    project, old_report = upgrade.get_case(prepare_failure)

    approve_request(
        upgrade.harness, upgrade.harness.run_json("retry", old_report["run"], expect=EXIT_WAITING)
    )

    assert (project.read("a.txt"), count_launches(project)) == ("fixed\n", {"edit": 1, "test": 2})


@register_preparation
def prepare_stale_change(old_cli, project):
    project.write({"a.txt": "one\ntwo\nthree\n"})
    report = start_run(old_cli, project, project.build_apply_nodes({"a.txt": "agent\ntwo\nthree\n"}))
    project.write({"a.txt": "one\ntwo\nuser\n"})
    return project, approve_request(old_cli, report, expect=EXIT_FAILED)


def test_stale_run_is_rebased(upgrade):
    project, old_report = upgrade.get_case(prepare_stale_change)
    assert old_report["failure"]["code"] == "STALE"

    approve_request(
        upgrade.harness, upgrade.harness.run_json("rebase", old_report["run"], expect=EXIT_WAITING)
    )

    assert (project.read("a.txt"), count_launches(project)) == ("agent\ntwo\nuser\n", {"edit": 1, "test": 2})


@register_preparation
def prepare_completed_run(old_cli, project):
    check = {"needs": "edit", "run": "cat a.txt"}
    report = approve_request(old_cli, start_run(old_cli, project, project.build_apply_nodes(test=check)))
    old_cli.run_cli("export", report["run"], "--output", project.directory / "old.zip")
    return project, report


def test_completed_run_has_same_status(upgrade):
    _, old_report = upgrade.get_case(prepare_completed_run)

    report = upgrade.harness.run_json("status", old_report["run"], expect=0)
    summaries = upgrade.harness.run_json("status", expect=0)

    assert select_known_fields(report, old_report) == old_report
    assert {summary["run"]: summary["status"] for summary in summaries}[old_report["run"]] == "completed"


def test_completed_run_shows_its_diff(upgrade):
    _, old_report = upgrade.get_case(prepare_completed_run)

    patch = upgrade.harness.run_cli("diff", old_report["run"]).stdout

    assert patch.endswith("--- a/a.txt\n+++ b/a.txt\n@@ -1,1 +1,1 @@\n-one\n+fixed\n")


def test_completed_run_shows_its_logs(upgrade):
    _, old_report = upgrade.get_case(prepare_completed_run)

    assert upgrade.harness.run_cli("log", old_report["run"], "test", "--raw").stdout == "fixed\n"
    assert "  Done.\n" in upgrade.harness.run_cli("log", old_report["run"], "edit").stdout


def test_completed_run_exports_receipt_that_verifies(upgrade):
    project, old_report = upgrade.get_case(prepare_completed_run)

    upgrade.harness.run_cli("export", old_report["run"], "--output", project.directory / "new.zip")
    result = upgrade.harness.run_cli("verify", project.directory / "new.zip", cwd=project.path)

    assert old_report["run"] in result.stdout


def test_receipt_exported_by_release_verifies(upgrade):
    project, old_report = upgrade.get_case(prepare_completed_run)

    result = upgrade.harness.run_cli("verify", project.directory / "old.zip", cwd=project.path)

    assert old_report["run"] in result.stdout


@register_preparation
def prepare_backup(old_cli, project):
    nodes = project.build_apply_nodes({"a.txt": "fixed\n", "b.txt": None, "new/c.txt": "three\n"})
    return project, approve_request(old_cli, start_run(old_cli, project, nodes))


def test_completed_run_is_restored(upgrade):
    project, old_report = upgrade.get_case(prepare_backup)
    assert project.git("status", "--porcelain") == " M a.txt\n D b.txt\n?? new/\n"

    upgrade.harness.run_cli("restore", old_report["run"], cwd=project.path)

    assert project.git("status", "--porcelain") == "" and not (project.path / "new").exists()


@register_preparation
def prepare_schedule(old_cli, project):
    nodes = {"show": {"run": "greet"}, "large": {"value": LARGE_TEXT}}
    arguments = ["yearly", project.write_graph(nodes), "--cron", "0 0 29 2 *"]
    old_cli.run_cli("schedule", "add", *arguments, cwd=project.path, env=install_tool(project))
    return old_cli.run_json("schedule", "list")


def test_schedule_is_listed_and_starts_run_with_its_environment(upgrade):
    old_schedules, harness = upgrade.get_case(prepare_schedule), upgrade.harness
    schedules = harness.run_json("schedule", "list", expect=0)

    harness.run_temporal_cli("schedule", "trigger", "--schedule-id", "yearly")
    run = wait_until(lambda: harness.run_json("schedule", "list", expect=0)[0]["last_run"])

    assert select_known_fields(schedules, old_schedules) == old_schedules
    assert harness.run_json("wait", run, expect=0)["nodes"]["large"]["result"] == LARGE_TEXT
    assert harness.run_cli("log", run, "show", "--raw").stdout == "hello\n"


@register_preparation
def prepare_caches(old_cli, project):
    project.write({".gitignore": "*.out\n", "c.txt": "three\n"})
    project.commit()
    script = "echo dirty > a.txt; rm b.txt; touch added.txt attempt.out"
    nodes = {"dirty": {"run": script, "access": "write"}}
    start_run(old_cli, project, nodes, expect=0, setup=SETUP_COMMAND)
    return project


def test_new_run_sees_current_files_despite_cached_checkout_and_snapshot(upgrade):
    project = upgrade.get_case(prepare_caches)
    project.write({"c.txt": "THREE\n"})
    script = "ls; cat a.txt b.txt c.txt setup.out; git status --porcelain"

    report = start_run(upgrade.harness, project, {"show": {"run": script}}, expect=0, setup=SETUP_COMMAND)

    assert upgrade.harness.run_cli("log", report["run"], "show", "--raw").stdout.splitlines() == [
        *("a.txt", "b.txt", "c.txt", "setup.out"),
        *("one", "two", "THREE", "THREE"),
        " M c.txt",
    ]


def start_blocked_attempt(old_cli, project):
    """Start a run, and return its id once `test` is running. That attempt ends when `unblock` exists."""
    script = f"until [ -e {project.outside}/unblock ]; do sleep 0.05; done"
    nodes = project.build_apply_nodes(test=project.build_command("test", script, needs="edit"))
    report = start_run(old_cli, project, nodes, "--detach", expect=0)
    wait_until(lambda: project.list_launches("test"), timeout_seconds=60)
    return report["run"]


def test_release_runs_its_own_code_in_cli_worker_and_supervisors(release, isolated_harness, project):
    old_cli = ReleaseCli(release, isolated_harness)
    code = "import sealrun; print(*sealrun.__path__)"
    import_paths = subprocess.check_output(
        [release.python, "-P", "-c", code], env=isolated_harness.env, text=True
    )

    start_blocked_attempt(old_cli, project)

    worker = psutil.Process(old_cli.run_json("up")["pid"])
    ancestors = psutil.Process(project.list_launches("test")[0]).parents()
    supervisor = ancestors[ancestors.index(worker) - 1]
    assert import_paths == f"{release.package_directory}\n"
    assert worker.cmdline()[0] == supervisor.cmdline()[0] == str(release.python)
    assert supervisor.cmdline()[-1].startswith(f"{release.package_directory}/")


def test_command_replaces_idle_worker_of_release_and_keeps_server(release, isolated_harness, project):
    state_directory = StateDirectory(isolated_harness.state_path)
    old_report = start_run(ReleaseCli(release, isolated_harness), project, project.build_apply_nodes())
    old_worker = psutil.Process(control.find_worker(state_directory).pid)
    server_record = server.read_server_record(control.get_server_directory(state_directory))

    wait_for_worker_replacement(isolated_harness, old_worker.pid)
    approve_request(isolated_harness, old_report)

    assert psutil.Process(control.find_worker(state_directory).pid).cmdline()[0] != str(release.python)
    wait_until(lambda: has_exited(old_worker))
    assert server.read_server_record(control.get_server_directory(state_directory)) == server_record
    assert (project.read("a.txt"), count_launches(project)) == ("fixed\n", {"edit": 1, "test": 1})


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
def test_attempt_in_flight_finishes_on_worker_of_release(release, isolated_harness, project):
    old_cli = ReleaseCli(release, isolated_harness)
    run = start_blocked_attempt(old_cli, project)
    old_worker_pid = old_cli.run_json("up")["pid"]

    assert isolated_harness.run_json("status", run, expect=0)["nodes"]["test"]["status"] == "running"
    assert isolated_harness.up()["pid"] == old_worker_pid
    (project.outside / "unblock").touch()
    report = isolated_harness.run_json("wait", run, expect=EXIT_WAITING)
    wait_for_worker_replacement(isolated_harness, old_worker_pid)
    approve_request(isolated_harness, report)

    assert (project.read("a.txt"), count_launches(project)) == ("fixed\n", {"edit": 1, "test": 1})


@pytest.mark.slow
@pytest.mark.parametrize("stop_method", ["down", "kill"])
def test_attempt_interrupted_by_upgrade_runs_again_once_approved(
    release, isolated_harness, project, stop_method
):
    isolated_harness.configure(heartbeat_timeout=5)
    old_cli = ReleaseCli(release, isolated_harness)
    run = start_blocked_attempt(old_cli, project)
    if stop_method == "down":
        old_cli.run_cli("down")
    else:
        isolated_harness.kill_worker()

    report = isolated_harness.run_json("wait", run, expect=EXIT_WAITING)
    assert report["waiting"][0]["kind"] == "interrupted"
    (project.outside / "unblock").touch()
    approve_request(isolated_harness, approve_request(isolated_harness, report, expect=EXIT_WAITING))

    assert (project.read("a.txt"), count_launches(project)) == ("fixed\n", {"edit": 1, "test": 2})
