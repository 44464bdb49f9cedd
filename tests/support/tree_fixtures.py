"""Fixtures that the tests of `trees` and `checkouts` share."""

import pytest

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.local import LocalStore
from sealrun.adapters.trees.trees import Trees
from support.workspaces import create_repository, run_shell


@pytest.fixture
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return StateDirectory(tmp_path / "state")


@pytest.fixture
def trees(state_directory):
    return Trees(LocalStore(state_directory.ensure_subdirectory("store")), state_directory)


@pytest.fixture
def checkouts(trees, state_directory):
    return Checkouts(trees, state_directory)


@pytest.fixture
def workspace(tmp_path):
    lines = "".join(f"{n}\n" for n in range(1, 10))
    files = {"a.txt": "a\n", "src/b.py": "b\n", "src/deep/c.py": "c\n", "lines": lines}
    return create_repository(tmp_path / "workspace", {**files, ".gitignore": "*.log\nbuild/\n"})


@pytest.fixture
def base_tree(trees, workspace):
    return trees.take_snapshot(workspace)


@pytest.fixture
def run_attempt(checkouts, workspace):
    def run_script(tree, script, access="write", **limits):
        with checkouts.acquire(tree, workspace=workspace) as checkout:
            run_shell(checkout.path, script)
            return checkout.inspect(access, **limits)

    return run_script


@pytest.fixture
def edit_tree(run_attempt):
    def run_script(tree, script):
        inspection = run_attempt(tree, script)
        assert inspection.violation is None
        return inspection.tree

    return run_script
