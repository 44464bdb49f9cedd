"""The five ready graphs, each run end to end with scripted engines on PATH."""

import os

import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from support.cli_harness import wait_until

TEST_INPUT = "test=grep -q fixed a.txt || { echo a.txt is not fixed; exit 1; }"
APPROVING_STEP = {"structured": {"approved": True, "findings": []}}


@pytest.fixture
def run_graph(harness, project):
    def run_with_scripted_engines(graph, *args, claude, codex=({"fail": "AUTH"},), expect):
        for dialect, steps in (("claude", claude), ("codex", codex)):
            write_scripted_cli(project.directory / "bin" / dialect, list(steps), dialect=dialect)
        env = {"PATH": f"{project.directory / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        return harness.run_json("run", graph, *args, cwd=project.path, env=env, expect=expect)

    return run_with_scripted_engines


def approve_request(harness, report, index=0, expect=0):
    return harness.run_json("approve", report["run"], report["waiting"][index]["digest"], expect=expect)


def test_fix_repeats_until_tests_and_second_engine_review_pass(harness, project, run_graph):
    writer = [
        {"if_prompt_has": "add a comment", "write": {"a.txt": "fixed # comment\n"}},
        {"if_prompt_has": "came back", "write": {"a.txt": "fixed\n"}},
        {"if_prompt_has": "exited with code 1:\na.txt is not fixed", "write": {"a.txt": "wrong\n"}},
    ]
    rejecting_step = {"structured": {"approved": False, "findings": ["a.txt: add a comment"]}}
    reviewer = [{"if_prompt_has": "+fixed # comment", **APPROVING_STEP}, rejecting_step]

    report = run_graph("fix", "-i", "task=Fix it", "-i", TEST_INPUT, claude=writer, codex=reviewer, expect=3)

    assert report["nodes"]["implement"]["round"] == 3
    assert len(report["nodes"]["baseline"]["attempts"]) == 1
    assert report["nodes"]["review"]["attempts"][-1]["effective"]["adapter"] == "codex"
    approve_request(harness, report)
    assert project.read("a.txt") == "fixed # comment\n"


def test_repair_sends_output_to_agent_and_skips_when_command_passes(harness, project, run_graph):
    command = ("-i", "command=grep -q fixed a.txt || { echo it says $(cat a.txt); exit 1; }")
    writer = [{"if_prompt_has": "it says one", "write": {"a.txt": "fixed\n"}}]

    approve_request(harness, run_graph("repair", *command, claude=writer, expect=3))

    assert run_graph("repair", *command, claude=writer, expect=0)["nodes"]["repair"]["status"] == "skipped"


@pytest.mark.parametrize(("severity", "exit_code"), [("low", 0), ("high", 1)])
def test_review_merges_findings_and_fails_on_high_severity(project, run_graph, severity, exit_code):
    project.write({"a.txt": "risky\n"})
    shared_finding = {"file": "a.txt", "line": 1, "severity": "low", "summary": "Seen by both."}
    unique_finding = {"file": "a.txt", "line": 2, "severity": severity, "summary": "Seen by one."}
    reviewer_steps = {
        name: [{"if_prompt_has": "+risky", "structured": {"findings": findings}}]
        for name, findings in (("claude", [shared_finding]), ("codex", [unique_finding, shared_finding]))
    }

    report = run_graph("review", **reviewer_steps, expect=exit_code)

    assert report["nodes"]["findings"]["result"] == [shared_finding, unique_finding]


def test_review_works_with_only_codex(project, run_graph):
    project.write({"a.txt": "risky\n"})

    report = run_graph(
        "review", claude=[{"fail": "AUTH"}], codex=[{"structured": {"findings": []}}], expect=0
    )

    assert report["nodes"]["claude"]["attempts"][-1]["effective"]["adapter"] == "codex"


def test_backlog_creates_branch_and_approval_per_task_with_shared_budget(harness, project, run_graph):
    (project.directory / "tasks").write_text("Do alpha\nDo nothing\nDo beta\n")
    writer = [{"if_prompt_has": name, "write": {"a.txt": f"fixed {name}\n"}} for name in ("alpha", "beta")]

    report = run_graph(
        "backlog", "-i", f"tasks=@{project.directory}/tasks", "-i", TEST_INPUT, claude=[*writer, {}], expect=3
    )
    wait_until(lambda: len(harness.run_json("status", report["run"])["waiting"]) == 2)
    report = approve_request(harness, harness.run_json("status", report["run"]), expect=3)
    report = approve_request(harness, report, expect=1)

    branches = project.git("branch", "--list", "sealrun/*").split()
    contents = [project.git("show", f"{branch}:a.txt") for branch in branches]
    assert contents == ["fixed alpha\n", "fixed beta\n"]
    assert (report["budget"]["spent"], project.read("a.txt")) == (45, "one\n")


def test_upkeep_requests_approval_only_for_nonempty_change(harness, project, run_graph):
    unchanged_report = run_graph("upkeep", "-i", TEST_INPUT, claude=[{"text": "Nothing to do."}], expect=0)
    assert unchanged_report["nodes"]["approve"]["status"] == "skipped"

    report = approve_request(
        harness, run_graph("upkeep", "-i", TEST_INPUT, claude=[{"write": {"a.txt": "fixed\n"}}], expect=3)
    )

    assert project.git("show", report["nodes"]["apply"]["written"]["branch"] + ":a.txt") == "fixed\n"


@pytest.mark.parametrize(
    ("graph", "inputs"),
    [
        ("fix", ["task=Fix it", "test=no-such-program"]),
        ("repair", ["command=no-such-program"]),
        ("backlog", ["tasks=Fix it", "test=no-such-program"]),
        ("upkeep", ["test=no-such-program"]),
    ],
)
def test_command_start_failure_prevents_model_calls(run_graph, graph, inputs):
    report = run_graph(
        graph, *(argument for text in inputs for argument in ("-i", text)), claude=[{}], expect=1
    )

    assert "the baseline check cannot start" in report["failure"]["message"]
    assert report["usage"]["calls"] == 0


def test_backlog_shares_single_baseline_with_each_writer_and_review(harness, run_graph):
    writer = [{"if_prompt_has": "Before any change, the tests fail", "write": {"a.txt": "fixed\n"}}]

    report = run_graph("backlog", "-i", "tasks=First\nSecond", "-i", TEST_INPUT, claude=writer, expect=3)
    wait_until(lambda: len(harness.run_json("status", report["run"])["waiting"]) == 2)

    assert len(report["nodes"]["baseline"]["attempts"]) == 1
    for request in harness.run_json("status", report["run"])["waiting"]:
        assert "baseline" not in harness.run_json("status", request["run"])["nodes"]
        review = harness.run_cli("diff", report["run"], request["digest"], "--review").stdout
        assert "baseline: before the change: failed (EXIT)" in review
