"""End-to-end tests of edit, check, approve and apply with the real CLIs and a scripted model."""

import subprocess
import sys
from pathlib import Path

import pytest

from sealrun.hosts.embedded.binary import ensure_temporal_binary
from support.engines import (
    PROFILES,
    ModelServer,
    Reply,
    ToolCall,
    build_engine_environment,
    build_lane,
    rerun_test_offline,
)

BROKEN_SOURCE, FIXED_SOURCE = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
CHECK_COMMAND = [sys.executable, "-c", "import calc; assert calc.add(2, 3) == 5"]
CLAUDE_FIX_REPLIES = (
    Reply(call=ToolCall("Read", {"file_path": "calc.py"})),
    Reply(call=ToolCall("Edit", {"file_path": "calc.py", "old_string": "a - b", "new_string": "a + b"})),
    Reply("It subtracted."),
)


@pytest.fixture
def passed_in_subprocess(request, project):
    """Rerun the test in a loopback-only namespace. True in the outer process, False in the rerun."""
    ensure_temporal_binary()
    project.write({"calc.py": BROKEN_SOURCE})
    project.commit()
    return rerun_test_offline(request)


def configure_engines(harness, project, **engines):
    harness.env = build_engine_environment(project.directory / "home", **engines)
    harness.env["SEALRUN_HOME"] = str(harness.state_path)
    harness.env["PATH"] += f":{ensure_temporal_binary().parent}"


def approve_and_verify_files(harness, project, report):
    [approval_request] = report["waiting"]
    assert project.read("calc.py") == BROKEN_SOURCE and project.git("status", "--porcelain") == ""
    report = harness.run_json("approve", report["run"], approval_request["digest"], expect=0)
    checksums = subprocess.check_output(
        ["sha256sum", *(f["path"] for f in approval_request["files"])], cwd=project.path, text=True
    )
    assert checksums == "".join(
        f"{f['after'].removeprefix('sha256:')}  {f['path']}\n" for f in approval_request["files"]
    )
    assert project.read("calc.py") == FIXED_SOURCE and project.git("status", "--porcelain") == " M calc.py\n"
    return report


def test_claude_code_fixes_bug_with_native_tools(passed_in_subprocess, isolated_harness, project):
    if passed_in_subprocess:
        return
    edit = {"agent": {**build_lane("claude"), "prompt": "Fix add()."}, "access": "write"}
    graph = project.write_graph(
        project.build_apply_nodes(edit=edit, test={"needs": "edit", "run": CHECK_COMMAND})
    )
    with ModelServer(*CLAUDE_FIX_REPLIES) as claude:
        configure_engines(isolated_harness, project, claude=claude)
        report = isolated_harness.run_json("run", graph, cwd=project.path, expect=3)

    [attempt] = approve_and_verify_files(isolated_harness, project, report)["nodes"]["edit"]["attempts"]
    assert (attempt["result"], attempt["usage"]["kind"]) == ("It subtracted.", "reported")


@pytest.mark.slow
def test_quota_failure_falls_back_to_codex_and_disables_claude_lane(
    passed_in_subprocess, isolated_harness, project
):
    if passed_in_subprocess:
        return
    agent = {**build_lane("claude"), "fallback": build_lane("codex"), "prompt": "Fix add()."}
    nodes = project.build_apply_nodes(
        edit={"agent": agent, "access": "write"},
        test={"needs": "edit", "run": CHECK_COMMAND},
        explain={"needs": "test", "agent": agent},
        ok={"needs": "explain", "approve": {}},
    )
    fix_reply = Reply(call=PROFILES["codex"].write(Path("calc.py"), FIXED_SOURCE))
    with ModelServer(Reply(error="quota")) as claude, ModelServer(fix_reply, Reply("Done.")) as codex:
        configure_engines(isolated_harness, project, claude=claude, codex=codex, logins=["claude"])
        report = isolated_harness.run_json("run", project.write_graph(nodes), cwd=project.path, expect=3)

    nodes = approve_and_verify_files(isolated_harness, project, report)["nodes"]
    calls = {name: nodes[name]["attempts"][0]["calls"] for name in ("edit", "explain")}
    edit_calls = [(c["requested"]["adapter"], c["failure"] and c["failure"]["code"]) for c in calls["edit"]]
    assert edit_calls == [("claude", "QUOTA"), ("codex", None)]
    assert ([c["requested"]["adapter"] for c in calls["explain"]], len(claude.requests)) == (["codex"], 1)


@pytest.mark.slow
def test_fix_graph_applies_claude_change_after_codex_review(passed_in_subprocess, isolated_harness, project):
    if passed_in_subprocess:
        return
    test = f"test={sys.executable} -c '{CHECK_COMMAND[2]}'"
    with (
        ModelServer(*CLAUDE_FIX_REPLIES) as claude,
        ModelServer(Reply('{"approved": true, "findings": []}')) as codex,
    ):
        configure_engines(isolated_harness, project, claude=claude, codex=codex)
        report = isolated_harness.run_json(
            "run", "fix", "-i", "task=Fix add().", "-i", test, cwd=project.path, expect=3
        )

    assert "+    return a + b" in str(codex.requests[0].body)
    approve_and_verify_files(isolated_harness, project, report)
