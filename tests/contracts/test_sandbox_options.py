"""Validation and combination of the sandbox keys, and the rules for `baseline`."""

import pytest
from pydantic import ValidationError

from sealrun.contracts.graph import Graph
from sealrun.contracts.planner.builder import plan_graph
from sealrun.contracts.planner.errors import GraphError
from sealrun.contracts.run.sandbox_options import SandboxOptions, resolve_sandbox_options

GRAPH_KEYS = {
    "share": ".env",
    "readable": "/a",
    "secrets": "A",
    "clean_build": True,
    "concurrency_group": "db",
}
BASELINE = {"run": "make test", "baseline": True}


def build_plan(nodes, **keys):
    return plan_graph(Graph.model_validate({"nodes": nodes, **keys}))


def resolve_options(node):
    plan = build_plan({"node": node}, **GRAPH_KEYS)
    return resolve_sandbox_options(plan, plan.nodes["node"].definition)


def test_node_inherits_graph_keys():
    assert resolve_options({"run": "true"}) == SandboxOptions((".env",), ("/a",), ("A",), ("A",), True, "db")
    assert resolve_options({"call": "add"}) == SandboxOptions()


def test_lists_are_concatenated_and_scalars_override():
    keys = {"share": ["data/**", ".env"], "readable": "~/b", "secrets": "B"}

    options = resolve_options({"run": "true", "clean_build": False, "concurrency_group": None, **keys})

    assert options == SandboxOptions((".env", "data/**"), ("/a", "~/b"), ("A", "B"), ("A",), False, None)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"run": "true", "readable": "relative"}, "must be an absolute path"),
        ({"run": "true", "share": "../other"}, "must be relative"),
        ({"run": "true", "concurrency_group": "../db"}, "should match pattern"),
        ({"value": 1, "share": ".env"}, "no meaning for the kind 'value'"),
        ({"agent": {"engine": "claude", "prompt": "Work."}, "baseline": True}, "no meaning for the kind"),
    ],
)
def test_invalid_key_is_rejected(node, message):
    with pytest.raises(ValidationError, match=message):
        build_plan({"node": node})


def test_graph_secret_conflicts_with_node_variable():
    with pytest.raises(GraphError, match="'A' cannot be in both"):
        build_plan({"node": {"run": "true", "env": {"A": "1"}}}, secrets="A")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"base": BASELINE | {"access": "write"}}, "'access' cannot be 'write'"),
        (
            {
                "edit": {"run": "true", "access": "write"},
                "between": {"needs": "edit", "value": 1},
                "base": BASELINE | {"needs": "between"},
            },
            "cannot follow the writer 'edit'",
        ),
        ({"base": BASELINE | {"for_each": [1]}}, "cannot have 'for_each'"),
        (
            {
                "base": BASELINE,
                "test": {"needs": "base", "run": "true", "send_back": {"to": "base", "max": 1}},
            },
            "'send_back' loop",
        ),
    ],
)
def test_baseline_in_invalid_position_is_rejected(nodes, message):
    with pytest.raises(GraphError, match=message):
        build_plan(nodes)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"when": "nodes.base.status == 'failed'"}, True),
        ({"when": "nodes.values() | map(attribute='failure') | select | list"}, True),
        ({"for_each": "nodes['base'].result.stdout.split()"}, True),
        ({"when": "change.count == 0", "env": {"RESULT": "{{ nodes.base.status }}"}}, False),
    ],
)
def test_baseline_blocks_only_if_control_flow_reads_it(keys, expected):
    plan = build_plan({"base": BASELINE, "next": {"needs": "base", "run": "true", **keys}})

    assert plan.nodes["base"].blocking is expected
