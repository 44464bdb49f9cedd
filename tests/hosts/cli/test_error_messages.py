"""The CLI's error messages and hints for common user mistakes."""

import shutil

import click
import pytest

from sealrun.adapters.config import ConfigFile
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.cli import common

EDIT_NODE = {"run": "echo edited > a.txt; echo new > c.txt", "access": "write"}


def run_decision_command(harness, command, waiting, *args, expect):
    return harness.run_cli(command, waiting["run"], waiting["waiting"][0]["digest"], *args, expect=expect)


def test_answer_of_wrong_type_is_rejected_and_question_stays_open(harness, project):
    graph = project.write_graph({"count": {"ask": {"question": "How many?"}, "schema": {"type": "integer"}}})
    waiting = harness.run_json("run", graph, cwd=project.path, expect=3)

    result = run_decision_command(harness, "answer", waiting, "many", expect=2)
    assert "'many' is not of the type integer" in result.stderr
    assert "cannot be read" in run_decision_command(harness, "answer", waiting, "[" * 50_000, expect=2).stderr
    assert "sealrun answer" in run_decision_command(harness, "approve", waiting, expect=2).stderr
    run_decision_command(harness, "answer", waiting, "4", expect=0)
    assert "nothing to rebase" in harness.run_cli("rebase", waiting["run"], expect=2).stderr


def test_report_prints_when_stdout_cannot_encode_character(harness, project):
    graph = project.write_graph({"it": {"value": "✓"}})
    result = harness.run_cli("run", graph, cwd=project.path, env={"PYTHONIOENCODING": "latin-1"}, text=False)

    assert b"completed" in result.stdout


def test_required_key_on_input_is_rejected_with_hint(isolated_harness, project):
    graph = project.write_graph({"it": {"value": 1}}, inputs={"task": {"type": "string", "required": True}})

    assert "unless it has a default" in isolated_harness.run_cli("check", graph, expect=2).stderr


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ({"approvers": {"me": "~/.ssh/id.pub"}}, "the line from an SSH public key file"),
        ({"retention": 7}, "write 7d"),
        ({"slots": 0}, "must be at least 1"),
        ({"notify": [{"webhook": "example.com", "secret": "s"}]}, "must start with http"),
    ],
)
def test_invalid_setting_is_rejected_with_hint(isolated_harness, config, expected_message):
    isolated_harness.configure(**config)

    with pytest.raises(SealrunError, match=expected_message):
        ConfigFile(StateDirectory(isolated_harness.state_path)).read()


def test_missing_needs_is_reported_by_check_and_approval(harness, project):
    valid_graph = project.write_graph(project.build_apply_nodes(edit=EDIT_NODE))
    assert harness.run_cli("check", valid_graph).stderr == ""
    graph = project.write_graph(project.build_apply_nodes(edit=EDIT_NODE, ok={"approve": {}}))

    assert "no apply comes after edit" in harness.run_cli("check", graph).stderr
    assert "No file changes." in harness.run_cli("run", graph, cwd=project.path, expect=3).stdout


def test_unapplied_edits_print_diff_hint(harness, project):
    graph = project.write_graph({"edit": EDIT_NODE})
    output = harness.run_cli("run", graph, "--id", "unapplied", cwd=project.path).stdout
    assert "not applied" in output and "sealrun diff unapplied" in output

    read_only_graph = project.write_graph({"list": {"run": "ls"}})
    assert "not applied" not in harness.run_cli("run", read_only_graph, cwd=project.path).stdout


def test_failure_prints_hint_to_retry_with_edited_graph(harness, project):
    graph = project.write_graph({"it": {"run": "exit 1"}})
    assert "--graph" in harness.run_cli("run", graph, "--id", "corrected", cwd=project.path, expect=1).stdout

    harness.run_cli("retry", "corrected", "--graph", project.write_graph({"it": {"run": "exit 0"}}))


def test_rebase_conflict_suggests_patch_instead_of_retry(harness, project):
    graph = project.write_graph(project.build_apply_nodes(edit=EDIT_NODE))
    run = harness.run_json("run", graph, cwd=project.path, expect=3)["run"]
    project.write({"a.txt": "user edit\n"})

    output = harness.run_cli("rebase", run, expect=1).stdout

    assert f"sealrun diff {run}" in output and "retry" not in output


def test_rejected_restore_suggests_keep_edited(harness, project):
    graph = project.write_graph(project.build_apply_nodes(edit=EDIT_NODE))
    waiting = harness.run_json("run", graph, cwd=project.path, expect=3)
    assert "not applied" not in run_decision_command(harness, "approve", waiting, expect=0).stdout
    project.write({"c.txt": "user edit\n"})

    assert "--keep-edited" in harness.run_cli("restore", waiting["run"], expect=1).stderr


def test_missing_receipt_is_not_reported_as_damaged(isolated_harness, tmp_path):
    output = isolated_harness.run_cli("verify", "fix-3fa9c1", cwd=tmp_path, expect=2).stderr

    assert "sealrun export" in output and "damaged" not in output


@pytest.mark.parametrize(
    ("misspelled_name", "expected_name"), [("fixx", "fix"), ("ci/custom", "ci/custom.yaml")]
)
def test_misspelled_graph_name_suggests_closest_match(
    isolated_harness, tmp_path, misspelled_name, expected_name
):
    isolated_harness.run_cli("init", "repair", "-o", "ci/custom.yaml", cwd=tmp_path)

    result = isolated_harness.run_cli("check", misspelled_name, cwd=tmp_path, expect=2)
    assert f"did you mean {expected_name!r}?" in result.stderr


@pytest.mark.parametrize(
    "config", [{"policy": "custom.py:decide"}, {"functions": {"it": "custom.py:decide"}}]
)
def test_doctor_loads_configured_policy_and_functions(isolated_harness, project, config):
    (project.directory / "git").symlink_to(shutil.which("git"))
    env_without_engines = {"PATH": str(project.directory)}
    isolated_harness.configure(**config)
    results = isolated_harness.run_json("doctor", env=env_without_engines, expect=1)
    assert "custom.py" in results["config"]["detail"]

    (isolated_harness.state_path / "custom.py").write_text("print('loading')\ndef decide(action): ...\n")
    assert isolated_harness.run_json("doctor", env=env_without_engines, expect=0)["config"]["state"] == "ok"


def test_input_file_limit_counts_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(common, "MAX_INPUT_FILE_BYTES", 7)
    path = tmp_path / "input.txt"
    path.write_bytes("\ufeffé\r\n".encode())
    assert common.read_text_argument(f"@{path}") == "é\n"

    path.write_bytes("éééé".encode())
    with pytest.raises(click.UsageError, match="over the limit"):
        common.read_text_argument(f"@{path}")
