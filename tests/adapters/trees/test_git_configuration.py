"""The user's git configuration, and repositories of other users."""

import os

import pytest

from sealrun.adapters.apply.executor import apply_change
from sealrun.contracts.approval import Destination
from support.apply_harness import ApplyHarness, assert_applied, make_decision
from support.workspaces import read_tree, run_shell, write_files

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")


@pytest.mark.parametrize(
    "variables",
    [
        {"GIT_CONFIG_GLOBAL": "{}/config"},
        {"GIT_CONFIG_SYSTEM": "{}/config"},
        {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "core.excludesFile",
            "GIT_CONFIG_VALUE_0": "{}/git/ignore",
        },
        {"GIT_CONFIG_PARAMETERS": "'core.excludesFile'='{}/git/ignore'"},
        {"XDG_CONFIG_HOME": "{}"},
        {"HOME": "{}"},
    ],
)
@pytest.mark.parametrize("is_inherited", [True, False])
def test_snapshot_uses_caller_excludes(
    trees, run_attempt, workspace, tmp_path, monkeypatch, variables, is_inherited
):
    directory = tmp_path / "caller"
    template = "[core]\nexcludesFile = {}/git/ignore\n"
    write_files(
        directory,
        {"git/ignore": "*.key\n", "config": template.format(directory), ".gitconfig": template.format("~")},
    )
    write_files(workspace, {"private.key": ""})
    assert trees.list_ignored_paths(workspace) == (workspace, [])
    environment = {name: value.format(directory) for name, value in variables.items()}
    if is_inherited:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        environment = None
    assert trees.scan_workspace(workspace, environment).ignored_paths == [b"private.key"]
    tree = trees.take_snapshot(workspace, environment)
    assert "private.key" not in read_tree(trees, tree)
    assert run_attempt(tree, "touch new.key").paths == []


def test_caller_environment_overrides_worker_configuration(trees, workspace, tmp_path):
    write_files(tmp_path / "user", {".config/git/ignore": "new\n"})
    write_files(workspace, {"new": ""})
    assert "new" not in read_tree(trees, trees.take_snapshot(workspace))
    assert "new" in read_tree(trees, trees.take_snapshot(workspace, {"HOME": str(tmp_path / "caller")}))


@requires_root
@pytest.mark.parametrize("prefix", [".", "src"])
def test_workspace_of_another_user_is_trusted(trees, checkouts, workspace, prefix):
    run_shell(workspace, "chown -R 54321 .")
    with checkouts.acquire(trees.take_snapshot(workspace / prefix), workspace=workspace / prefix) as checkout:
        assert run_shell(checkout.path, "git status --porcelain; git log --format=%s") == "first\n"


@requires_root
def test_enclosing_repository_of_third_user_is_not_used(trees, workspace):
    run_shell(workspace, "chown -R 54321 .git")
    assert trees.scan_workspace(workspace / "src").root == workspace / "src"


@requires_root
def test_branch_apply_trusts_workspace_of_another_user(workspace, tmp_path):
    run_shell(workspace, "chown -R 54321 .")
    ApplyHarness(tmp_path, directory=workspace / "src").propose_and_apply(
        {"b.py": b"new\n"}, branch=Destination(branch="fix")
    )
    assert run_shell(workspace, "git -c safe.directory='*' diff --name-only main fix") == "src/b.py\n"


@pytest.mark.parametrize("branch", [None, Destination(branch="fix")])
def test_apply_uses_caller_configuration(workspace, tmp_path, branch):
    caller_home = write_files(tmp_path / "caller", {".config/git/ignore": "*.key\n"})
    write_files(caller_home, {".gitconfig": "[user]\nname = Caller\nemail = caller@localhost\n"})
    harness = ApplyHarness(tmp_path, directory=workspace)
    digest = harness.propose({"a.txt": b"new\n"}, source_globs=("**",), branch=branch)
    write_files(workspace, {"private.key": ""})
    environment = {"HOME": str(caller_home)}
    assert_applied(
        apply_change(
            harness.store,
            harness.state_directory,
            digest,
            [make_decision(digest)],
            action_id="1",
            environment=environment,
        )
    )
    if branch:
        assert run_shell(workspace, "git log -1 --format=%an fix") == "Caller\n"
    else:
        assert (workspace / "a.txt").read_text() == "new\n"
