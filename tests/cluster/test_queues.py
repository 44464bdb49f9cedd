"""Task queues, slot limits and draining."""

import json
import signal

import psutil
import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.hosts.embedded.server import reserve_ports
from support.cli_harness import wait_until
from support.cluster import build_agent_node, build_barrier_script, http_get, release_barrier, wait_for_report

pytestmark = pytest.mark.slow


def has_status_message(node, text):
    return lambda report: node in report.nodes and text in (report.nodes[node].note or "")


def install_blocking_engine(cluster, project, worker):
    steps = [{"shell": f"{project.format_launch_logger(worker)}; {build_barrier_script(project, 'all')}"}]
    write_scripted_cli(cluster.get_bin_directory(worker) / "claude", steps)


async def test_temporal_cli_starts_and_approves_run(cluster, project):
    cluster.start_worker("owner", "--workspace", project.path)
    project.write({"fix.json": json.dumps({"nodes": project.build_apply_nodes()})})
    start = json.dumps({"graph": "fix.json", "workspace": str(project.path)})
    cluster.run_temporal_cli(
        "workflow", "start", "--type", "Graph", "--task-queue", "sealrun", "-w", "r1", "--input", start
    )
    digest = cluster.harness.run_json("wait", "r1", expect=3)["waiting"][0]["digest"]
    decision = json.dumps({"digest": digest, "decision": "approve"})
    cluster.run_temporal_cli("workflow", "signal", "-w", "r1", "--name", "decide", "--input", decision)
    cluster.run_temporal_cli("workflow", "result", "-w", "r1")
    assert project.read("a.txt") == "fixed\n"


async def test_task_without_worker_reports_reason_and_does_not_consume_timeout(cluster, project):
    write_scripted_cli(
        cluster.get_bin_directory("owner") / "codex", [{"text": "From Codex."}], dialect="codex"
    )
    cluster.start_worker("owner", "--workspace", project.path)
    client = await cluster.connect()
    queued_run = await project.start(client, {"edit": build_agent_node(project, timeout=10)})
    fallback_run = await project.start(client, {"edit": build_agent_node(project, fallback="codex")})
    unowned_workspace_run = await client.start({"nodes": {"one": {"value": 1}}}, workspace=project.outside)

    await wait_for_report(client, queued_run, has_status_message("edit", "no worker has the engine claude"))
    assert (await client.wait(fallback_run)).nodes["edit"].result == "From Codex."
    failure = (await client.wait(unowned_workspace_run)).failure
    assert f"no worker has the workspace {project.outside}" in failure.message

    write_scripted_cli(cluster.get_bin_directory("late") / "claude", [{"text": "From Claude."}])
    cluster.start_worker("late")
    node = (await client.wait(queued_run)).nodes["edit"]
    assert (node.result, node.note) == ("From Claude.", None)


async def test_queued_status_is_cleared_when_attempt_starts(cluster, project):
    cluster.start_worker("owner", "--workspace", project.path)
    client = await cluster.connect()
    run = await project.start(client, {"edit": build_agent_node(project)})
    await wait_for_report(client, run, has_status_message("edit", "queued"))
    install_blocking_engine(cluster, project, "late")
    cluster.start_worker("late")
    wait_until(lambda: project.list_launches("late"))
    report = await wait_for_report(client, run, lambda report: not report.nodes["edit"].note)
    assert report.status == "running"
    release_barrier(project, "all")
    assert (await client.wait(run)).status == "completed"


async def test_full_worker_accepts_no_tasks_from_any_queue(cluster, project):
    install_blocking_engine(cluster, project, "first")
    cluster.start_worker("first", "--workspace", project.path, slots=2)
    client = await cluster.connect()
    commands = {
        f"c{n}": project.build_command("command", build_barrier_script(project, "all")) for n in range(2)
    }
    saturating_run = await project.start(client, commands)
    wait_until(lambda: len(project.list_launches("command")) == 2)
    queued_run = await project.start(client, {f"a{n}": build_agent_node(project) for n in range(3)})
    await wait_for_report(
        client, queued_run, has_status_message("a0", "every worker with the engine claude is busy")
    )

    install_blocking_engine(cluster, project, "second")
    cluster.start_worker("second", engine_slots={"claude": 2})
    wait_until(lambda: len(project.list_launches("second")) == 2)
    command_report = await project.run(client, {"quick": {"run": "true"}})
    assert command_report.status == "completed"
    assert (len(project.list_launches("second")), project.list_launches("first")) == (2, [])

    release_barrier(project, "all")
    assert [(await client.wait(run)).status for run in (saturating_run, queued_run)] == ["completed"] * 2
    assert len(project.list_launches("first") + project.list_launches("second")) == 3


async def test_draining_worker_finishes_running_attempt_and_accepts_no_new_one(cluster, project):
    [port] = reserve_ports(0)
    install_blocking_engine(cluster, project, "draining")
    cluster.start_worker("owner", "--workspace", project.path)
    draining_worker, client = cluster.start_worker("draining", "--health", port), await cluster.connect()
    active_run = await project.start(client, {"edit": build_agent_node(project)})
    wait_until(lambda: project.list_launches("draining"))
    draining_worker.terminate()
    wait_until(lambda: http_get(port, "/readyz") == (503, "draining\n"))
    queued_run = await project.start(client, {"edit": build_agent_node(project)})
    await wait_for_report(client, queued_run, has_status_message("edit", "queued"))

    release_barrier(project, "all")
    assert (await client.wait(active_run)).status == "completed"
    assert (draining_worker.wait(60), len(project.list_launches("draining"))) == (0, 1)


@pytest.mark.parametrize("second_sigint", [False, True])
async def test_aborted_drain_kills_attempt_and_run_waits_as_interrupted(cluster, project, second_sigint):
    config = {"heartbeat_timeout": 5} if second_sigint else {"drain": 1}
    worker = cluster.start_worker("owner", "--workspace", project.path, **config)
    client = await cluster.connect()
    run = await project.start(client, {"long": project.build_command("long", "exec sleep 900")})
    [pid] = wait_until(lambda: project.list_launches("long"))
    worker.send_signal(signal.SIGINT)
    wait_until(lambda: cluster.find_log_events("owner", "worker draining"))
    if second_sigint:
        worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == (-signal.SIGINT if second_sigint else 0)
    wait_until(lambda: not psutil.pid_exists(pid))

    cluster.start_worker("owner", "--workspace", project.path)
    assert [wait.kind for wait in (await client.wait(run)).waiting] == ["interrupted"]


async def test_cancel_kills_process_tree_on_remote_worker(cluster, project):
    install_blocking_engine(cluster, project, "engines")
    cluster.start_worker("owner", "--workspace", project.path)
    cluster.start_worker("engines")
    client = await cluster.connect()
    run = await project.start(
        client, {"edit": build_agent_node(project), "no_worker": build_agent_node(project, "codex")}
    )
    [pid] = wait_until(lambda: project.list_launches("engines"))
    assert (await client.cancel(run)).status == "cancelled"
    assert not psutil.pid_exists(pid)
