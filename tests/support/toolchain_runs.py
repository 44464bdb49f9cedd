"""Real runs on a `ToolchainWorkspace`, started from the user's environment, under one sandbox backend."""

import copy
import json
import os
import re

from sealrun.adapters.engines.scripted_cli import write_scripted_cli

PASSING_VALUE, FAILING_VALUE = 2000, 9000


class ToolchainRunner:
    def __init__(self, harness, backend, directory):
        self.harness, self.backend, self.directory = harness, backend, directory

    def create_agent_node(self, name, needs=(), **step):
        """Return a writer node whose scripted engine performs `step`: `shell`, then `write`."""
        executable = write_scripted_cli(self.directory / "bin" / name, [step])
        agent = {"engine": "claude", "executable": str(executable), "prompt": "Edit the project."}
        return {"agent": agent, "access": "write", "needs": list(needs)}

    def create_value_edit(self, workspace, value, needs=()):
        files = {workspace.project.value_path: workspace.render_value_file(value)}
        return self.create_agent_node(f"edit-{value}", needs, write=files)

    def run_cli(self, workspace, *arguments, **variables):
        """Return the report. Assert that `backend` confined the run and that no user file changed."""
        environment = workspace.environment | variables | {"SEALRUN_HOME": str(self.harness.state_path)}
        environment["PATH"] = f"{self.directory / 'bin'}{os.pathsep}{environment['PATH']}"
        user_harness = copy.copy(self.harness)
        user_harness.env = environment
        files_before = workspace.hash_user_files()
        report = user_harness.run_json(*arguments, cwd=workspace.path)
        files_after = workspace.hash_user_files()

        assert "nodes" in report, report
        assert sorted({path for path, _ in files_before.items() ^ files_after.items()}) == []
        attempts = [attempt for node in report["nodes"].values() for attempt in node["attempts"]]
        assert {attempt.get("sandbox") for attempt in attempts} - {None} == {self.backend}, report["failure"]
        return report

    def run_graph(self, workspace, nodes, **graph_keys):
        """Return the last attempt's record for each node. The run must complete."""
        path = self.directory / "graph.json"
        path.write_text(json.dumps({"nodes": nodes, **graph_keys}))
        report = self.run_cli(workspace, "run", path)
        assert report["status"] == "completed", report["failure"]
        return get_last_attempts(report)


def get_last_attempts(report):
    return {name: node["attempts"][-1] for name, node in report["nodes"].items() if node["attempts"]}


def create_check_node(command, *needs):
    return {"run": command, "needs": list(needs), "allow_failure": True}


def get_output(attempt):
    """Return the stdout and stderr of a `run` node's attempt. Assert that its command exited by itself."""
    assert attempt["result"], attempt["failure"]
    assert not attempt["failure"] or attempt["failure"]["code"] == "EXIT", attempt["failure"]
    return attempt["result"]["stdout"] + attempt["result"]["stderr"]


def assert_check_result(attempt, value, *, passed):
    """Assert that the tests ran on the source with `value`, and passed or failed."""
    output = get_output(attempt)
    assert set(re.findall(r"value=(\d+)", output)) == {str(value)}, output
    assert (attempt["result"]["exit_code"] == 0) == passed, output
