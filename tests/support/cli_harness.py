"""CLI test harness: a state directory, the `sealrun` executable and its embedded server."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.client import Client
from sealrun.hosts.embedded import control
from sealrun.hosts.embedded.binary import ensure_temporal_binary

SEALRUN_EXECUTABLE = str(Path(sys.executable).with_name("sealrun"))
FUNCTIONS_PATH = Path(__file__).with_name("functions.py")
# SEALRUN_TEST_SANDBOX selects a sandbox backend other than the default, which is the strongest.
DEFAULT_CONFIG = {"sandbox": name} if (name := os.environ.get("SEALRUN_TEST_SANDBOX")) else {}


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` until it returns a truthy value, and return that. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s waiting for {condition}"
        time.sleep(0.05)
    return value


class CliHarness:
    def __init__(self, directory):
        self.state_path = directory / "state"
        self.env = {**os.environ, "SEALRUN_HOME": str(self.state_path)}
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        control.shut_down(StateDirectory(self.state_path))

    def configure(self, **config):
        names = ("add", "fail", "sleep", "sleep_ignoring_stop", "sleep_async", "not_json")
        functions = {name: f"{FUNCTIONS_PATH}:{name}" for name in names}
        self.state_path.mkdir(exist_ok=True)
        (self.state_path / "config.yaml").write_text(
            json.dumps({"functions": functions, **DEFAULT_CONFIG, **config})
        )

    def up(self):
        return json.loads(self.run_cli("up", "--json").stdout)

    async def connect(self):
        self.up()
        return await Client.connect(self.state_path)

    def run_cli(self, *args, expect=0, env=None, text=True, **options):
        result = subprocess.run(
            [SEALRUN_EXECUTABLE, *map(str, args)],
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=text,
            timeout=120,
            **options,
        )
        assert expect in (None, result.returncode), (
            f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        )
        assert "Traceback" not in str(result.stderr), result.stderr
        return result

    def run_json(self, *args, expect=None, **options):
        return json.loads(self.run_cli(*args, "--json", expect=expect, **options).stdout)

    def run_temporal_cli(self, *args, use_codec=True, check=True):
        """Run Temporal's CLI with the environment that `sealrun up` prints."""
        settings = self.up()["env"]
        if not use_codec:
            del settings["TEMPORAL_CODEC_ENDPOINT"]
        command = [ensure_temporal_binary(), *map(str, args)]
        result = subprocess.run(command, env=self.env | settings, capture_output=True, text=True, timeout=60)
        assert not check or result.returncode == 0, result.stdout + result.stderr
        return result

    def kill_worker(self):
        os.kill(control.find_worker(StateDirectory(self.state_path)).pid, signal.SIGKILL)
        wait_until(lambda: not control.find_worker(StateDirectory(self.state_path)))
