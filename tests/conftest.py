import os
import signal

import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import BACKENDS, SandboxPlanner
from sealrun.adapters.sandbox.selection import probe_backend
from sealrun.hosts.client import Client
from support.cli_harness import CliHarness
from support.projects import Project

for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]
for name in ("SEALRUN_HOME", "SEALRUN_STORE", "SEALRUN_CONFIG", "SEALRUN_KEY_FILE"):
    os.environ.pop(name, None)
os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
# A shell starts background jobs with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    """A shared embedded server and worker. Tests must not modify its configuration or stop its processes."""
    with CliHarness(tmp_path_factory.mktemp("stack")) as cli_harness:
        cli_harness.up()
        yield cli_harness


@pytest.fixture
def isolated_harness(tmp_path_factory):
    """A harness that is not yet started, for a test that configures, stops or kills it."""
    with CliHarness(tmp_path_factory.mktemp("own")) as cli_harness:
        yield cli_harness


@pytest.fixture(scope="session")
async def client(harness):
    return await Client.connect(harness.state_path)


@pytest.fixture(scope="module")
async def runner():
    async with ProcessRunner(SandboxPlanner) as process_runner:
        yield process_runner


@pytest.fixture(scope="session")
async def backend_errors(tmp_path_factory):
    state_directory = StateDirectory(tmp_path_factory.mktemp("probe"))
    async with ProcessRunner(SandboxPlanner) as process_runner:
        return {name: await probe_backend(process_runner, state_directory, name) for name in BACKENDS}


@pytest.fixture(params=list(BACKENDS))
def backend(request, backend_errors):
    """Each sandbox backend. One that this machine lacks is skipped, except in CI."""
    if error := backend_errors.get(request.param):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{request.param}: {error}")
    return request.param


@pytest.fixture
def project(tmp_path):
    """A git repository with two committed files, and a sibling directory that attempts may write to."""
    return Project(tmp_path)
