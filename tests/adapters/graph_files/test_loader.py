"""Loading of graph files: YAML scalar types, included files, limits and error locations."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sealrun.adapters.graph_files import load_graph, load_graph_and_plan, parse_graph
from sealrun.contracts.graph import Agent, Graph, Node
from sealrun.contracts.planner.errors import GraphError

AMBIGUOUS_SCALARS_YAML = """\
name: 2024-01-01
x-lane: &lane {engine: claude, model: 4.10, version: 1.10}
inputs:
  country: {type: string, default: no, enum: [no, 010]}
  dry: {type: boolean, default: no}
  version: {default: 3.10}
  spare: {type: [string, null], default: null}
nodes:
  on:
    run: [sleep, 010, no, 1.10, 12:30, null, 1e3]
    env: {A: yes, B: 0x1F, C: }
    retry_safe: yes
    timeout: 1h30m
    for_each: [3.9, 3.10, no]
  ask:
    needs: on
    when: no
    agent:
      <<: *lane
      engine: codex
      prompt: |
        two
        lines
  data: {value: [1, 1.50, true, no, 010, 2024-01-01, ~, "1", !!str 2]}
  ok:
    approve:
"""


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(text, name="g.yaml"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def get_error_lines(text, name="g.yaml", **options):
    with pytest.raises(GraphError) as caught:
        load_graph(write_file(text, name), **options)
    return caught.value.message.splitlines()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_unquoted_scalars_are_converted_to_expected_types(encoding, newline):
    graph = load_graph(write_file(AMBIGUOUS_SCALARS_YAML.replace("\n", newline).encode(encoding)))
    command, agent = graph.nodes["on"], graph.nodes["ask"].agent
    assert graph.name == "2024-01-01"
    assert [schema["default"] for schema in graph.inputs.values()] == ["no", False, "3.10", None]
    assert command.run == ("sleep", "010", "no", "1.10", "12:30", "null", "1e3")
    assert command.env == {"A": "yes", "B": "0x1F", "C": ""}
    assert (command.retry_safe, command.timeout, command.for_each) == (True, 5400, [3.9, "3.10", "no"])
    assert (agent.engine, agent.model, agent.version, agent.prompt) == (
        "codex",
        "4.10",
        "1.10",
        "two\nlines\n",
    )
    assert graph.nodes["ask"].when is False
    assert graph.nodes["data"].value == [1, 1.5, True, "no", "010", "2024-01-01", None, "1", "2"]
    assert graph.nodes["ok"].kind == "approve"


def test_writes_without_items_is_empty_list():
    text = "nodes:\n  a:\n    run: make\n    access: write\n    writes:\n      # - src/**\n"
    assert load_graph(write_file(text)).nodes["a"].writes == ()


def test_yaml_json_and_python_produce_equal_graphs():
    from_python = Graph(nodes={"a": Node(agent=Agent(engine="claude", prompt="😀\x7f"), timeout=60)})
    from_yaml = load_graph_and_plan(
        write_file('nodes: {a: {agent: {engine: claude, prompt: "😀\\x7f"}, timeout: 1m}}')
    )
    from_json = load_graph_and_plan(write_file(json.dumps(from_python.to_document(), indent="\t"), "g.json"))
    assert from_yaml == from_json
    assert parse_graph(from_python, base=None) == from_json[0] == from_python


def test_all_errors_are_reported_in_line_order():
    text = """\
paralel: 2
nodes:
  a:
    agent:
      engine: claude
      promt: hello
      timeout: 5
      tools: [reed]
  b:
    run: {x: 1}
    timeout: soon
    send_back: {to: a}
  c d: {value: 1}
  e: {run: x, depends_on: a}
  f: {needs: a}
  g: {graph: {nodes: {x: {value: 1, whn: a}}}}
"""
    assert get_error_lines(text) == [
        "g.yaml:1: paralel: unknown key 'paralel'; did you mean 'parallel'?",
        "g.yaml:6: nodes.a.agent.promt: unknown key 'promt'; did you mean 'prompt'?",
        "g.yaml:7: nodes.a.agent.timeout: unknown key 'timeout' here; it belongs directly under a node",
        "g.yaml:8: nodes.a.agent.tools[0]: must be 'read', 'search', 'edit', 'shell' or 'web', not 'reed'",
        "g.yaml:10: nodes.b.run: must be text or a list, not a mapping",
        "g.yaml:11: nodes.b.timeout: 'soon' is not a duration such as 90s, 20m or 1h30m",
        "g.yaml:12: nodes.b.send_back: the key 'max' is missing",
        "g.yaml:13: nodes.c d: 'c d' is not a valid name: "
        "use a letter or _, then up to 63 letters, digits, _ or -",
        "g.yaml:14: nodes.e.depends_on: unknown key 'depends_on'; did you mean 'needs'?",
        "g.yaml:15: nodes.f: a node needs exactly one of agent, run, value, call, approve, ask, apply, graph",
        "g.yaml:16: nodes.g.graph.nodes.x.whn: unknown key 'whn'; did you mean 'when'?",
    ]


def test_invalid_concurrency_group_is_reported_with_group_name_rule():
    text = "concurrency_group: .db\nnodes:\n  a: {run: x, concurrency_group: a b}\n"
    text += "  b: {run: x, concurrency_group: 5432.db}"
    rule = "is not a valid group name: use a letter, digit or _, then up to 63 of those, . or -"
    assert get_error_lines(text) == [
        f"g.yaml:1: concurrency_group: '.db' {rule}",
        f"g.yaml:3: nodes.a.concurrency_group: 'a b' {rule}",
    ]


ALIAS_BOMB = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "expected_prefix", "expected_message"),
    [
        ("", "g.yaml:1:", "empty"),
        ("- a", "g.yaml:1:", "must be a mapping"),
        ("nodes: {a: {run: ls, send_back: a}}", "g.yaml:1:", "such as {to: …, max: …}, not 'a'"),
        ("nodes: {a: {approve: true}}", "g.yaml:1:", "such as {}, not true"),
        ("nodes: {a: ls}", "g.yaml:1:", "such as {run: …}, not 'ls'"),
        ("nodes:\n", "g.yaml:1:", "must not be empty"),
        ("nodes:\n  a: {value: 1}\n  a: {value: 2}", "g.yaml:3:", "also on line 2"),
        ("nodes:\n\ta: {value: 1}", "g.yaml:2:", "tab"),
        ("nodes:\n  a:\n    value: 1\n\twhen: x", "g.yaml:4:", "tab"),
        ("nodes:\n  a:\n    value: {{ 1 }}", "g.yaml:3:", "in quotes"),
        ("nodes:\n  a:\n    value: {{ 1 }} x", "g.yaml:3:", "in quotes"),
        ("nodes:\n  a:\n    run: echo a: b", "g.yaml:3:", "in quotes"),
        ("nodes:\n  a:\n    run: ! grep x", "g.yaml:3:", "in quotes"),
        ("nodes:\n  a: !!python/name:os.getcwd x", "g.yaml:2:", "tag"),
        ("nodes: &a {x: *a}", "g.yaml:1:", "no anchor"),
        ("nodes: {a: {value: 1}}\n---\nnodes: {}", "g.yaml:3:", "second document"),
        (b"nodes:\n  a: {value: caf\xe9 x}", "g.yaml:2:", "UTF-8"),
        ("nodes:\n  a:\n    value: 1\n    needs:\n      - b", "g.yaml:5:", "no node 'b'"),
        ("nodes:\n  a:\n    run: x\n    approve:", "g.yaml:2:", "exactly one"),
        ("nodes:\n  a:\n    approve:\n    for_each: [1]", "g.yaml:2:", "no meaning"),
        ('nodes:\n  a:\n    run: [x, "\\0"]', "g.yaml:3:", "NUL"),
        ("nodes: {a: {run: x, env: {1A: b}}}", "g.yaml:1:", "variable name: use a letter or _, then"),
        ("parallel: true\nnodes: {a: {value: 1}}", "g.yaml:1:", "must be an integer"),
        ("inputs:\n  a: string\nnodes: {a: {value: 1}}", "g.yaml:2:", "must be a mapping"),
        ("inputs:\n  a: {type: integer, default: x}\nnodes: {a: {value: 1}}", "g.yaml:2:", "integer"),
        ("nodes: " + "[" * 10**6, "g.yaml:1:", "64 levels"),
        (ALIAS_BOMB, "g.yaml:18:", "500,000 values"),
        ("#" * (8 * 2**20 + 1), "g.yaml:", "8 MiB"),
    ],
    ids=lambda text: repr(text[:30]),
)
def test_invalid_yaml_is_rejected_with_line_number(text, expected_prefix, expected_message):
    (line,) = get_error_lines(text)
    assert line.startswith(expected_prefix) and expected_message in line, line


@pytest.mark.parametrize(
    ("text", "expected_prefix"),
    [
        ('{"nodes": {\n"a": {"value": 1},\n}}', "g.json:"),
        ('{"nodes": {\n"a": {"value": 1},\n"a": {"value": 1}}}', "g.json:3: the key 'a' is repeated"),
        ('{"nodes": {\n"a": {\n\t"valu": 1}}}', "g.json:3: nodes.a.valu: unknown key"),
        ('{"nodes": {"a": {\n"value": NaN}}}', "g.json:2: nodes.a.value: not JSON"),
        ("[" * 10**5, "g.json: the graph is nested"),
    ],
    ids=lambda text: repr(text[:30]),
)
def test_invalid_json_is_rejected(text, expected_prefix):
    assert get_error_lines(text, "g.json")[0].startswith(expected_prefix)


def test_included_paths_are_relative_to_including_file():
    write_file("\ufeffDo {{ inputs.v }}\r\n", "sub/p.md")
    write_file(
        "inputs: {v: {type: string}}\nnodes: {x: {agent: {engine: e, prompt: {file: p.md}}}}", "sub/c.yaml"
    )
    node = load_graph(write_file("nodes: {a: {graph: sub/c.yaml, inputs: {v: 12}}}")).nodes["a"]
    assert (node.graph.nodes["x"].agent.prompt, node.inputs) == ("Do {{ inputs.v }}\r\n", {"v": "12"})


def test_child_graph_error_names_child_file():
    write_file("nodes:\n  x:\n    value: '{{ y }}'", "c.yaml")
    assert get_error_lines("nodes: {a: {graph: c.yaml}}")[0].startswith(
        "c.yaml:3: nodes.x.value: 'y' is not defined"
    )


def test_include_cycle_is_rejected():
    write_file("nodes:\n  x: {graph: g.yaml}", "c.yaml")
    assert get_error_lines("nodes: {a: {graph: c.yaml}}") == [
        "c.yaml:2: nodes.x.graph: 'g.yaml' includes itself"
    ]


def test_included_files_count_towards_size_limit():
    write_file("x" * 2**20, "p.md")
    nodes = "".join(f"  n{n}: {{agent: {{engine: e, prompt: {{file: p.md}}}}}}\n" for n in range(5000))
    assert "8 MiB" in get_error_lines("nodes:\n" + nodes)[0]


@pytest.mark.parametrize("name", ["../private", "link", "pipe", "absent"])
@pytest.mark.parametrize("node", ["{graph: %s}", "{agent: {engine: e, prompt: {file: %s}}}"])
def test_only_regular_files_in_root_directory_are_read(name, node):
    write_file("nodes: {a: {value: 1}}", "private")
    Path("in").mkdir()
    Path("in/link").symlink_to("../private")
    os.mkfifo("in/pipe")
    (line,) = get_error_lines(f"nodes:\n  a: {node % name}", "in/g.yaml", root_directory=Path("in"))
    expected_message = {"pipe": "is not a file", "absent": "No such file"}.get(name, "is outside")
    assert line.startswith("in/g.yaml:2:") and expected_message in line


def test_file_reference_without_base_is_rejected_with_key_path():
    with pytest.raises(GraphError, match=r"^nodes\.a\.graph: there is no base directory"):
        parse_graph({"nodes": {"a": {"graph": "c.yaml"}}}, base=None)


def test_simple_schema_does_not_import_jsonschema():
    write_file("inputs: {t: {type: string, default: x}}\nnodes: {a: {value: '{{ inputs.t }}'}}")
    code = (
        "import sys, pathlib; from sealrun.adapters.graph_files import load_graph;"
        "from sealrun.contracts.planner.inputs import bind_inputs;"
        "print(bind_inputs(load_graph(pathlib.Path('g.yaml')), {'t': 'y'}), 'jsonschema' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'t': 'y'} False\n"


KEYS = st.sampled_from([*Node.model_fields, *Agent.model_fields, "schema", "type", "$ref", "file", "nodes"])
LEAVES = st.sampled_from([None, True, 0, -1, 1.5, 10**400, "", "a", "#/x", "{{", "{{ nodes[0] }}", "\ud800"])
JSON = st.recursive(
    LEAVES, lambda c: st.lists(c, max_size=2) | st.dictionaries(KEYS, c, max_size=3), max_leaves=5
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(kind=st.sampled_from(["run", "value", "graph", "call"]), keys=st.dictionaries(KEYS, JSON, max_size=2))
def test_arbitrary_document_loads_or_raises_translated_error(kind, keys):
    try:
        assert list(parse_graph({"nodes": {"a": {kind: "x", **keys}}}, base=None).nodes) == ["a"]
    except GraphError as error:
        assert error.problems and "Input should" not in error.message
