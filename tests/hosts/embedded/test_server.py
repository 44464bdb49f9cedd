"""The embedded server: single startup, access control and recovery."""

import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, StartWorkflowExecutionRequest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.embedded import control, server
from sealrun.hosts.embedded.binary import ensure_temporal_binary
from support.cli_harness import wait_until
from support.histories import fetch_decrypted_history

API_KEY = "sk-ant-api03-" + "Qx7" * 12


def get_server_record(harness):
    return server.read_server_record(control.get_server_directory(StateDirectory(harness.state_path)))


async def test_concurrent_commands_share_private_server_with_one_year_retention(isolated_harness):
    with ThreadPoolExecutor() as pool:
        worker_infos = list(pool.map(lambda _: isolated_harness.up(), range(4)))

    assert all(worker_info == worker_infos[0] for worker_info in worker_infos)
    server_files = (isolated_harness.state_path / "server").iterdir()
    assert [path for path in server_files if path.stat().st_mode & 0o077] == []
    temporal = (await isolated_harness.connect()).temporal
    description = await temporal.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace="default")
    )
    assert description.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=365)

    processes = [
        get_server_record(isolated_harness).find_process(),
        *psutil.Process(worker_infos[0]["pid"]).children(recursive=True),
    ]
    assert isolated_harness.run_cli("down").stdout == "Stopped.\n"
    wait_until(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes))
    assert isolated_harness.run_cli("down").stdout == "Not running.\n"


def test_waiting_run_survives_restart_without_rerunning_engine(isolated_harness, project):
    graph = project.write_graph(project.build_apply_nodes())
    waiting = isolated_harness.run_json("run", graph, cwd=project.path, expect=3)
    isolated_harness.run_cli("down")

    isolated_harness.run_cli("approve", waiting["run"], waiting["waiting"][0]["digest"])

    assert (project.read("a.txt"), len(project.list_launches("edit"))) == ("fixed\n", 1)
    isolated_harness.run_cli("down")
    shutil.rmtree(isolated_harness.state_path / "server")
    shutil.rmtree(isolated_harness.state_path / "store")
    isolated_harness.run_cli("restore", waiting["run"])
    assert project.read("a.txt") == "one\n"
    assert not (isolated_harness.state_path / "server/temporal.db").exists()


def test_killed_server_is_restarted(isolated_harness, project):
    graph = project.write_graph(project.build_apply_nodes())
    waiting = isolated_harness.run_json("run", graph, cwd=project.path, expect=3)
    killed_server = get_server_record(isolated_harness)

    def is_new_server_listening():
        record = get_server_record(isolated_harness)
        return record.pid != killed_server.pid and record.port in record.list_ports()

    killed_server.find_process().kill()
    wait_until(is_new_server_listening)

    isolated_harness.run_cli("approve", waiting["run"], waiting["waiting"][0]["digest"])


def test_environment_printed_by_up_selects_embedded_server(harness, project):
    graph = project.write_graph({"one": {"value": 1}})

    assert harness.run_json("run", graph, cwd=project.path, env=harness.up()["env"])["status"] == "completed"


async def test_api_key_is_passed_to_engine_and_never_persisted(harness, client, project):
    leak_script = 'printf %.20s "$ANTHROPIC_API_KEY"; sleep 0.1; echo "$ANTHROPIC_API_KEY" | cut -c21-'
    step = {"shell": f"{leak_script}; env > {project.outside}/env", "fail": "TRANSIENT"}
    secret_reader = {"run": 'echo "$TOKEN" "${ANTHROPIC_API_KEY:-unset}"', "secrets": ["TOKEN"]}
    graph = project.write_graph({"leaky": project.build_agent("leaky", step), "reader": secret_reader})
    secrets = {
        "ANTHROPIC_API_KEY": API_KEY,
        "UNRELATED_SECRET": "unrelated-9f8e7d",
        "TOKEN": "token-1a2b3c4d",
    }

    report = harness.run_json("run", graph, cwd=project.path, env=secrets, expect=1)

    engine_environment = (project.outside / "env").read_text()
    assert API_KEY in engine_environment
    assert not any(
        word in engine_environment for word in ("unrelated-", "token-1", "TEMPORAL", "SEALRUN_HOME")
    )
    assert report["nodes"]["reader"]["result"]["stdout"].endswith(" unset\n")
    history = str(await fetch_decrypted_history(client, report["run"]))
    assert "leaky" in history
    logs = [harness.run_cli("log", report["run"], node).stdout for node in ("leaky", "reader")]
    persisted_texts = [
        history,
        json.dumps(report),
        *logs,
        (harness.state_path / "server/worker.log").read_text(),
    ]
    persisted_texts += [path.read_text() for path in (harness.state_path / "environments").iterdir()]
    assert [value for value in secrets.values() if any(value in text for text in persisted_texts)] == []


async def test_log_lines_include_run_node_and_attempt(harness, client, project):
    report = await project.run(client, {"it": {"run": ["true"]}})

    lines = map(json.loads, (harness.state_path / "server/worker.log").read_text().splitlines())
    [line] = [line for line in lines if line.get("run") == report.run]
    assert (line["node"], line["attempt"]) == ("it", report.nodes["it"].attempts[0].id)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
async def test_other_user_cannot_read_start_or_approve_run(harness, client, project):
    waiting = await project.run(client, project.build_apply_nodes())
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        binary_fd = os.open(ensure_temporal_binary(), os.O_RDONLY)

        def run_as_nobody(*args):
            command = [f"/proc/self/fd/{binary_fd}", "workflow", *args, "--address", client.server.address]
            options = {
                "user": 65534,
                "group": 65534,
                "extra_groups": [],
                "pass_fds": [binary_fd],
                "cwd": directory,
            }
            return subprocess.check_output(command, env={"HOME": directory}, text=True, **options)

        argument = {
            "graph": {"nodes": {"a": project.build_command("other-user")}},
            "workspace": str(project.path),
        }
        run_as_nobody(
            "start", "--type", "Graph", "-t", "sealrun", "-w", "other-user", "--input", json.dumps(argument)
        )
        decision = json.dumps({"digest": waiting.waiting[0].digest, "decision": "approve"})
        run_as_nobody("signal", "-w", waiting.run, "--name", "decide", "--input", decision)
        history = run_as_nobody("show", "-w", waiting.run, "-o", "json")
        os.close(binary_fd)

    assert "not encrypted" in (await client.wait("other-user")).failure.message
    assert not project.list_launches("other-user")
    report = await client.report(waiting.run)
    assert report.status == "waiting" and "not encrypted" in report.rejected[0].reason
    assert "binary/sealrun" in history or "YmluYXJ5L3NlYWxydW4" in history
    assert waiting.waiting[0].digest not in history and str(project.path) not in history


@pytest.mark.parametrize("suffix", ["", "-copy", "-2027-01-04T10:00:00Z"])
async def test_start_payload_copied_from_history_is_rejected(client, project, suffix):
    report = await project.run(client, {"once": project.build_command("once")})
    start_event = (await client.temporal.get_workflow_handle(report.run).fetch_history()).events[0]
    original, run = start_event.workflow_execution_started_event_attributes, report.run + suffix

    await client.temporal.workflow_service.start_workflow_execution(
        StartWorkflowExecutionRequest(
            namespace="default",
            workflow_id=run,
            request_id="copy",
            workflow_type=original.workflow_type,
            task_queue=original.task_queue,
            input=original.input,
        )
    )

    assert (await client.wait(run)).failure.code == "BAD_INPUT"
    assert len(project.list_launches("once")) == 1
