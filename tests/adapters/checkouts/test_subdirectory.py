"""A workspace that is a subdirectory of a repository."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.stores import indexes
from sealrun.adapters.trees.objects import encode_files
from sealrun.adapters.trees.repository import GitState
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.change import Tree
from sealrun.contracts.failures import SealrunError
from support.workspaces import create_repository, read_directory, read_tree, run_shell, write_files

GIT_QUERIES = "git status --porcelain -b; git diff main; git describe; git rev-parse --show-prefix HEAD"


@pytest.fixture
def run_subdirectory_attempt(trees, checkouts, workspace):
    def run_script(script, access="write", tree=None, **limits):
        tree = tree or trees.take_snapshot(workspace / "src")
        with checkouts.acquire(tree, workspace=workspace / "src") as checkout:
            run_shell(checkout.path, script)
            return checkout.inspect(access, **limits)

    return run_script


@pytest.mark.parametrize("prefix", ["src", "src/deep", "untracked/empty"])
def test_checkout_contains_repository_at_snapshot_time(trees, checkouts, workspace, prefix):
    run_shell(
        workspace,
        f"git tag -a v1 -m v1; git checkout -qb topic; mkdir -p {prefix}; echo x > a.txt; touch new",
    )
    tree = trees.take_snapshot(workspace / prefix)
    expected = read_directory(workspace), run_shell(workspace / prefix, GIT_QUERIES)
    assert read_tree(trees, tree) == read_directory(workspace / prefix)
    run_shell(workspace, "echo later > a.txt; git commit -qam later")
    with checkouts.acquire(tree, workspace=workspace / prefix) as checkout:
        assert (checkout.prefix, checkout.path) == (Path(prefix), checkout.root / prefix)
        assert (read_directory(checkout.root), run_shell(checkout.path, GIT_QUERIES)) == expected


def test_change_paths_are_relative_to_workspace(trees, run_subdirectory_attempt):
    first = run_subdirectory_attempt(
        "echo x > b.py; touch new x.log ../outside; rm -r deep", writes=["*", "deep/"]
    )
    assert first[1:] == (["b.py", "deep/c.py", "new"], None, [b"src/x.log"], ["../outside"])
    second = run_subdirectory_attempt("test ! -e ../outside; test ! -e deep; cat b.py > new", tree=first.tree)
    assert read_tree(trees, second.tree) == {"b.py": "x\n", "new": "x\n"}
    emptied = run_subdirectory_attempt("rm *", tree=second.tree).tree
    assert run_subdirectory_attempt("touch again", tree=emptied).paths == ["again"]


@pytest.mark.parametrize("access", ["read", "write"])
def test_edit_outside_workspace_is_violation(run_subdirectory_attempt, access):
    violation = run_subdirectory_attempt("echo x > ../a.txt; rm ../lines", access).violation
    assert violation.code == "WORKSPACE_VIOLATION"
    assert violation.message.endswith("outside it: ../a.txt, ../lines")
    assert run_subdirectory_attempt("test -f ../lines; grep -x a ../a.txt", access).violation is None


def test_worker_without_workspace_checks_out_repository_after_gc(
    trees, state_directory, workspace, run_subdirectory_attempt
):
    tree = run_subdirectory_attempt("echo x > b.py").tree
    roots = {tree.snapshot, tree.change, tree.lineage}
    trees.store.collect_garbage(
        roots.union(*map(trees.find_reachable, roots)), datetime.now(UTC) + timedelta(hours=1)
    )
    checkouts = Checkouts(Trees(trees.store, state_directory), state_directory)
    with checkouts.acquire(tree, workspace=None) as checkout:
        assert read_directory(checkout.root) == {**read_directory(workspace), "src/b.py": "x\n"}
        assert run_shell(checkout.path, "git status --porcelain") == " M src/b.py\n"


def test_empty_workspace_directory_is_removed_for_next_tree(trees, checkouts, workspace, base_tree):
    (workspace / "empty").mkdir()
    checkouts.acquire(trees.take_snapshot(workspace / "empty"), workspace=None).release()
    with checkouts.acquire(base_tree, workspace=None) as checkout:
        assert read_directory(checkout.root) == read_tree(trees, base_tree)


def test_dotfiles_repository_does_not_expose_home_directory(trees, checkouts, tmp_path):
    user_home = create_repository(
        tmp_path / "user", {".netrc": "secret", ".gitignore": "/app/x\n", "app/a": "a"}
    )
    tree = trees.take_snapshot(write_files(user_home / "app", {"x": ""}))
    assert trees.scan_workspace(user_home / "app").root == user_home / "app"
    with checkouts.acquire(tree, workspace=user_home / "app") as checkout:
        assert read_directory(checkout.root) == {"a": "a"}
        assert "secret" not in run_shell(checkout.path, "git log --all -p")
        assert user_home / ".git/objects" not in [path.resolve() for path in checkout.readable_paths]


@pytest.mark.parametrize(
    "script",
    [
        "mkfifo other/.gitignore",
        "git init -q other; echo damaged > other/.git/index",
        pytest.param("chmod 0 other/f", marks=pytest.mark.skipif(os.geteuid() == 0, reason="needs non-root")),
        pytest.param("chmod 0 other", marks=pytest.mark.skipif(os.geteuid() == 0, reason="needs non-root")),
    ],
)
def test_unreadable_path_fails_only_containing_workspace(trees, workspace, script):
    run_shell(workspace, f"mkdir other; touch other/f; {script}")
    assert read_tree(trees, trees.take_snapshot(workspace / "src")) == read_directory(workspace / "src")
    with pytest.raises(SealrunError, match="cannot read other"):
        trees.take_snapshot(workspace)


def test_legacy_subdirectory_snapshot_checks_out(trees, checkouts, workspace):
    """Previous versions stored only the subdirectory, and these fields of the git state."""
    store, head = trees.store, run_shell(workspace, "git rev-parse HEAD").strip()
    git_state = (
        f'{{"head": "{head}", "branch": "refs/heads/main", "prefix": "src", "object_format": "sha1", '
        f'"refs": "{head} refs/heads/main\\n", "shallow": "", "settings": {{}}, "index": ""}}'
    ).encode()
    listing = store.put(encode_files("listing", {b"b.py": (store.put(b"b\n"), "100644")}))
    fields = {"files": listing, "excludes": store.put(b"*.log\n"), "repository": store.put(git_state)}
    tree = Tree(snapshot=store.put(indexes.encode_index("snapshot", links=[listing], **fields)))
    assert GitState.decode(git_state).prefix == "src"
    with checkouts.acquire(tree, workspace=workspace / "src") as checkout:
        assert checkout.path == checkout.root
        assert run_shell(checkout.path, "echo x > b.py; touch x.log; git status --porcelain") == " M b.py\n"
        assert checkout.inspect("write").paths == ["b.py"]
