"""Run the project block and the console sessions of docs/tutorial.md, with scripted engines.

The page's output lines must occur in the actual output, in order. `…` matches any text within a line.
test_installation.py covers the installation.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.hosts.embedded.binary import ensure_temporal_binary
from support.terminal import Terminal

TUTORIAL_PATH = Path(__file__).resolve().parents[2] / "docs/tutorial.md"
RUN_ID_PATTERN = re.compile(r"fix-[0-9a-f]{8}")
PROMPT_PATTERN = re.compile(r"^(.*\[l\]ater: |What should change: )(.+)$", re.MULTILINE)
ESCAPE_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
REGISTRY_VARIABLE_PATTERN = re.compile(r"SSL_CERT_.*|UV_.*INDEX.*|.*_PROXY", re.IGNORECASE)

SIGNATURE = "def split_cents(total, count):\n"
VALIDATION = '    if count < 1:\n        raise ValueError(f"count must be at least 1, got {count}")\n'
FIXED_BODY = (
    "    share, remainder = divmod(total, count)\n"
    "    return [share + 1] * remainder + [share] * (count - remainder)\n"
)
WRITER_STEPS = [
    {"if_prompt_has": "Raise ValueError", "write": {"billing.py": SIGNATURE + VALIDATION + FIXED_BODY}},
    {"write": {"billing.py": SIGNATURE + FIXED_BODY}},
]
REVIEWER_STEPS = [{"structured": {"approved": True, "findings": []}}]

pytestmark = [
    pytest.mark.slow,  # The project block installs pytest from the package registry.
    pytest.mark.timeout(600),
    pytest.mark.skipif(not shutil.which("uv"), reason="uv is not on PATH"),
]


def extract_code_blocks(language):
    page = TUTORIAL_PATH.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)


def extract_commands():
    """Return (command, expected output) pairs. A command's output may continue in later blocks."""
    sessions = re.split(r"^\$ ", "".join(extract_code_blocks("console")), flags=re.MULTILINE)[1:]
    return [session.split("\n", 1) for session in sessions]


def build_user_environment(directory, state_path):
    """Return an environment with a new HOME, in which the scripted engines precede any installed one."""
    bin_directory, home = directory / "bin", directory / "home"
    write_scripted_cli(bin_directory / "claude", WRITER_STEPS)
    write_scripted_cli(bin_directory / "codex", REVIEWER_STEPS, dialect="codex")
    for name in ("gemini", "grok", "opencode"):  # `doctor` runs each engine that is on PATH.
        (bin_directory / name).write_text("#!/bin/sh\necho 999.0.0\n")
        (bin_directory / name).chmod(0o755)
    for executable in (shutil.which("uv"), shutil.which("git"), ensure_temporal_binary()):
        (bin_directory / Path(executable).name).symlink_to(executable)
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Tests\nemail = tests@example.invalid\n")
    search_path = [bin_directory, Path(sys.executable).resolve().parent, "/usr/bin", "/bin"]
    return {
        **{name: value for name, value in os.environ.items() if REGISTRY_VARIABLE_PATTERN.fullmatch(name)},
        "HOME": str(home),
        "PATH": os.pathsep.join(map(str, search_path)),
        "LANG": "C.UTF-8",
        "SEALRUN_HOME": str(state_path),
        "ANTHROPIC_API_KEY": "dummy-key",
        "OPENAI_API_KEY": "dummy-key",
    }


def run_shell(harness, script):
    process = subprocess.run(["sh", "-ec", script], env=harness.env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_on_terminal(harness, command, expected_output):
    """Run a `sealrun` command, type the answers that `expected_output` shows, and return the output."""
    terminal = Terminal(harness, *shlex.split(command)[1:])
    for prompt, answer in PROMPT_PATTERN.findall(expected_output):
        terminal.expect(prompt)
        terminal.type(answer)
    with suppress(OSError):  # Reading a pseudoterminal raises EIO after the process exits.
        terminal.expect("\0")
    os.close(terminal.master_fd)
    expected_exit_code = 3 if re.search(r"^Run .*: waiting$", expected_output, re.MULTILINE) else 0
    assert terminal.process.wait() == expected_exit_code, terminal.output
    return ESCAPE_SEQUENCE_PATTERN.sub("", terminal.output)


def assert_output_matches(output, expected_output):
    if not expected_output:
        assert output == ""
    remaining_lines = iter(RUN_ID_PATTERN.sub("RUN", output).splitlines())
    expected_output = re.sub(r"sha256:\w+…", "sha256:…", RUN_ID_PATTERN.sub("RUN", expected_output))
    for expected_line in expected_output.splitlines():
        if expected_line not in ("", "…"):
            pattern = ".*".join(map(re.escape, expected_line.split("…")))
            assert any(re.fullmatch(pattern, line) for line in remaining_lines), (
                f"no line matches {expected_line!r} in:\n{output}"
            )


def test_tutorial_commands_print_documented_output(isolated_harness, tmp_path, monkeypatch):
    (isolated_harness.state_path / "config.yaml").unlink()
    isolated_harness.env = build_user_environment(tmp_path, isolated_harness.state_path)
    [project_block] = [block for block in extract_code_blocks("sh") if "git init" in block]
    monkeypatch.chdir(tmp_path / "home")
    run_shell(isolated_harness, project_block)
    monkeypatch.chdir("billing")

    run_id = digest = ""
    for documented_command, expected_output in extract_commands():
        command = re.sub(r"sha256:\w+…", digest, RUN_ID_PATTERN.sub(run_id, documented_command))
        if command.startswith("sealrun "):
            output = run_on_terminal(isolated_harness, command, expected_output)
        else:
            output = run_shell(isolated_harness, command)
        assert_output_matches(output, expected_output)
        if command.startswith("sealrun do "):
            run_id = RUN_ID_PATTERN.search(output)[0]
        if digests := re.findall(r"Digest: (\S+)", output):
            digest = digests[-1]

    assert Path("billing.py").read_text() == SIGNATURE + FIXED_BODY
