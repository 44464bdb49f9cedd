import pytest

# Fails if its previous output exists. The random name in build/id identifies each run.
SETUP = "mkdir build && tar -c src | tar -x -C build && mktemp -u > build/id && touch dropped && : > b.txt"


@pytest.fixture
def project(sandboxed_project):
    sandboxed_project.write({"src/__init__.py": "", "build/src/__init__.py": "the user's old copy"})
    sandboxed_project.commit()
    return sandboxed_project


async def test_setup_reruns_for_different_tree(project):
    assert await project.read_output("cat build/src/__init__.py", setup=SETUP) == ""
    edit = "echo broken > src/__init__.py"
    assert await project.read_output("cat build/src/__init__.py", edit, setup=SETUP) == "broken\n"
    assert await project.read_output("cat build/src/__init__.py", setup=SETUP) == ""


async def test_setup_runs_once_per_tree_and_output_is_restored(project):
    reader = {"run": "cat build/id b.txt; test ! -e dropped && rm -r build"}
    nodes = {
        "a": reader,
        "b": reader,
        "edit": {"run": "echo x > a.txt", "access": "write"},
        "c": reader,
        "d": reader,
    }
    report = await project.run_nodes(nodes, setup=SETUP)
    a, b, c, d = (report.nodes[name].result["stdout"] for name in "abcd")
    assert (report.status, report.nodes["edit"].attempts[0].changed) == ("completed", ["a.txt"])
    assert a == b != c == d
    assert a.endswith("two\n")
    assert await project.read_output(reader["run"], setup=SETUP) == a


async def test_setup_receives_graph_secrets_but_not_node_secrets(project, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", "registry-decoy")
    monkeypatch.setenv("NODE_TOKEN", "node-decoy")
    setup = 'mkdir build; echo "${#REGISTRY_TOKEN} ${NODE_TOKEN:-unset}" > build/seen'
    output = await project.read_output(
        "cat build/seen", node_keys={"secrets": ["NODE_TOKEN"]}, setup=setup, secrets=["REGISTRY_TOKEN"]
    )
    assert output == "14 unset\n"


async def test_output_not_produced_by_setup_is_shared(project):
    project.write({"m.o": "o\n", "node_modules/a": "a\n"})
    for edit in (None, "echo x > a.txt"):
        assert await project.read_output("cat m.o node_modules/a", edit, setup=SETUP) == "o\na\n"


async def test_setup_download_is_reused_for_different_tree(project):
    download = (
        '[ -e "$XDG_CACHE_HOME/id" ] || { mkdir -p "$XDG_CACHE_HOME"; mktemp -u > "$XDG_CACHE_HOME/id"; }'
    )
    setup = f'{download}; mkdir build; cp "$XDG_CACHE_HOME/id" build'
    first = await project.read_output("cat build/id", setup=setup)
    project.git("commit", "--allow-empty", "-qm", "Empty")
    assert await project.read_output("cat build/id", "touch src/new.py", setup=setup) == first
    assert not any(project.home.iterdir())


async def test_shared_dependencies_track_workspace_with_setup(project):
    for text in "ab":
        project.write({"node_modules/a": text})
        assert await project.read_output("cat node_modules/a", setup=SETUP, share=["node_modules"]) == text
