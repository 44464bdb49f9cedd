"""A test cluster: an external Temporal server, and workers as subprocesses."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

import pytest

from sealrun.adapters.engines.registry import BUILTIN_ENGINES
from sealrun.hosts.client import Client
from sealrun.hosts.embedded.binary import ensure_temporal_binary
from sealrun.hosts.embedded.server import DYNAMIC_CONFIG, reserve_ports
from sealrun.hosts.temporal.encryption import generate_key
from support.cli_harness import SEALRUN_EXECUTABLE, CliHarness, wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http_get(port, path):
    """Return (status code, body), or (None, "") if the connection fails."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return None, ""


def read_metric(port, name, **labels):
    lines = [line for line in http_get(port, "/metrics")[1].splitlines() if re.match(rf"{name}[ {{]", line)]
    return sum(
        float(line.split()[-1]) for line in lines if all(f'{k}="{v}"' in line for k, v in labels.items())
    )


def require_tool(name):
    """Return the path of the executable `name`. If it is missing, skip the test, or fail it in CI."""
    if path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    source = "your system's packages" if name in ("nginx", "systemd-analyze") else ".ci/install-cluster-tools"
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(
        f"{name} is not on PATH: get it from {source}"
    )


class Cluster:
    """`harness` is the client side. Workers share its store, and each has a separate state directory.

    With `untuned`, the server has Temporal's defaults: four partitions for each queue, no eager activities.
    """

    def __init__(self, directory, *dynamic_config, untuned=False, encrypted=False, settings=None):
        tuning = [] if untuned else [f"{key}={value}" for key, value in DYNAMIC_CONFIG.items()]
        self.directory, self.dynamic_config = directory, [*tuning, *dynamic_config]
        [self.port] = reserve_ports(0)
        self.settings = {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{self.port}",
            "SEALRUN_STORE": str(directory / "store"),
        }
        self.settings |= settings or {}
        if encrypted:
            (directory / "key").write_bytes(generate_key())
            self.settings["SEALRUN_KEY_FILE"] = str(directory / "key")
        self.harness = CliHarness(directory)
        self.harness.env |= self.settings
        self.processes = []
        self.tools_directory = directory / "tools"
        self.tools_directory.mkdir()
        # Link every system executable except the engines, so that a worker finds only scripted engines.
        system_executables = {
            path.name: path for path_entry in os.get_exec_path({}) for path in Path(path_entry).iterdir()
        }
        for name in system_executables.keys() - BUILTIN_ENGINES:
            (self.tools_directory / name).symlink_to(system_executables[name])

    def __enter__(self):
        self.start_server()
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
            process.wait()
            process.stdin.close()

    def start_server(self):
        command = [
            *(ensure_temporal_binary(), "server", "start-dev", "--headless", "--log-level", "error"),
            *("--ip", "127.0.0.1", "--port", self.port, "--db-filename", self.directory / "temporal.db"),
            *("--sqlite-pragma", "journal_mode=WAL"),
            *(argument for value in self.dynamic_config for argument in ("--dynamic-config-value", value)),
        ]
        self.server = self.spawn(command, "server", os.environ)
        wait_until(lambda: is_listening(self.port))

    def stop_server(self):
        self.server.kill()
        self.server.wait()

    def start_worker(self, name, *args, **options):
        """Launch a worker and wait until it polls. A reused `name` reuses that worker's state directory."""
        start_count = len(self.find_log_events(name, "worker ready"))
        process = self.launch_worker(name, *args, **options)
        wait_until(
            lambda: (
                len(self.find_log_events(name, "worker ready")) > start_count or process.poll() is not None
            ),
            60,
        )
        assert process.poll() is None, self.read_log(name)
        return process

    def launch_worker(self, name, *args, env=None, command=(SEALRUN_EXECUTABLE, "worker"), **config):
        (self.directory / name).mkdir(exist_ok=True)
        harness = CliHarness(self.directory / name)
        harness.configure(**config)
        path = {"PATH": f"{self.get_bin_directory(name)}:{self.tools_directory}"}
        return self.spawn([*command, *args], name, harness.env | self.settings | path | (env or {}))

    def get_bin_directory(self, name):
        """Return the directory for engines that is on the PATH of the worker `name` only."""
        return self.directory / name / "bin"

    async def connect(self):
        with mock.patch.dict(os.environ, self.settings):
            client = await Client.connect(self.harness.state_path)
            client.store.put(b"")  # An S3 store reads its settings on first use.
        return client

    def run_temporal_cli(self, *args, check=True):
        command = [ensure_temporal_binary(), *map(str, args)]
        result = subprocess.run(command, env=self.harness.env, capture_output=True, text=True, timeout=60)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def read_log(self, name):
        path = self.directory / f"{name}.log"
        return path.read_text() if path.exists() else ""

    def find_log_events(self, name, event):
        lines = [
            line for line in self.read_log(name).splitlines() if line.startswith("{") and line.endswith("}")
        ]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def spawn(self, command, name, env):
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                list(map(str, command)), env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process


def build_agent_node(project, engine="claude", prompt="Work.", fallback=None, **node_options):
    """Return an agent node with no `executable`, which is routed to a worker that has `engine` on PATH."""
    lane = {"engine": engine, "prompt": prompt} | ({"fallback": {"engine": fallback}} if fallback else {})
    return {"agent": lane, "writable": [str(project.outside)], **node_options}


async def wait_for_report(client, run, condition, timeout_seconds=60):
    """Poll the report of `run` until `condition` is true for it, and return it."""
    async with asyncio.timeout(timeout_seconds):
        while not condition(report := await client.report(run)):
            await asyncio.sleep(0.2)
    return report


def build_barrier_script(project, name):
    """Return a shell script that blocks until the test calls `release_barrier` with the same `name`."""
    return f"until [ -e {project.outside}/{name}.go ]; do sleep 0.1; done"


def release_barrier(project, name):
    (project.outside / f"{name}.go").touch()
