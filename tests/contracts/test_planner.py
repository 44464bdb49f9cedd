"""Graph validation, the resulting plan, and its text and Mermaid formats."""

import pytest

from sealrun.contracts.graph import Graph
from sealrun.contracts.planner.builder import plan_graph
from sealrun.contracts.planner.errors import GraphError
from sealrun.contracts.planner.plan_format import format_plan_mermaid, format_plan_text

WRITER_NODE = {"run": "make", "access": "write"}
VALUE_NODE = {"value": 1}


def build_plan(nodes, **keys):
    return plan_graph(Graph.model_validate({"nodes": nodes, **keys}))


def build_apply_nodes(**overrides):
    return {
        "w": WRITER_NODE,
        "ok": {"needs": "w", "approve": {}},
        "land": {"needs": "ok", "apply": {}},
        **overrides,
    }


def test_nodes_are_sorted_by_needs_then_file_order():
    nodes = {"c": {**VALUE_NODE, "needs": "b"}, "z": VALUE_NODE, "b": VALUE_NODE, "a": VALUE_NODE}
    assert list(build_plan(nodes).nodes) == list("zbca")


def test_chain_of_maximum_length_is_planned_and_formatted():
    chain = {f"n{i}": {"needs": f"n{i - 1}", "value": "{{ nodes.n0.result }}"} for i in range(9999, 0, -1)}
    plan = build_plan({**chain, "n0": VALUE_NODE})
    assert list(plan.nodes)[-1] == "n9999"
    assert plan.nodes["n9999"].reads == ("n0",)
    assert format_plan_text(plan).count("\n") == 10_000


def test_plan_records_template_dependencies():
    agent = {"engine": "claude", "prompt": "{{ nodes.a.result }}{{ feedback }}", "system": "{{ inputs.x }}"}
    nodes = build_plan(
        {
            "a": VALUE_NODE,
            "b": {"needs": "a", "agent": agent, "when": "change.count"},
            "c": {"needs": "b", "value": "{{ nodes[inputs.y].result }}"},
            "d": {"needs": "c", "value": "{% for item in nodes.values() %}{{ item ~ inputs }}{% endfor %}"},
        },
        inputs={"x": {}, "y": {}},
    ).nodes
    actual = [(n.reads, n.reads_inputs, n.reads_change, n.prompt_has_feedback) for n in nodes.values()]
    assert actual == [
        ((), (), False, False),
        (("a",), ("x",), True, True),
        (("b",), ("y",), False, False),
        (("c",), ("x", "y"), False, False),
    ]
    assert nodes["b"].definition.agent.system == "{{ inputs.x }}"


def test_approve_node_gets_template_dependencies_of_apply():
    apply_node = {"needs": "ok", "apply": {"branch": "{{ nodes.w.result | slug }}"}}
    nodes = build_plan(build_apply_nodes(land=apply_node)).nodes
    assert (nodes["ok"].apply, nodes["ok"].reads, nodes["land"].approval) == ("land", ("w",), "ok")


def test_last_approval_covers_apply():
    overrides = {"ok2": {"needs": "ok", "approve": {}}, "land": {"needs": "ok2", "apply": {}}}
    nodes = build_plan(build_apply_nodes(**overrides)).nodes
    assert (nodes["land"].approval, nodes["ok"].apply) == ("ok2", None)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"value": "{{ inputs.x * 2 + 1 if inputs.x % 2 else inputs.x | length }}"}, True),
        ({"value": "{{ inputs.x * 9999 }}"}, False),
        ({"value": "{{ inputs.x * 3 * 3 }}"}, False),
        ({"value": "{{ inputs.x" + " + inputs.x" * 8 + " }}"}, False),
        ({"value": "{{ inputs.x * inputs.x }}"}, False),
        ({"value": "{{ 2 ** inputs.x }}"}, False),
        ({"value": "{% for a in inputs.x %}{% endfor %}"}, False),
        ({"value": ["{{ inputs.x }}"] * 500}, False),
        ({"value": [0] * 20_000}, False),
        ({"value": 1, "require": "inputs.x | sort"}, False),
        ({"value": 1, "schema": {"type": "integer"}}, False),
    ],
)
def test_only_cheap_templates_set_light_flag(node, expected):
    assert build_plan({"a": node}, inputs={"x": {}}).nodes["a"].light is expected


CHILD_GRAPH = {"inputs": {"n": {"type": "integer"}}, "nodes": {"x": VALUE_NODE}}
LOOP_NODE = {"run": "t", "needs": "w", "send_back": {"to": "w", "max": 1}}


@pytest.mark.parametrize(
    ("nodes", "expected_location", "expected_message"),
    [
        ({"test": VALUE_NODE, "a": {**VALUE_NODE, "needs": "tset"}}, "a.needs.0", "did you mean 'test'?"),
        ({n: {**VALUE_NODE, "needs": m} for n, m in ("xa", "ab", "ba")}, "a.needs", "a needs b needs a"),
        ({"a": {"value": {"k": ["{{ 1 +"]}}}, "a.value.k.0", "unexpected"),
        ({"a": {"value": "{% if 1 %}{{ 1 | uper }}{% endif %}"}}, "a.value", "did you mean 'upper'?"),
        ({"a": {"value": "{{ task }}"}}, "a.value", "did you mean inputs.task?"),
        ({"a": {"value": "{{ inputs.tsk }}"}}, "a.value", "did you mean 'task'?"),
        ({"a": VALUE_NODE, "b": {"value": "{{ nodes.a.result }}"}}, "b.value", "add it to needs"),
        ({"a": VALUE_NODE, "b": {"needs": "a", "value": "{{ nodes.a.stdout }}"}}, "b.value", "no 'stdout'"),
        ({"a-b": VALUE_NODE, "c": {"needs": "a-b", "value": "{{ nodes.a-b }}"}}, "c.value", "nodes['a-b']"),
        ({"a": {"value": "{{ item }}"}}, "a.value", "for_each"),
        ({"a": {**VALUE_NODE, "for_each": [1], "when": "item"}}, "a.when", "before the items"),
        ({"a": {"value": "{{ result }}"}}, "a.value", "only in 'require'"),
        ({"a": {**VALUE_NODE, "when": "change.cont"}}, "a.when", "did you mean 'count'?"),
        ({"a": {**VALUE_NODE, "when": "{{ 1 }} == 2"}}, "a.when", "one expression"),
        ({"a": VALUE_NODE, "b": {**VALUE_NODE, "needs": "a", "pick": "a"}}, "b.pick", "did you mean 'a'?"),
        ({"a": {"run": "echo {{ inputs.task }}"}}, "a.run", "through env"),
        ({"a": {"agent": {"engine": "{{ item }}", "prompt": "p"}}}, "a.agent.engine", "no template"),
        ({"a": {"agent": {"engine": "e", "prompt": {"file": "p"}}}}, "a.agent.prompt", "loaded"),
        ({"a": {**VALUE_NODE, "schema": {"type": "strng"}}}, "a.schema.type", "did you mean 'string'?"),
        (
            {"a": {**VALUE_NODE, "schema": {"items": {"requird": []}}}},
            "a.schema.items.requird",
            "'required'?",
        ),
        ({"a": {**VALUE_NODE, "schema": {"required": True}}}, "a.schema.required", "not a valid JSON Schema"),
        ({"a": {**VALUE_NODE, "schema": {"pattern": "("}}}, "a.schema.pattern", "not a valid JSON Schema"),
        ({"a": {**VALUE_NODE, "schema": {"$ref": "other.json"}}}, "a.schema.$ref", "$defs"),
        ({"w": WRITER_NODE, "t": {**LOOP_NODE, "needs": []}}, "t.send_back.to", "come before it"),
        ({"a": {"apply": {}}}, "a.apply", "needs an approve"),
        (
            build_apply_nodes(late={**WRITER_NODE, "needs": "ok"}, land={"needs": "late", "apply": {}}),
            "land.apply",
            "'late'",
        ),
        (
            build_apply_nodes(side=WRITER_NODE, land={"needs": ["ok", "side"], "apply": {}}),
            "land.apply",
            "'side' could alter",
        ),
        (
            build_apply_nodes(land={"needs": ["ok", "w"], "pick": "'w'", "apply": {}}),
            "land.apply",
            "could alter",
        ),
        (build_apply_nodes(again={"needs": "land", "apply": {}}), "again.apply", "used once"),
        (
            build_apply_nodes(o={"approve": {}}, land={"needs": ["ok", "o"], "apply": {}}),
            "land.apply",
            "quorum",
        ),
        (
            build_apply_nodes(ok={"needs": "w", "approve": {}, "allow_failure": True}),
            "ok.allow_failure",
            "denial",
        ),
        (build_apply_nodes(t=LOOP_NODE), "t.send_back.to", "'land' could write"),
        (build_apply_nodes(t={**LOOP_NODE, "needs": "land"}), "t.send_back.to", "'land' could write"),
        (
            build_apply_nodes(land={"needs": "ok", "apply": {"branch": "{{ nodes.ok }}"}}),
            "land.apply.branch",
            "fixed",
        ),
        ({"a": {"graph": "child.yaml"}}, "a.graph", "loaded"),
        ({"a": {"graph": CHILD_GRAPH}}, "a.inputs", "'n' is missing"),
        ({"a": {"graph": CHILD_GRAPH, "inputs": {"n": "x"}}}, "a.inputs.n", "integer"),
        ({"a": {"graph": {"nodes": {"x": {"value": "{{ inputs.task }}"}}}}}, "a.graph.nodes.x.value", "task"),
    ],
)
def test_problem_has_location_and_hint(nodes, expected_location, expected_message):
    with pytest.raises(GraphError) as caught:
        build_plan(nodes, inputs={"task": {"type": "string"}})
    location, message = caught.value.problems[0]
    assert ".".join(map(str, location)) == f"nodes.{expected_location}"
    assert expected_message in message


def test_shell_command_may_contain_go_template_braces():
    assert build_plan({"a": {"run": "docker ps --format '{{.ID}}'"}}).nodes["a"].reads == ()


def test_child_graph_depth_is_limited():
    nodes = {"a": VALUE_NODE}
    for _ in range(5):
        nodes = {"a": {"graph": {"nodes": nodes}}}
    assert build_plan(nodes).nodes["a"].kind == "graph"
    with pytest.raises(GraphError, match="nested at most 5 levels deep"):
        build_plan({"a": {"graph": {"nodes": nodes}}})


def test_plan_formats_include_loops_and_escape_text():
    plan = build_plan({"w": {**WRITER_NODE, "run": 'echo "<b>\x1b[2J"]'}, "end": LOOP_NODE})
    assert format_plan_text(plan).splitlines()[1:] == [
        '  w    run echo "<b>\\x1b[2J"]  [writes any file]',
        "  end  run t  [after w; back to w, at most 1×]",
    ]
    assert format_plan_mermaid(plan).splitlines()[1:] == [
        '  n0["w<br>run echo #34;#60;b#62;#92;x1b#91;2J#34;#93;<br>writes any file"]',
        '  n1["end<br>run t"]',
        "  n0 --> n1",
        '  n1 -. "at most 1×" .-> n0',
    ]
