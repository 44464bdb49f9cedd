"""Replacement of the embedded worker after an upgrade."""

import json
import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.embedded import control, installation, server
from sealrun.hosts.embedded.installation import Installation
from support.cli_harness import wait_until


def install_package(site_packages, version):
    """Simulate installing this code as `version`. Return the environment variables that select it."""
    for old_dist_info in site_packages.glob("*.dist-info"):
        shutil.rmtree(old_dist_info)
    dist_info = site_packages / f"sealrun-{version}.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text(f"Name: sealrun\nVersion: {version}\n")
    if not (site_packages / "sealrun").exists():
        (site_packages / "sealrun").symlink_to(installation.PACKAGE_DIRECTORY)
    return {"PYTHONPATH": str(site_packages)}


def run_up_and_get_worker_pid(harness, env=None):
    return json.loads(harness.run_cli("up", "--json", env=env).stdout)["pid"]


def wait_until_idle(harness):
    wait_until(lambda: not control._is_locked(StateDirectory(harness.state_path), control.BUSY_LOCK))


def test_concurrent_commands_replace_idle_worker_once_and_run_resumes(isolated_harness, project, tmp_path):
    isolated_harness.env |= install_package(tmp_path / "site", "90.1")
    state_directory = StateDirectory(isolated_harness.state_path)
    graph = project.write_graph(project.build_apply_nodes())
    waiting_report = isolated_harness.run_json("run", graph, cwd=project.path, expect=3)
    old_worker = control.find_worker(state_directory)
    server_process = server.read_server_record(control.get_server_directory(state_directory))
    wait_until_idle(isolated_harness)

    install_package(tmp_path / "site", "90.1")
    with ThreadPoolExecutor() as pool:
        reports = list(
            pool.map(lambda _: isolated_harness.run_json("status", waiting_report["run"], expect=3), range(3))
        )

    new_worker = control.find_worker(state_directory)
    assert new_worker.pid != old_worker.pid
    assert new_worker._replace(pid=old_worker.pid) == old_worker
    assert reports == [waiting_report] * 3
    assert control.get_log_path(state_directory).read_text().count("worker ready") == 2
    assert server.read_server_record(control.get_server_directory(state_directory)) == server_process
    isolated_harness.run_cli("approve", waiting_report["run"], waiting_report["waiting"][0]["digest"])
    assert (project.read("a.txt"), len(project.list_launches("edit"))) == ("fixed\n", 1)


def test_worker_is_not_replaced_while_busy_or_by_older_installation(isolated_harness, project, tmp_path):
    newer_env = install_package(tmp_path / "newer", "90.10")
    older_env = install_package(tmp_path / "older", "90.9")
    isolated_harness.env |= older_env
    barrier_file = project.outside / "go"
    graph = project.write_graph(
        {"slow": project.build_command("slow", f"until [ -e {barrier_file} ]; do sleep 0.05; done")}
    )
    run = isolated_harness.run_cli("run", graph, "--detach", cwd=project.path).stdout.strip()
    wait_until(lambda: project.list_launches("slow"))
    first_pid = control.find_worker(StateDirectory(isolated_harness.state_path)).pid

    assert run_up_and_get_worker_pid(isolated_harness, newer_env) == first_pid
    barrier_file.touch()
    isolated_harness.run_cli("wait", run)
    wait_until_idle(isolated_harness)
    second_pid = run_up_and_get_worker_pid(isolated_harness, newer_env)

    assert second_pid != first_pid
    assert psutil.Process(second_pid).environ()["PYTHONPATH"] == newer_env["PYTHONPATH"]
    assert run_up_and_get_worker_pid(isolated_harness, older_env) == second_pid
    assert len(project.list_launches("slow")) == 1


async def test_task_arriving_during_replacement_runs_on_new_worker(isolated_harness, project):
    client, state_directory = await isolated_harness.connect(), StateDirectory(isolated_harness.state_path)
    nodes = {"ok": {"approve": {}}, "next": project.build_command("next", needs=["ok"])}
    waiting_report = await project.run(client, nodes)

    with control.hold_lock(state_directory, control.BUSY_LOCK):
        decision = {"digest": waiting_report.waiting[0].digest, "decision": "approve"}
        await client.temporal.get_workflow_handle(waiting_report.run).signal("decide", decision)
        wait_until(lambda: not control.find_worker(state_directory))
        assert not project.list_launches("next")
    isolated_harness.up()

    assert (await client.wait(waiting_report.run)).status == "completed"
    assert len(project.list_launches("next")) == 1


def test_newer_or_reinstalled_installation_supersedes_running_one(tmp_path):
    (tmp_path / "other").mkdir()
    current = Installation(str(tmp_path), str(tmp_path), [1, 2], 5)
    other_interpreter = current._replace(python=str(tmp_path / "other"))
    deleted = current._replace(package=str(tmp_path / "deleted"), version=[2])

    assert not current.supersedes(current)
    assert not current.supersedes(other_interpreter) and not other_interpreter.supersedes(current)
    assert current.supersedes(current._replace(version=[2], changed=9))  # A downgrade in place.
    assert current.supersedes(deleted) and not deleted.supersedes(current)
    for newer in (
        other_interpreter._replace(changed=6),
        other_interpreter._replace(version=[1, 10], changed=0),
    ):
        assert newer.supersedes(current) and not current.supersedes(newer)


def test_editable_installation_changes_on_pull_but_not_on_edit_or_commit(project, tmp_path):
    name = "hosts/embedded/installation.py"
    project.write({name: Path(installation.__file__).read_text()})
    project.commit()
    clone = tmp_path / "clone"
    project.git("clone", "-q", ".", clone)
    os.utime(clone / ".git/HEAD", (0, 0))
    upstream, downstream = (runpy.run_path(root / name)["Installation"] for root in (project.path, clone))
    before = upstream.current(), downstream.current()

    project.write({name: project.read(name) + "\n"})
    project.commit()
    assert (upstream.current(), downstream.current()) == before
    project.git("-C", clone, "pull", "-q")

    assert downstream.current().supersedes(before[1])
