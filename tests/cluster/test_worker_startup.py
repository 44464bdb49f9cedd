"""Worker startup checks, readiness and protected resources."""

import signal
import socket

import pytest

from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.supervisor import landlock
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.embedded.server import reserve_ports
from sealrun.hosts.temporal.connection import ServerConfig
from sealrun.hosts.temporal.encryption import generate_key
from sealrun.hosts.workers.protected_resources import check_confinement, get_server_ports
from support.cli_harness import wait_until
from support.cluster import Cluster, http_get
from support.projects import decide_and_wait


def get_startup_error(cluster, *args, **options):
    assert cluster.launch_worker("misconfigured", *args, **options).wait(60) == 2
    assert "Traceback" not in cluster.read_log("misconfigured")
    return cluster.read_log("misconfigured").splitlines()[-1]


@pytest.mark.slow
def test_worker_waits_for_server_and_is_ready_only_while_it_responds(cluster, project):
    cluster.stop_server()
    [port] = reserve_ports(0)
    worker = cluster.launch_worker("early", "--workspace", project.path, "--health", port)
    wait_until(lambda: "cannot reach Temporal" in http_get(port, "/readyz")[1])
    assert (http_get(port, "/healthz")[0], http_get(port, "/readyz")[0]) == (200, 503)

    cluster.start_server()
    wait_until(lambda: http_get(port, "/readyz")[0] == 200)
    cluster.harness.run_cli("run", project.write_graph({"one": {"run": "true"}}), cwd=project.path)

    cluster.stop_server()
    assert (http_get(port, "/healthz")[0], http_get(port, "/readyz")[0]) == (200, 503)
    worker.terminate()
    assert worker.wait(60) == 0


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_worker_exits_on_signal_while_waiting_for_server(tmp_path, signal_number):
    cluster = Cluster(tmp_path)
    worker = cluster.launch_worker("early")
    try:
        wait_until(lambda: cluster.find_log_events("early", "worker waiting"))
    finally:
        worker.send_signal(signal_number)
    assert worker.wait(30) == 0


@pytest.mark.slow
def test_misconfigured_worker_exits_with_reason(cluster, tmp_path):
    assert "'claude' is not on PATH" in get_startup_error(cluster, "--engine", "claude")
    assert "clod" in get_startup_error(cluster, env={"SEALRUN_ENGINES": "clod,codex"})
    assert "not a directory" in get_startup_error(cluster, "--workspace", tmp_path / "absent")
    assert "must be PORT or IP:PORT" in get_startup_error(cluster, "--health", "everywhere")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "already in use" in get_startup_error(cluster, "--metrics", listener.getsockname()[1])
    assert "too many" in get_startup_error(
        cluster, functions={f"f{number}": "os:getpid" for number in range(150)}
    )
    assert "absent is not found" in get_startup_error(cluster, env={"TEMPORAL_NAMESPACE": "absent"})


@pytest.mark.slow
async def test_worker_with_mismatched_store_or_key_does_not_join_and_key_rotation_succeeds(
    tmp_path_factory, project
):
    directory = tmp_path_factory.mktemp("keys")
    with Cluster(directory, untuned=True, encrypted=True) as cluster:
        old_key, new_key_bytes = (directory / "key").read_bytes(), generate_key()
        (directory / "other").write_bytes(new_key_bytes)
        owner = cluster.start_worker("owner", "--workspace", project.path)
        client = await cluster.connect()
        waiting_report = await project.run(client, project.build_apply_nodes())
        mismatched_envs = {
            "another store": {"SEALRUN_STORE": ""},
            "another payload key": {"SEALRUN_KEY_FILE": str(directory / "other")},
            "a payload key": {"SEALRUN_KEY_FILE": ""},
        }
        for reason, env in mismatched_envs.items():
            mismatched_worker = cluster.launch_worker(reason, env=env)
            [event] = wait_until(lambda name=reason: cluster.find_log_events(name, "worker waiting"))
            assert f"has {reason}" in event["reason"]
            mismatched_worker.terminate()

        for keys in (old_key + new_key_bytes, new_key_bytes + old_key):
            (directory / "key").write_bytes(keys)
            owner.terminate()
            assert owner.wait(60) == 0
            owner = cluster.start_worker("owner", "--workspace", project.path)
        assert (await decide_and_wait(await cluster.connect(), waiting_report)).status == "completed"
        assert (project.read("a.txt"), len(project.list_launches("edit"))) == ("fixed\n", 1)


@pytest.mark.parametrize(
    ("address", "expected_ports"),
    [("temporal:7233", {7233, 7234, 7235, 7239, 7243, 8233}), ("[::1]:9000", {9000}), ("host:443", set())],
)
def test_server_ports_are_denied_except_http_and_https(address, expected_ports):
    assert get_server_ports(ServerConfig({"target_host": address}, None, embedded=False)) == expected_ports


def test_unconfined_worker_with_credentials_requires_confine_false(tmp_path, monkeypatch):
    monkeypatch.setattr(landlock, "get_abi_version", lambda: 0)
    config = ConfigFile(StateDirectory(tmp_path))
    server = ServerConfig({"api_key": "key"}, None, embedded=False)
    with pytest.raises(SealrunError, match="confine: false"):
        check_confinement(server, config)
    check_confinement(ServerConfig({}, None, embedded=False), config)
    config.path.write_text("confine: false")
    check_confinement(server, config)
