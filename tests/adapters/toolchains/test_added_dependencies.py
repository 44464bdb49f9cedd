"""An agent installs the package `extra`. The check gets it from the manifest, never from the agent."""

from typing import NamedTuple

import pytest

from support.toolchain_projects import EXTRA_TARBALL, EXTRA_WHEEL
from support.toolchain_runs import PASSING_VALUE, assert_check_result, create_check_node, get_output

pytestmark = pytest.mark.slow


class Installer(NamedTuple):
    declaring_command: str
    undeclared_command: str
    importing_source: str
    import_error: str


PYTHON_IMPORT = ("from extra import VALUE\n", "No module named 'extra'")
INSTALLERS = {
    "uv": Installer(f"uv add ./{EXTRA_WHEEL}", f"uv sync && uv pip install ./{EXTRA_WHEEL}", *PYTHON_IMPORT),
    "venv": Installer(
        f"pip install ./{EXTRA_WHEEL} && echo ./{EXTRA_WHEEL} >> requirements.txt",
        f"pip install ./{EXTRA_WHEEL}",
        *PYTHON_IMPORT,
    ),
    "npm": Installer(
        f"npm install ./{EXTRA_TARBALL}",
        f"npm install --no-save ./{EXTRA_TARBALL}",
        "exports.value = require('extra').value;\n",
        "Cannot find module 'extra'",
    ),
}


def run_check_after_install(toolchain_runner, workspace, install_command):
    """Return the check's record, after asserting that the agent's own tests passed with `extra`."""
    project = workspace.project
    script = (
        f'printf %s "{INSTALLERS[project.name].importing_source}" > {project.value_path}\n'
        f"({install_command} && {project.test_command} && echo agent succeeded) > agent.txt 2>&1"
    )
    attempts = toolchain_runner.run_graph(
        workspace,
        {
            "install": toolchain_runner.create_agent_node("install", shell=script),
            "check": create_check_node(project.test_command, "install"),
            "agent_output": create_check_node("cat agent.txt", "check"),
        },
    )
    agent_output = get_output(attempts["agent_output"])
    assert f"value={PASSING_VALUE}" in agent_output and "agent succeeded" in agent_output, agent_output
    return attempts["check"]


@pytest.mark.parametrize("name", INSTALLERS)
def test_check_installs_dependency_that_change_declares(toolchain_runner, get_warm_workspace, name):
    check = run_check_after_install(
        toolchain_runner, get_warm_workspace(name), INSTALLERS[name].declaring_command
    )

    assert_check_result(check, PASSING_VALUE, passed=True)


@pytest.mark.parametrize("name", INSTALLERS)
def test_check_lacks_dependency_that_agent_installed_without_declaring(
    toolchain_runner, get_warm_workspace, name
):
    check = run_check_after_install(
        toolchain_runner, get_warm_workspace(name), INSTALLERS[name].undeclared_command
    )

    assert INSTALLERS[name].import_error in get_output(check)
    assert check["status"] == "failed"
