"""Reading and editing sealrun.yaml, and applying its settings to the built-in graphs."""

import pytest

from sealrun.adapters.engines.selection import select_engines
from sealrun.adapters.graph_files import load_graph, parse_graph
from sealrun.adapters.settings_file import read_settings_file, save_test_command
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.child_graphs import walk_nodes
from sealrun.contracts.project_settings import ProjectSettings
from sealrun.hosts.graph_overrides import apply_overrides
from sealrun.hosts.graphs import get_ready_graphs


def load_settings(directory, text):
    (directory / "sealrun.yaml").write_bytes(text.encode())
    return read_settings_file(directory)


def test_unquoted_scalars_are_text(tmp_path):
    settings = load_settings(tmp_path, "test: true\nmodel: 4.10\nsetup:\nshare: .env\nsecrets:\n").settings

    assert settings == ProjectSettings(test="true", model="4.10", share=[".env"], setup=None, secrets=[])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model: m\ntests: x\n", "2: tests: unknown key; did you mean 'test'?"),
        ("engine: ./evil\n", "1: engine: './evil' must be the name of an engine"),
        ("engine: {engine: claude, executable: /bin/sh}\n", "1: engine: must be the name of an engine"),
        ("model: --yolo\n", "1: model: '--yolo' must be the name of a model"),
        ("share:\n  - a\n  - ../b\n", "3: share[1]: '../b' must be relative"),
        ("readable: data\n", "1: readable[0]: 'data' must be an absolute path"),
        ("test: [pytest, -q]\n", "1: test: must be a shell command"),
        ("test: a\ntest: b\n", "2: the key 'test' is repeated"),
        ("- test\n", "1: must be a mapping"),
    ],
)
def test_error_names_file_line_and_key(tmp_path, text, expected):
    with pytest.raises(SealrunError) as raised:
        load_settings(tmp_path, text)

    assert raised.value.message.startswith(f"{tmp_path}/sealrun.yaml:{expected}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "ENTRY\n"),
        ("# é", "# é\nENTRY\n"),
        ("\ufeffmodel: m # é\r\n", "\ufeffmodel: m # é\r\nENTRY\r\n"),
        ("---\n  model: m\n...\n", "---\n  model: m\n  ENTRY\n...\n"),
        ("{model: m}", "{ENTRY, model: m}"),
        ("test:\nmodel: m\n", "ENTRY\nmodel: m\n"),
    ],
)
def test_save_preserves_other_file_content(tmp_path, text, expected):
    save_test_command(load_settings(tmp_path, text), 'a: "b" #\nshare: x')

    entry = r'test: "a: \"b\" #\nshare: x"'
    assert (tmp_path / "sealrun.yaml").read_bytes().decode() == expected.replace("ENTRY", entry)


def test_save_does_not_follow_symbolic_link(tmp_path):
    (tmp_path / "other").write_text("# other\n")
    (tmp_path / "sealrun.yaml").symlink_to("other")

    with pytest.raises(SealrunError, match="symbolic link"):
        save_test_command(read_settings_file(tmp_path), "true")


@pytest.mark.parametrize(
    ("candidates", "engine", "model", "expected"),
    [
        (["gemini"], None, None, ("gemini", None)),
        (["claude", "codex", "gemini"], None, None, ("claude", "codex")),
        (["claude", "codex"], None, "gpt-5", ("codex", "claude")),
        (["claude", "grok", "opencode"], None, "anthropic/opus", ("opencode", "grok")),
        ([], "grok", None, ("grok", None)),
    ],
)
def test_reviewer_is_from_different_vendor_when_available(candidates, engine, model, expected):
    selection = select_engines(candidates, engine, model)

    assert (selection.writer.engine, selection.reviewer and selection.reviewer.engine) == expected


@pytest.mark.parametrize("name", get_ready_graphs())
def test_overrides_apply_to_every_node_of_builtin_graph(name):
    settings = ProjectSettings(setup="make deps", share=[".env"], secrets=["TOKEN"])
    engines = select_engines(["gemini"], None, "gemini-3")

    graph = parse_graph(apply_overrides(load_graph(get_ready_graphs()[name]), settings, engines), base=None)

    assert {node.agent.lanes for _, node in walk_nodes(graph) if node.agent} == {(engines.writer,)}
    owner = graph.nodes["tasks"].graph if name == "backlog" else graph
    assert (owner.setup, owner.share, owner.secrets) == ("make deps", (".env",), ("TOKEN",))
