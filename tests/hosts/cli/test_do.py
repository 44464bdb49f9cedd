"""`sealrun do`, and the ready graphs by name, with a fresh HOME and only scripted engines on PATH."""

import shutil

import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from support.terminal import Terminal

TEST_COMMAND = "grep -q fixed a.txt"
STEPS = [
    {"if_prompt_has": "Review a change", "structured": {"approved": True, "findings": []}},
    {"write": {"a.txt": "fixed\n"}},
]
KEY_VARIABLES = {"claude": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY", "gemini": "GEMINI_API_KEY"}
GEMINI_SCRIPT = """#!/bin/sh
[ "$1" = --version ] && exec echo 0.72.0
grep -q . && echo fixed > a.txt
echo '{"type": "message", "role": "assistant", "content": "Done."}'
echo '{"type": "result", "status": "success"}'
"""


class Session:
    def __init__(self, harness, project):
        self.harness, self.project, self.bin = harness, project, project.directory / "bin"
        self.bin.mkdir()
        for program in ("git", "sh", "grep", "xargs", "make"):
            (self.bin / program).symlink_to(shutil.which(program))
        (project.directory / "home").mkdir()
        self.env = {name: "" for name in harness.env if name.endswith(("_API_KEY", "_TOKEN", "_CONFIG_DIR"))}
        self.env |= {"PATH": str(self.bin), "HOME": str(project.directory / "home"), "CODEX_HOME": ""}

    def install_engine(self, name, steps=STEPS, *, signed_in=True):
        write_scripted_cli(self.bin / name, steps, dialect=name)
        self.env[KEY_VARIABLES[name]] = "dummy-key-for-tests" if signed_in else ""

    def run_cli(self, *args, expect):
        return self.harness.run_cli(*args, cwd=self.project.path, env=self.env, expect=expect)

    def run_json(self, *args, expect=3):
        return self.harness.run_json(*args, cwd=self.project.path, env=self.env, expect=expect)

    def open_terminal(self, *args):
        return Terminal(self.harness, *args, "--workspace", self.project.path, env=self.env)


@pytest.fixture
def session(harness, project):
    return Session(harness, project)


def get_requested_identity(report, node):
    return report["nodes"][node]["attempts"][-1]["requested"]


def test_do_runs_without_configuration_and_prints_choices(session, project):
    project.write({"Makefile": f"test:\n\t{TEST_COMMAND}\n"})
    session.install_engine("claude")
    session.install_engine("codex")

    result = session.run_cli("do", "Fix {{ it }}", "--id", "do-default", expect=3)

    assert "make test  (detected from Makefile)" in result.stderr and "claude  (signed in)" in result.stderr
    report = session.run_json("status", "do-default")
    adapters = [get_requested_identity(report, node)["adapter"] for node in ("implement", "review")]
    assert adapters == ["claude", "codex"]
    session.run_cli("approve", "do-default", report["waiting"][0]["digest"], expect=0)
    assert project.read("a.txt") == "fixed\n"


@pytest.mark.parametrize(("arguments", "prefix"), [([], "sealrun/fix-it-"), (["a{{1}}"], "a{{1}}")])
def test_branch_option_commits_instead_of_writing_files(session, project, arguments, prefix):
    session.install_engine("codex")

    report = session.run_json("do", "Fix it", "--test", TEST_COMMAND, "--branch", *arguments)
    report = session.run_json("approve", report["run"], report["waiting"][0]["digest"], expect=0)

    branch = report["nodes"]["apply"]["written"]["branch"]
    assert branch.startswith(prefix)
    assert (project.git("show", f"refs/heads/{branch}:a.txt"), project.read("a.txt")) == ("fixed\n", "one\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["Fix it"], "--test"),
        ([" "], "TASK"),
        (["Fix it", "--test", ""], "--test"),
        (["Fix it", "--branch", "main"], "already exists"),
        (["Fix it", "--branch", "a..b"], "not a valid branch name"),
        (["Fix it", "--engine", "claud"], "did you mean 'claude'"),
        (["Fix it", "--engine", "codex"], "install codex"),
        (["Fix it", "--workspace", "missing"], "not a directory"),
    ],
)
def test_bad_input_exits_2_before_server_starts(isolated_harness, project, arguments, expected):
    session = Session(isolated_harness, project)
    session.install_engine("claude")

    assert expected in session.run_cli("do", *arguments, expect=2).stderr
    assert not (isolated_harness.state_path / "server/temporal.db").exists()


def test_signed_out_engine_prints_sign_in_hint(session):
    session.install_engine("claude", [{"fail": "AUTH"}], signed_in=False)

    for arguments, exit_code in (
        (["do", "Fix it", "--test", "true"], 2),
        (["do", "Fix it", "--test", "true", "--engine", "claude"], 1),
        (["run", "fix", "-i", "task=Fix it", "-i", "test=true"], 1),
    ):
        result = session.run_cli(*arguments, expect=exit_code)
        assert "To sign in to claude" in result.stderr and "codex" not in result.stdout + result.stderr


def test_gemini_is_writer_when_no_other_engine_is_installed(session):
    (session.bin / "gemini").write_text(GEMINI_SCRIPT)
    (session.bin / "gemini").chmod(0o755)
    session.env["GEMINI_API_KEY"] = "dummy-key-for-tests"

    report = session.run_json("run", "upkeep", "-i", f"test={TEST_COMMAND}")

    assert get_requested_identity(report, "chore")["adapter"] == "gemini"


def test_settings_apply_to_ready_graph_and_options_override_them(session, project):
    project.write({"sealrun.yaml": f"test: {TEST_COMMAND}\nengine: codex\nmodel: gpt-5\n"})
    session.install_engine("claude")
    session.install_engine("codex")

    by_name = get_requested_identity(session.run_json("run", "fix", "-i", "task=Fix it"), "implement")
    overridden = get_requested_identity(session.run_json("do", "Fix it", "--engine", "claude"), "implement")

    assert (by_name["adapter"], by_name["model"]) == ("codex", "gpt-5")
    assert (overridden["adapter"], overridden["model"]) == ("claude", None)


def test_grants_apply_only_to_accepted_content_and_workspace(session, project):
    settings = f'test: test -n "$SAMPLE" && {TEST_COMMAND}\nsecrets: SAMPLE\n'
    project.write({"sealrun.yaml": settings, "copy/sealrun.yaml": settings})
    session.install_engine("claude")
    session.env["SAMPLE"] = "a-secret-value"

    for arguments in (["do", "Fix it"], ["run", "upkeep"], ["schedule", "add", "s", "upkeep", "--every=1d"]):
        assert "sealrun trust" in session.run_cli(*arguments, expect=2).stderr
    assert "SAMPLE" in session.run_cli("trust", expect=0).stdout
    assert session.run_json("do", "Fix it")["nodes"]["test"]["status"] == "completed"

    assert "sealrun trust" in session.run_cli("do", "Fix it", "--workspace", "copy", expect=2).stderr
    project.write({"sealrun.yaml": settings + "setup: env\n"})
    assert "sealrun trust" in session.run_cli("do", "Fix it", expect=2).stderr


def test_terminal_prompts_once_for_grants_and_test_command(session, project):
    project.write({"sealrun.yaml": "# Comment\nsecrets: SAMPLE\n"})
    session.install_engine("claude")
    session.env["SAMPLE"] = "a-secret-value"

    declining_terminal = session.open_terminal("do", "Fix it")
    declining_terminal.expect("[y/N]")
    declining_terminal.type("")
    assert declining_terminal.process.wait(30) == 2 and "SAMPLE" in declining_terminal.output

    terminal = session.open_terminal("do", "Fix it", "--detach")
    terminal.expect("[y/N]")
    terminal.type("y")
    terminal.expect("Test command")
    terminal.type(TEST_COMMAND)
    terminal.expect("sealrun wait")

    assert terminal.process.wait(30) == 0
    assert project.read("sealrun.yaml") == f'# Comment\nsecrets: SAMPLE\ntest: "{TEST_COMMAND}"\n'
    assert session.run_json("do", "Fix it")["status"] == "waiting"


def test_saving_does_not_accept_grants_added_during_prompt(session, project):
    session.install_engine("claude")
    terminal = session.open_terminal("do", "Fix it", "--detach")
    terminal.expect("Test command")

    project.write({"sealrun.yaml": "secrets: SAMPLE\n"})
    terminal.type(TEST_COMMAND)
    terminal.expect("sealrun wait")

    assert "was not saved" in terminal.output
    assert "sealrun trust" in session.run_cli("do", "Fix it", expect=2).stderr
