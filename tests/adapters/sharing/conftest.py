import pytest

from sealrun.hosts.client import Client
from support.cli_harness import CliHarness
from support.sandboxed_project import SandboxedProject


@pytest.fixture(scope="module")
def get_backend_harness(tmp_path_factory):
    """A server and worker for each backend, started on first use."""
    harnesses = {}

    def get_harness(backend):
        if backend not in harnesses:
            harnesses[backend] = CliHarness(tmp_path_factory.mktemp(backend))
            harnesses[backend].configure(sandbox=backend)
            harnesses[backend].up()
        return harnesses[backend]

    yield get_harness
    for harness in harnesses.values():
        harness.__exit__()


@pytest.fixture
async def sandboxed_project(get_backend_harness, backend, tmp_path, monkeypatch):
    harness = get_backend_harness(backend)
    project = SandboxedProject(tmp_path, await Client.connect(harness.state_path), backend)
    monkeypatch.setenv("HOME", str(project.home))
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "VIRTUAL_ENV", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    return project
