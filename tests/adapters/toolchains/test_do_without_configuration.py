"""`sealrun do` on projects whose test runner is not on PATH, with a scripted engine as `claude`."""

import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from support.toolchain_projects import INITIAL_VALUE
from support.toolchain_runs import PASSING_VALUE, assert_check_result, get_last_attempts

pytestmark = pytest.mark.slow


def run_do(toolchain_runner, workspace, *options):
    files = {workspace.project.value_path: workspace.render_value_file(PASSING_VALUE)}
    steps = [
        {"if_prompt_has": "Review a change", "structured": {"approved": True, "findings": []}},
        {"write": files},
    ]
    write_scripted_cli(toolchain_runner.directory / "bin/claude", steps)
    return toolchain_runner.run_cli(
        workspace, "do", "Double the value.", *options, ANTHROPIC_API_KEY="dummy-key"
    )


@pytest.mark.parametrize("name", ["uv", "pnpm"])
def test_do_runs_project_tests(toolchain_runner, get_warm_workspace, name):
    workspace = get_warm_workspace(name)
    report = run_do(toolchain_runner, workspace)

    assert report["status"] == "waiting", report["failure"]
    assert [file["path"] for file in report["waiting"][0]["files"]] == [workspace.project.value_path]
    attempts = get_last_attempts(report)
    assert_check_result(attempts["baseline"], INITIAL_VALUE, passed=True)
    assert_check_result(attempts["test"], PASSING_VALUE, passed=True)


def test_do_calls_no_engine_when_check_cannot_start(toolchain_runner, get_warm_workspace):
    report = run_do(toolchain_runner, get_warm_workspace("pnpm"), "--test", "vitest run")

    assert report["status"] == "failed"
    assert "vitest" in report["failure"]["message"]
    assert list(get_last_attempts(report)) == ["baseline"]
