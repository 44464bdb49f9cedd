"""The CLI commands, run from a script and on a terminal."""

import json
import signal
import subprocess
import sys

import pytest

from sealrun.hosts.cli.main import sealrun
from sealrun.hosts.embedded.server import reserve_ports
from support.cli_harness import wait_until
from support.terminal import Terminal


def test_commands_return_exit_codes_and_json_reports(harness, project):
    graph = project.write_graph(project.build_apply_nodes())
    waiting = harness.run_json("run", graph, "--workspace", project.path, expect=3)
    run, digest = waiting["run"], waiting["waiting"][0]["digest"]

    assert harness.run_json("status", run, expect=3) == harness.run_json("wait", run, expect=3) == waiting
    wait_until(
        lambda: run in [summary["run"] for summary in harness.run_json("status", "--waiting", "--limit", 500)]
    )
    assert "nothing waits" in harness.run_cli("approve", run, "sha256:" + "0" * 64, expect=2).stderr
    assert "64" in harness.run_cli("approve", run, digest[:20], expect=2).stderr
    project.git("apply", "--check", input=harness.run_cli("diff", run).stdout)

    assert harness.run_json("approve", run, digest, expect=0)["status"] == "completed"
    assert project.hash_file("a.txt") == waiting["waiting"][0]["files"][0]["after"]
    assert "has ended" in harness.run_cli("deny", run, digest, expect=2).stderr
    duplicate_result = harness.run_cli("run", graph, "--id", run, "--workspace", project.path, expect=2)
    assert "is taken" in duplicate_result.stderr

    receipt = project.directory / "receipt"
    harness.run_cli("export", run, "-o", receipt)
    harness.run_cli("verify", receipt, "--workspace", project.path)
    assert "restored: a.txt" in harness.run_cli("restore", run).stdout
    assert "a.txt" in harness.run_cli("verify", receipt, "--workspace", project.path, expect=1).stdout


def test_terminal_displays_diff_sends_back_note_and_applies_on_approval(harness, project):
    steps = [
        {"if_prompt_has": "use uppercase", "write": {"a.txt": "FIXED\n"}},
        {"write": {"a.txt": "\x1b[2Jfixed\n"}},
    ]
    ok = {"needs": "test", "approve": {}, "send_back": {"to": "edit", "max": 1}}
    graph = project.write_graph(
        project.build_apply_nodes(edit=project.build_agent("edit", *steps, access="write"), ok=ok)
    )
    terminal = Terminal(harness, "run", graph, "--workspace", project.path)

    terminal.expect("[s]end back")
    assert "\x1b[32m+\\x1b[2Jfixed" in terminal.output and "sha256:" in terminal.output
    terminal.type("s")
    terminal.type("use uppercase")
    terminal.expect("[n]o, [l]ater")
    assert "+FIXED" in terminal.output and "  > use uppercase" in terminal.output
    assert project.read("a.txt") == "one\n"
    terminal.type("yes")
    terminal.expect("sealrun restore")

    assert (terminal.process.wait(30), project.read("a.txt")) == (0, "FIXED\n")


def test_sigint_detaches_from_run_and_prints_hint(harness, project):
    graph = project.write_graph({"slow": project.build_command("slow", "echo started; sleep 600")})
    terminal = Terminal(harness, "run", graph, "--workspace", project.path, "--id", "detached")
    terminal.expect("running")
    wait_until(lambda: "started" in harness.run_cli("log", "detached", "slow").stdout)

    terminal.process.send_signal(signal.SIGINT)
    terminal.expect("sealrun cancel detached")

    assert terminal.process.wait(30) == 130
    assert harness.run_json("status", "detached")["status"] == "running"
    assert harness.run_json("cancel", "detached", expect=0)["status"] == "cancelled"
    harness.run_cli("wait", "detached", expect=1)


def test_log_follow_streams_until_node_ends(harness, project):
    graph = project.write_graph({"print": {"run": "echo first; sleep 1; printf 'last\\033[0m\\n' >&2"}})
    run = harness.run_cli("run", graph, "--workspace", project.path, "--detach").stdout.strip()

    assert harness.run_cli("log", run, "print", "--follow").stdout == "first\nlast\\x1b[0m\n"
    assert "print" in harness.run_cli("log", run, "pirnt", expect=2).stderr


def test_inputs_are_parsed_by_type_and_read_from_files(harness, project):
    inputs = {
        "n": {"type": "integer"},
        "text": {"type": "string"},
        "lines": {"type": "array"},
        "at": {"type": "string"},
    }
    graph = project.write_graph({"all": {"value": "{{ inputs }}"}}, inputs=inputs)
    (project.directory / "lines").write_bytes(b"\xef\xbb\xbfa\r\n\r\nb\r\n")
    assignments = ("n=3", "text=1.10", f"lines=@{project.directory}/lines", "at=@@me")
    input_arguments = [argument for assignment in assignments for argument in ("-i", assignment)]

    report = harness.run_json("run", graph, *input_arguments, cwd=project.path)

    assert report["nodes"]["all"]["result"] == {"n": 3, "text": "1.10", "lines": ["a", "b"], "at": "@me"}


def test_answer_command_resolves_question(harness, project):
    graph = project.write_graph({"count": {"ask": {"question": "How many?"}, "schema": {"type": "integer"}}})
    waiting = harness.run_json("run", graph, cwd=project.path, expect=3)

    report = harness.run_json("answer", waiting["run"], waiting["waiting"][0]["digest"], "4", expect=0)

    assert report["nodes"]["count"]["result"] == 4


@pytest.mark.parametrize(
    ("text", "args", "expected_fragments"),
    [
        ("nodes:\n  a:\n    run: [ls]\n    timout: 5\n", [], ["graph.yaml:4", "timeout"]),
        ("nodes:\n  a:\n    agent: {engine: claud, prompt: x}\n", [], ["claude"]),
        ("inputs: {task: {type: string}}\nnodes: {a: {value: 1}}\n", [], ["task"]),
        ("nodes: {a: {value: 1}}\n", ["-i", "task"], ["NAME=VALUE"]),
        ("nodes: {a: {value: 1}}\n", ["--workspace", "/nowhere"], ["/nowhere"]),
        ("nodes: {a: {value: 1}}\n", ["--id", "a b"], ["run id"]),
    ],
)
def test_bad_input_exits_2_before_server_starts(isolated_harness, tmp_path, text, args, expected_fragments):
    (tmp_path / "graph.yaml").write_text(text)

    result = isolated_harness.run_cli("run", "graph.yaml", *args, expect=2, cwd=tmp_path)

    assert all(fragment in result.stderr for fragment in expected_fragments) and result.stdout == ""
    assert not (isolated_harness.state_path / "server/temporal.db").exists()


def test_unreachable_server_prints_single_line_error(isolated_harness):
    address = f"127.0.0.1:{reserve_ports(0)[0]}"
    result = isolated_harness.run_cli("status", expect=2, env={"TEMPORAL_ADDRESS": address})
    [line] = result.stderr.splitlines()

    assert address in line and "TEMPORAL_ADDRESS" in line


def test_unknown_run_prints_single_line_error(harness):
    for command in ("status", "wait", "diff", "cancel", "retry", "restore"):
        [line] = harness.run_cli(command, "unknown-run", expect=2).stderr.splitlines()
        assert "unknown-run" in line


def test_init_copies_ready_graph_without_overwriting(isolated_harness, tmp_path):
    assert "backlog" in isolated_harness.run_cli("init").stdout
    isolated_harness.run_cli("init", "fix", cwd=tmp_path)

    assert "flowchart" in isolated_harness.run_cli("check", "fix.yaml", "--mermaid", cwd=tmp_path).stdout
    assert "exists" in isolated_harness.run_cli("init", "fix", cwd=tmp_path, expect=2).stderr
    assert "nodes" in json.loads(isolated_harness.run_cli("schema").stdout)["$defs"]["Graph"]["properties"]


def test_doctor_reports_engines_server_git_and_sandbox(isolated_harness, project):
    project.build_lane("codex", {"text": "ok"}, engine="codex")
    (project.directory / "bin/git").symlink_to(subprocess.getoutput("command -v git"))

    results = isolated_harness.run_json(
        "doctor", "--live", expect=0, env={"PATH": str(project.directory / "bin")}
    )

    assert (results["codex"]["engine"]["version"], results["codex"]["engine"]["live"]) == ("0.177.4", "ok")
    assert "install" in results["gemini"]["detail"]
    assert {"server", "git", "confinement"} <= results.keys()


def test_demo_applies_change_and_removes_temporary_files(isolated_harness, tmp_path):
    result = isolated_harness.run_cli("demo", "--json", env={"TMPDIR": str(tmp_path)})

    assert json.loads(result.stdout)["nodes"]["ok"]["result"]["actor"] == "scripted"
    assert "is the approved" in result.stderr
    assert not json.loads(result.stdout)["nodes"]["test"]["attempts"][0].get("dropped_files")
    assert list(tmp_path.iterdir()) == []


def test_help_has_examples_and_skips_slow_imports():
    epilogs = {name: command.epilog or "" for name, command in sealrun.commands.items()}
    assert [name for name, epilog in epilogs.items() if "sealrun" not in epilog] == []
    script = (
        "import sys, sealrun.hosts.cli.main; print({'pydantic', 'temporalio', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
