"""One worker owns the workspace, and another has the engines. Payloads are encrypted."""

import json
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import sealrun.worker
from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.adapters.processes.sandbox_plan import can_deny_ports
from sealrun.hosts.embedded.server import reserve_ports
from support.cli_harness import FUNCTIONS_PATH, SEALRUN_EXECUTABLE, wait_until
from support.cluster import Cluster, build_agent_node, http_get, read_metric, wait_for_report
from support.projects import Project, decide_and_wait

requires_port_rules = pytest.mark.skipif(not can_deny_ports(), reason="needs Landlock with port rules")
CLAUDE_STEPS = [
    {"if_prompt_has": "run this", "shell": 'sh -c "$SCRIPT"'},
    {"if_prompt_has": "quota", "fail": "QUOTA"},
    {"shell": "echo progress output; setsid sleep 900 >/dev/null 2>&1 &", "write": {"a.txt": "fixed\n"}},
]


class SpanCollector(BaseHTTPRequestHandler):
    def do_POST(self):
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.spans += [
            s for r in export.resource_spans for scope in r.scope_spans for s in scope.spans
        ]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
async def deployment(tmp_path_factory):
    project, directory = Project(tmp_path_factory.mktemp("work")), tmp_path_factory.mktemp("cluster")
    (directory / "private").write_text("not for attempts")
    (directory / "public").write_text("for anyone")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "ada"], check=True)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), SpanCollector) as collector,
        socket.create_server(("127.0.0.1", 0)) as database,
        socket.create_server(("127.0.0.1", 0)) as service,
        Cluster(directory, untuned=True, encrypted=True) as cluster,
    ):
        collector.spans = []
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        health_port, owner_metrics_port, engine_metrics_port = reserve_ports(0, 0, 0)
        env = {
            "SEALRUN_TRACES": "1",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "NO_PROXY": "127.0.0.1",
            "LISTED": "listed-value",
            "UNLISTED": "unlisted-value",
            "AWS_SECRET_ACCESS_KEY": "store-secret",
        }
        config = {
            "secrets": ["LISTED"],
            "hidden": [str(directory / "private")],
            "denied_ports": [database.getsockname()[1]],
            "approvers": {"ada": (directory / "ada.pub").read_text().strip()},
        }
        write_scripted_cli(cluster.get_bin_directory("engines") / "claude", CLAUDE_STEPS)
        write_scripted_cli(
            cluster.get_bin_directory("engines") / "codex", [{"text": "From Codex."}], dialect="codex"
        )
        env_options = {
            "WORKSPACES": project.path,
            "HEALTH": health_port,
            "METRICS": f"127.0.0.1:{owner_metrics_port}",
        }
        owner_env = env | {f"SEALRUN_{name}": str(value) for name, value in env_options.items()}
        cluster.start_worker("owner", env=owner_env, **config)
        config["functions"] = {"only_here": f"{FUNCTIONS_PATH}:add"}
        script_command = (sys.executable, Path(sealrun.worker.__file__).resolve())
        engines_worker = cluster.start_worker(
            "engines", "--metrics", engine_metrics_port, command=script_command, env=env, **config
        )
        yield SimpleNamespace(**locals(), client=await cluster.connect())
        collector.shutdown()


def build_edit_and_apply_nodes(project):
    return project.build_apply_nodes() | {"edit": build_agent_node(project, access="write")}


async def run_on_engines_worker(deployment, script, **node_options):
    """Run `script` in an agent node, and return the node's log."""
    node = build_agent_node(deployment.project, prompt="run this", env={"SCRIPT": script}, **node_options)
    report = await deployment.project.run(deployment.client, {"probe": node})
    assert report.status == "completed", report.failure
    return b"".join([chunk async for chunk in deployment.client.log(report.run, "probe")]).decode()


async def test_remote_change_is_applied_by_owner_after_listed_approver_signs(deployment):
    project, client, cluster = deployment.project, deployment.client, deployment.cluster
    unsigned = await decide_and_wait(client, await project.run(client, build_edit_and_apply_nodes(project)))
    assert (unsigned.failure.code, project.read("a.txt")) == ("DENIED", "one\n")
    assert "signed by one of: ada" in unsigned.failure.message

    report = await decide_and_wait(
        client,
        await project.run(client, build_edit_and_apply_nodes(project)),
        sign=deployment.directory / "ada",
    )
    assert (report.status, project.read("a.txt")) == ("completed", "fixed\n")
    ended_attempts = [
        (e["run"], e["node"], e["engine"]) for e in cluster.find_log_events("engines", "attempt ended")
    ]
    assert (report.run, "edit", "claude") in ended_attempts
    assert "progress output" in cluster.harness.run_cli("log", report.run, "edit").stdout
    project.write({"a.txt": "one\n"})


async def test_functions_children_merges_setup_and_large_results_work_across_workers(deployment):
    def build_write_node(name):
        return build_agent_node(
            deployment.project, prompt="run this", access="write", env={"SCRIPT": f"echo {name} > {name}"}
        )

    child = {
        "inputs": {"n": {"type": "integer"}},
        "nodes": {"print": build_agent_node(deployment.project, "codex")},
    }
    nodes = {
        "left": build_write_node("left"),
        "right": build_write_node("right"),
        "sum": {"call": "only_here", "inputs": {"a": 1, "b": 2}},
        "each": {"for_each": [1, 2], "graph": child, "inputs": {"n": "{{ item }}"}},
        "large": {"needs": ["left", "right"], "run": "cat left right; seq 100000"},
        "length": {"needs": "large", "value": "{{ nodes.large.result.stdout | length }}"},
    }
    report = await deployment.project.run(deployment.client, nodes, setup=["true"], budget={"tokens": 1000})
    assert report.status == "completed", report.failure
    results = {name: node.result for name, node in report.nodes.items()}
    assert results["sum"] == 3
    assert [entry["results"]["print"] for entry in results["each"]] == ["From Codex."] * 2
    assert results["large"]["stdout"].startswith("left\nright\n1\n")
    assert results["length"] == len(results["large"]["stdout"]) > 500_000


@pytest.mark.slow
async def test_temporal_cli_approves_encrypted_run_through_codec_endpoint(deployment):
    cluster = deployment.cluster
    report = await deployment.project.run(deployment.client, {"ok": {"approve": {}}})
    review_server = cluster.spawn([SEALRUN_EXECUTABLE, "serve", "--port", "0"], "review", cluster.harness.env)
    [codec] = wait_until(lambda: re.findall(r"http\S+/codec/\S+", cluster.read_log("review")))
    decision = json.dumps({"digest": report.waiting[0].digest, "decision": "approve"})
    signal = ("workflow", "signal", "-w", report.run, "--name", "decide", "--input", decision)
    cluster.run_temporal_cli(*signal, "--codec-endpoint", codec)
    review_server.terminate()
    report = await wait_for_report(deployment.client, report.run, lambda report: report.ended)
    assert report.status == "completed"


async def test_history_contains_no_plaintext(deployment):
    report = await deployment.project.run(
        deployment.client, {"print": {"run": "echo a-private-word; exit 1"}}
    )
    assert "a-private-word" in report.nodes["print"].result["stdout"]
    history = await deployment.client.temporal.get_workflow_handle(report.run).fetch_history()
    assert b"a-private-word" not in b"".join(event.SerializeToString() for event in history.events)


async def test_unencrypted_decision_is_rejected(deployment):
    report = await deployment.project.run(deployment.client, {"ok": {"approve": {}}})
    decision = json.dumps({"digest": report.waiting[0].digest, "decision": "approve"})
    deployment.cluster.run_temporal_cli(
        "workflow", "signal", "-w", report.run, "--name", "decide", "--input", decision
    )
    report = await wait_for_report(deployment.client, report.run, lambda report: report.rejected)
    assert report.status == "waiting"
    assert "not encrypted" in report.rejected[0].reason

    no_key_options = {"env": {"SEALRUN_KEY_FILE": ""}, "expect": 2, "cwd": deployment.project.path}
    status_result = deployment.cluster.harness.run_cli("status", report.run, **no_key_options)
    assert "SEALRUN_KEY_FILE" in status_result.stderr
    graph = deployment.project.write_graph({"one": {"value": 1}})
    assert "has a payload key" in deployment.cluster.harness.run_cli("run", graph, **no_key_options).stderr
    await deployment.client.cancel(report.run)


async def test_node_with_readable_runs_on_workspace_owner(deployment):
    node = {"run": ["cat", str(deployment.directory / "public")], "for_each": list(range(10))}

    report = await deployment.project.run(
        deployment.client, {"read": node | {"readable": str(deployment.directory / "public")}}
    )

    assert report.status == "completed", report.failure
    owner_events = deployment.cluster.find_log_events("owner", "attempt ended")
    assert [event["run"] for event in owner_events].count(report.run) == 10


async def test_attempts_receive_only_allowlisted_secrets(deployment):
    output = await run_on_engines_worker(deployment, 'echo "length ${#LISTED}"; env', secrets=["LISTED"])
    assert f"length {len('listed-value')}" in output
    assert not re.search("listed-value|store-secret|UNLISTED|AWS_SECRET|TEMPORAL_|SEALRUN_", output)
    for name in ("UNLISTED", "TEMPORAL_ADDRESS"):
        report = await deployment.project.run(deployment.client, {"probe": {"run": "env", "secrets": [name]}})
        assert (report.failure.code, name in report.failure.message) == ("INVALID_CONFIG", True)


@requires_port_rules
async def test_attempt_cannot_read_worker_credentials_or_state(deployment):
    directory = deployment.directory
    denied_paths = [
        directory / "key",
        directory / "private",
        directory / "engines/state/config.yaml",
        next(path for path in (directory / "store").rglob("*") if path.is_file()),
        f"/proc/{deployment.engines_worker.pid}/environ",
        deployment.project.path / "a.txt",  # Another worker's workspace on the same machine.
    ]
    paths = " ".join(map(str, [*denied_paths, "/etc/passwd"]))
    output = await run_on_engines_worker(
        deployment, f"for p in {paths}; do cat $p >/dev/null && echo read $p.; done"
    )
    assert re.findall(r"read (\S+)\.", output) == ["/etc/passwd"]


@requires_port_rules
async def test_writable_rejects_workspace_of_other_worker(deployment):
    node = build_agent_node(deployment.project, writable=[str(deployment.project.path)])
    assert (await deployment.project.run(deployment.client, {"probe": node})).failure.code == "INVALID_CONFIG"


@requires_port_rules
async def test_attempt_cannot_connect_to_server_or_denied_port(deployment):
    ports = [
        deployment.cluster.port,
        deployment.database.getsockname()[1],
        open_port := deployment.service.getsockname()[1],
    ]
    connect_script = 'bash -c "exec 3<>/dev/tcp/127.0.0.1/$p" && echo reached $p.'
    output = await run_on_engines_worker(
        deployment, f"for p in {' '.join(map(str, ports))}; do {connect_script}; done"
    )
    assert re.findall(r"reached (\d+)", output) == [str(open_port)]


async def test_fallback_on_other_worker_appends_to_first_lane_log(tmp_path, project):
    with Cluster(tmp_path) as cluster:
        write_scripted_cli(
            cluster.get_bin_directory("first") / "claude", [{"shell": "echo first >&2", "fail": "QUOTA"}]
        )
        write_scripted_cli(
            cluster.get_bin_directory("second") / "codex", [{"text": "From Codex."}], dialect="codex"
        )
        cluster.start_worker("first", "--workspace", project.path)
        cluster.start_worker("second")
        report = await project.run(
            await cluster.connect(), {"probe": build_agent_node(project, fallback="codex")}
        )

        for state_directory in (
            cluster.harness.state_path,
            tmp_path / "first" / cluster.harness.state_path.name,
        ):
            output = cluster.harness.run_cli(
                "log", report.run, "probe", env={"SEALRUN_HOME": str(state_directory)}
            ).stdout
            assert re.findall("first|From Codex", output) == ["first", "From Codex"]


async def test_metrics_count_attempts_fallbacks_tokens_orphans_and_waits(deployment):
    project, port = deployment.project, deployment.engine_metrics_port
    series = [
        ("sealrun_attempts_total", {"engine": "claude", "outcome": "completed"}),
        ("sealrun_attempts_total", {"engine": "claude", "outcome": "QUOTA"}),
        ("sealrun_attempts_total", {"engine": "claude", "outcome": "INVALID_CONFIG"}),
        ("sealrun_fallbacks_total", {"engine": "codex"}),
        ("sealrun_tokens_total", {"engine": "codex", "direction": "input"}),
        ("sealrun_processes_reaped_total", {}),
    ]
    before = [read_metric(port, name, **labels) for name, labels in series]
    await project.run(deployment.client, {"refused": build_agent_node(project, secrets=["UNLISTED"])})
    nodes = {
        "edit": build_agent_node(project, access="write"),
        "again": build_agent_node(project, prompt="quota", fallback="codex", needs="edit"),
        "ok": {"needs": "again", "approve": {}},
    }
    report = await project.run(deployment.client, nodes)
    after = [read_metric(port, name, **labels) for name, labels in series]
    assert [new - old for old, new in zip(before, after, strict=True)] == [1, 1, 1, 1, 10, 1]

    def read_waiting_count():
        return read_metric(deployment.owner_metrics_port, "sealrun_waiting_approvals", kind="approval")

    wait_until(lambda: read_waiting_count() == 1)
    await decide_and_wait(deployment.client, report, "deny")
    wait_until(lambda: read_waiting_count() == 0)


async def test_run_has_one_trace_across_workers_without_prompt_text(deployment):
    report = await deployment.project.run(
        deployment.client, {"edit": build_agent_node(deployment.project, prompt="quota, privately")}
    )

    def get_spans():
        return {s.name: s for s in deployment.collector.spans if report.run.encode() in s.SerializeToString()}

    wait_until(lambda: get_spans().keys() == {"open", "attempt"})
    assert len({span.trace_id for span in get_spans().values()}) == 1
    attempt = get_spans()["attempt"]
    attributes = {entry.key: entry.value.string_value for entry in attempt.attributes}
    assert (attributes["sealrun.node"], attributes["sealrun.engine"]) == ("edit", "claude")
    assert attempt.status.message == "QUOTA"
    assert b"privately" not in attempt.SerializeToString()


def test_workers_register_namespace_for_garbage_collection(deployment):
    owner_env = {"SEALRUN_HOME": str(deployment.directory / "owner/state")}
    result = deployment.cluster.harness.run_json("gc", "--dry-run", env=owner_env, expect=0)
    assert result["held_back"] is None


def test_running_worker_is_ready_and_logs_only_json(deployment):
    assert http_get(deployment.health_port, "/readyz") == (200, "ready\n")
    lines = (deployment.cluster.read_log("owner") + deployment.cluster.read_log("engines")).splitlines()
    assert all({"event", "level", "timestamp"} <= json.loads(line).keys() for line in lines)
