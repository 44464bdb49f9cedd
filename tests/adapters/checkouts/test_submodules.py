import shutil

import pytest

from support.workspaces import create_repository, read_directory, read_tree, run_shell

GIT = "git -c protocol.file.allow=always"
GIT_QUERIES = """git submodule status --recursive; git status --porcelain=2 -b; git describe --always --dirty
    git log --format=%H%d; git diff HEAD; git submodule foreach --recursive 'git rev-parse HEAD'"""


@pytest.fixture
def workspace(workspace, tmp_path):
    inner = create_repository(tmp_path / "inner", {"inner.py": "1\n"})
    library = create_repository(tmp_path / "library", {"lib.py": "1\n", ".gitignore": "*.tmp\n"})
    run_shell(library, f"{GIT} submodule -q add {inner} inner; git commit -qm inner; git tag -a v2 -m v2")
    run_shell(
        workspace,
        f"{GIT} submodule -q add --name 'a name' {library} deps/lib; {GIT} submodule -q add {inner} off",
    )
    run_shell(
        workspace,
        f"git commit -qm deps; {GIT} submodule -q update --init --recursive; git submodule -q deinit off",
    )
    return workspace


def test_git_output_matches_workspace_at_any_checkout_path(trees, checkouts, workspace, tmp_path):
    create_repository(workspace / "nested", {"n": ""})
    run_shell(workspace, "echo 2 > deps/lib/inner/inner.py; touch deps/lib/untracked")
    with checkouts.acquire(trees.take_snapshot(workspace), workspace=workspace) as checkout:
        relocated = shutil.copytree(checkout.root, tmp_path / "relocated", symlinks=True)
        assert str(checkout.root) not in str(read_directory(checkout.root / ".git"))
        assert workspace / ".git/modules/a name/modules/inner/objects" in [
            path.resolve() for path in checkout.readable_paths
        ]
        for directory in (".", "deps/lib", "deps/lib/inner", "nested"):
            expected = run_shell(workspace / directory, GIT_QUERIES)
            assert run_shell(checkout.root / directory, GIT_QUERIES) == expected
            assert run_shell(relocated / directory, GIT_QUERIES) == expected
        assert checkout.inspect("read")[1:] == ([], None, [], [])


@pytest.mark.parametrize("script", ["git commit -q --allow-empty -m later", "git tag -a v3 -m v3 HEAD~1"])
def test_next_snapshot_includes_submodule_ref_update(trees, checkouts, workspace, script):
    checkouts.acquire(trees.take_snapshot(workspace), workspace=workspace).release()
    run_shell(workspace / "deps/lib", script)
    with checkouts.acquire(trees.take_snapshot(workspace), workspace=workspace) as checkout:
        assert run_shell(checkout.root / "deps/lib", GIT_QUERIES) == run_shell(
            workspace / "deps/lib", GIT_QUERIES
        )


def test_new_files_use_submodule_ignore_rules_and_index(checkouts, run_attempt, base_tree, workspace):
    inspection = run_attempt(
        base_tree, "cd deps/lib; touch new.log a.tmp forced.tmp; git add -f forced.tmp; rm lib.py"
    )
    assert inspection.paths == ["deps/lib/forced.tmp", "deps/lib/lib.py", "deps/lib/new.log"]
    with checkouts.acquire(inspection.tree, workspace=workspace) as checkout:
        status = run_shell(checkout.path, "git status --porcelain; git -C deps/lib status --porcelain")
        assert status == " M deps/lib\nA  forced.tmp\nD  lib.py\nA  new.log\n"


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf deps off; touch deps off",
        "rm -rf deps/lib; ln -s ../src deps/lib",
        "rm deps/lib/.git; mkdir deps/lib/.git; rm -rf .git/modules; touch off/file",
        "cd deps/lib; git commit -q --allow-empty -m x; git submodule -q deinit -f inner",
    ],
)
def test_slot_recovers_from_edits_to_submodules(trees, checkouts, edit_tree, base_tree, workspace, script):
    changed = edit_tree(base_tree, script)
    with checkouts.acquire(changed, workspace=workspace) as checkout:
        assert read_tree(trees, changed).items() <= read_directory(checkout.path).items()
        assert not (checkout.path / "src/.git").exists()
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        assert run_shell(checkout.path, GIT_QUERIES) == run_shell(workspace, GIT_QUERIES)
