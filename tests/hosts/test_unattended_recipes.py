"""The recipes in docs/unattended.md, run verbatim."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli_harness import SEALRUN_EXECUTABLE

ROOT = Path(__file__).parents[2]
PATH = f"{Path(SEALRUN_EXECUTABLE).parent}:{os.environ['PATH']}"


def run_ci_job(name, harness, project, graph):
    script = re.search(rf"```sh\n(# {name}\n.*?)```", (ROOT / "docs/unattended.md").read_text(), re.DOTALL)[1]
    run = f"ci-{project.directory.name}"
    job_env = {"GRAPH": str(graph), "RUN": run, "OUT": str(project.outside), "APPROVER": "ci", "PATH": PATH}
    result = subprocess.run(["sh", "-c", script], cwd=project.path, env=harness.env | job_env, input="")
    return result.returncode


def test_ci_publishes_waiting_change_and_later_job_approves_it(harness, project):
    graph = project.write_graph(project.build_apply_nodes())

    assert run_ci_job("propose", harness, project, graph) == 0
    assert project.read("a.txt") == "one\n"
    project.git("apply", "--check", project.outside / "change.patch")
    assert run_ci_job("approve", harness, project, graph) == 0
    assert project.read("a.txt") == "fixed\n"


def test_failed_check_fails_ci_job_and_writes_no_digest(harness, project):
    graph = project.write_graph(project.build_apply_nodes(test={"needs": ["edit"], "run": "exit 3"}))

    assert run_ci_job("propose", harness, project, graph) == 1
    assert not (project.outside / "digest").exists()


@pytest.mark.parametrize(
    ("command_line", "expected_completions"),
    [
        ("sched", "schedule"),
        ("schedule ''", "add list remove"),
        ("gc --d", "--dry-run"),
        ("completion z", "zsh"),
    ],
)
def test_bash_completion_does_not_start_server(tmp_path, command_line, expected_completions):
    script = f"""
        eval "$(sealrun completion bash)"
        function=$(complete -p sealrun | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        COMP_WORDS=(sealrun {command_line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $function sealrun; echo "${{COMPREPLY[@]}}"
    """
    env = os.environ | {"PATH": PATH, "SEALRUN_HOME": str(tmp_path / "state")}
    result = subprocess.run(["bash", "--norc", "-c", script], env=env, capture_output=True, text=True)

    assert (result.stdout.strip(), result.stderr) == (expected_completions, "")
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(("shell", "expected_text"), [("zsh", "compdef"), ("fish", "complete --no-files")])
def test_completion_prints_script_for_zsh_and_fish(isolated_harness, shell, expected_text):
    assert expected_text in isolated_harness.run_cli("completion", shell).stdout


async def test_auto_approver_approves_only_tested_docs_changes(harness, client, project):
    page, failing = {"docs/new.md": "New.\n"}, {"needs": ["edit"], "run": "false", "allow_failure": True}
    graphs = {
        "not a page": lambda: project.build_apply_nodes({**page, "a.txt": "code\n"}),
        "not all passed": lambda: project.build_apply_nodes(page, test=failing),
        "the files to approve": lambda: project.build_apply_nodes(
            page, test={"run": "true"}, ok={"needs": ["edit", "test"], "approve": {}}
        ),
        "approved": lambda: project.build_apply_nodes(page),
    }
    runs = {
        expected_output: (await project.run(client, nodes())).run for expected_output, nodes in graphs.items()
    }

    command = [sys.executable, ROOT / "examples/auto_approver.py", *runs.values()]
    result = subprocess.run(command, env=harness.env, capture_output=True, text=True, check=True)

    for line, (expected_output, run) in zip(result.stdout.splitlines(), runs.items(), strict=True):
        assert line.startswith(run) and expected_output in line
    approved = await client.wait(runs.pop("approved"))
    assert approved.nodes["ok"].approval.decisions[0].actor == "auto-approver"
    assert (project.read("docs/new.md"), project.read("a.txt")) == ("New.\n", "one\n")
    for run in runs.values():
        assert (await client.report(run)).status == "waiting"
        await client.cancel(run)
