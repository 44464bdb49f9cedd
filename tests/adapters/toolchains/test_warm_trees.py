"""Checks on an installed, built and tested workspace. Each run asserts that no user file was modified."""

import pytest

from support.toolchain_projects import INITIAL_VALUE, PROJECTS
from support.toolchain_runs import (
    FAILING_VALUE,
    PASSING_VALUE,
    assert_check_result,
    create_check_node,
    get_output,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", PROJECTS)
def test_check_detects_same_size_edits(toolchain_runner, get_warm_workspace, name):
    workspace = get_warm_workspace(name)
    command = workspace.project.test_command
    attempts = toolchain_runner.run_graph(
        workspace,
        {
            "baseline": {"run": command, "baseline": True},
            "break": toolchain_runner.create_value_edit(workspace, FAILING_VALUE, ["baseline"]),
            "check_broken": create_check_node(command, "break"),
            "fix": toolchain_runner.create_value_edit(workspace, PASSING_VALUE, ["check_broken"]),
            "check_fixed": create_check_node(command, "fix"),
        },
    )

    assert_check_result(attempts["baseline"], INITIAL_VALUE, passed=True)
    assert_check_result(attempts["check_broken"], FAILING_VALUE, passed=False)
    assert_check_result(attempts["check_fixed"], PASSING_VALUE, passed=True)


def test_check_fails_when_source_of_shared_object_file_is_deleted(toolchain_runner, get_warm_workspace):
    workspace = get_warm_workspace("make")
    assert (workspace.path / "value.o").exists()
    nodes = {
        "baseline": {"run": "make test", "baseline": True},
        "delete": toolchain_runner.create_agent_node("delete", ["baseline"], write={"value.c": None}),
        "check": create_check_node("make test", "delete"),
    }
    check = toolchain_runner.run_graph(workspace, nodes)["check"]

    assert "No rule to make target 'value.o'" in get_output(check)
    assert check["status"] == "failed"


@pytest.mark.parametrize("clean_build", [False, True])
def test_make_recompiles_unmodified_source_only_with_clean_build(
    toolchain_runner, get_warm_workspace, clean_build
):
    workspace = get_warm_workspace("make")
    nodes = {
        "edit": toolchain_runner.create_value_edit(workspace, PASSING_VALUE),
        "check": create_check_node("make test", "edit"),
    }
    check = toolchain_runner.run_graph(workspace, nodes, clean_build=clean_build)["check"]

    assert_check_result(check, PASSING_VALUE, passed=True)
    assert ("module_0.c" in get_output(check)) == clean_build


def test_pre_commit_checks_file_that_change_adds(toolchain_runner, get_warm_workspace):
    workspace = get_warm_workspace("pre-commit")
    nodes = {
        "add": toolchain_runner.create_agent_node("add", write={"new.txt": "trailing \n"}),
        "check": create_check_node(workspace.project.test_command, "add"),
    }
    check = toolchain_runner.run_graph(workspace, nodes)["check"]

    assert "new.txt: trailing whitespace" in get_output(check)
    assert check["status"] == "failed"


def test_check_runs_test_that_needs_compiled_translations(toolchain_runner, get_warm_workspace):
    nodes = {"check": create_check_node("pytest -v")}
    check = toolchain_runner.run_graph(get_warm_workspace("venv"), nodes)["check"]

    assert "test_translation PASSED" in get_output(check)


def test_uv_tool_run_installs_into_copy_of_cache(toolchain_runner, get_warm_workspace):
    command = "uv tool run --no-index --find-links wheels pytest --version"
    nodes = {"check": create_check_node(command)}
    check = toolchain_runner.run_graph(get_warm_workspace("uv"), nodes)["check"]

    assert "pytest " in get_output(check)
    assert check["status"] == "completed", get_output(check)
