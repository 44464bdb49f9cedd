import fcntl
import os
import shutil

import pytest

from support.cli_harness import CliHarness
from support.toolchain_projects import PROJECTS
from support.toolchain_runs import ToolchainRunner
from support.toolchain_workspaces import BACKENDS, MissingToolchainError, ToolchainWorkspace


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def backend_harness(backend, tmp_path_factory):
    with CliHarness(tmp_path_factory.mktemp(backend)) as harness:
        harness.configure(sandbox=backend)
        harness.up()
        yield harness


@pytest.fixture
def toolchain_runner(backend_harness, backend, tmp_path):
    return ToolchainRunner(backend_harness, backend, tmp_path)


@pytest.fixture(scope="session")
def locate_workspace():
    """Return a function from a project and a directory to a workspace whose files do not exist yet."""

    def locate(project, directory):
        try:
            return ToolchainWorkspace.from_directory(project, directory)
        except MissingToolchainError as error:
            return (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))

    return locate


@pytest.fixture(scope="session")
def get_warm_workspace(locate_workspace, tmp_path_factory):
    """Return a function from a project's name to its installed and tested workspace. Do not modify it."""
    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_directory = session_directory.parent

    def get_workspace(name):
        directory = session_directory / f"toolchain-{name}"
        workspace = locate_workspace(PROJECTS[name], directory)
        with open(f"{directory}.lock", "w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not (directory / "complete").exists():
                shutil.rmtree(directory, ignore_errors=True)
                workspace.create_repository()
                workspace.install_and_test()
                (directory / "complete").touch()
        return workspace

    return get_workspace
