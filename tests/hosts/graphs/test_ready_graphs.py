"""The ready graphs, the published JSON Schema and the manual's graph examples."""

import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml

from sealrun.adapters.graph_files import load_graph
from sealrun.contracts.graph import Graph, Node
from sealrun.contracts.graph_schema import build_graph_schema
from sealrun.contracts.templates.renderer import evaluate_expression, render_text, render_value
from sealrun.hosts.graphs import get_ready_graphs

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


def load_ready_graph(name):
    return load_graph(get_ready_graphs()[name])


def test_published_schema_matches_models():
    published = json.loads((DOCS_DIRECTORY / "graph.schema.json").read_text())
    assert published == build_graph_schema(), (
        "python -m sealrun.contracts.graph_schema > docs/graph.schema.json"
    )


@pytest.mark.parametrize("name", get_ready_graphs())
def test_ready_graphs_load_and_match_published_schema(name):
    assert load_ready_graph(name).name == name and load_ready_graph(name).description
    jsonschema.validate(yaml.safe_load(get_ready_graphs()[name].read_text()), build_graph_schema())


def test_manual_documents_every_key_and_has_valid_examples(tmp_path):
    page = (DOCS_DIRECTORY / "graphs.md").read_text()
    keys = [field.alias or name for model in (Graph, Node) for name, field in model.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in page] == []
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert load_graph(tmp_path / "example.yaml").nodes


@pytest.mark.parametrize("name", ["fix", "review"])
def test_diff_node_includes_modified_and_new_files(name, tmp_path):
    def run_shell(command):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "BASE": "HEAD"}
        return subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)

    run_shell("git init -q && echo old > a && git add a && git -c user.name=t -c user.email=t@t commit -qm a")
    assert run_shell(load_ready_graph(name).nodes["diff"].run) == ""
    run_shell("echo edited > a && echo added > './-new file'")
    diff = run_shell(load_ready_graph(name).nodes["diff"].run)
    assert {"-old", "+edited", "+added"} <= set(diff.splitlines())


@pytest.mark.parametrize("name", ["fix", "review"])
@pytest.mark.parametrize("stage", [":", "git add -N .", "git add ."])
def test_diff_lists_each_file_once_relative_to_subdirectory_workspace(name, stage, project):
    project.write({"package/edited": "old\n"})
    project.commit()
    project.write({"package/edited": "new\n", "package/added": "new\n", "a.txt": "outside\n", "outside": "x"})
    command = f"{stage} && {load_ready_graph(name).nodes['diff'].run}"
    environment = {"PATH": os.environ["PATH"], "BASE": "HEAD"}

    diff = subprocess.check_output(
        command, shell=True, cwd=project.path / "package", env=environment, text=True
    )

    assert sorted(re.findall(r"^\+\+\+ (.*)", diff, re.MULTILINE)) == ["b/added", "b/edited"]


def test_fix_graph_diff_works_without_commits(tmp_path):
    command = "git init -q && echo staged > a && git add a && " + load_ready_graph("fix").nodes["diff"].run
    assert "+staged" in subprocess.check_output(command, shell=True, cwd=tmp_path, text=True)


def test_review_graph_merges_findings_and_fails_by_severity():
    low = {"file": "b", "line": 1, "severity": "low", "summary": "x"}
    high = {"file": "a", "line": 1, "severity": "high", "summary": "x"}
    node = load_ready_graph("review").nodes["findings"]
    nodes = {"claude": {"result": {"findings": [low]}}, "codex": {"result": {"findings": [low, high]}}}
    assert render_value(node.value, {"nodes": nodes}) == [high, low]
    inputs = {"fail_on": ["high"]}
    assert evaluate_expression(node.require, {"inputs": inputs, "result": [high, low]}) is False
    assert evaluate_expression(node.require, {"inputs": inputs, "result": [low]}) is True


def test_identical_tasks_get_distinct_valid_branch_names():
    branch = load_ready_graph("backlog").nodes["tasks"].graph.nodes["apply"].apply.branch
    contexts = ({"inputs": {"task": "../Fix it.lock"}, "run": {"id": f"{'r' * 99}/{n}"}} for n in (1, 2))
    names = {render_text(branch, context) for context in contexts}
    assert len(names) == 2
    assert all(subprocess.call(["git", "check-ref-format", f"refs/heads/{name}"]) == 0 for name in names)
