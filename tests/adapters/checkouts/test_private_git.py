import os
import shutil
import subprocess

import pytest

from sealrun.adapters.filesystem.stat_signature import UNTRUSTED, encode_stable_signature
from support.cli_harness import wait_until
from support.workspaces import create_repository, read_directory, run_shell

GIT_QUERIES = (
    "git status --porcelain -b; git diff HEAD; git diff --cached; git log --format=%H%d; git describe --long"
    "; git branch -avv | sed 's/^+/ /; s/(\\/[^)]*) //'"
    "; git log -1; git rev-parse --abbrev-ref @{u} origin/HEAD || :"
)


@pytest.mark.parametrize(
    "layout",
    [
        "git clone -q workspace it",
        "git clone -q --shared workspace it",
        "git clone -q --depth 1 file://$PWD/workspace it",
        "git -C workspace worktree add -q ../it",
        "git -C workspace worktree add -q --detach ../it",
        "git clone -q workspace it; git -C it sparse-checkout set --sparse-index none",
        "git init -q --object-format=sha256 it; cd it; cp -R ../w*/* .; git add .; git commit -qm x",
    ],
)
def test_git_output_matches_user_repository(trees, checkouts, workspace, tmp_path, layout):
    run_shell(workspace, "git commit -q --allow-empty -m second")
    run_shell(tmp_path, layout)
    directory = tmp_path / "it"
    run_shell(directory, "git tag -a v1 -m v1; git notes add -m note; git config core.abbrev 11")
    run_shell(directory, "echo x >> a.txt; echo s > staged; git add staged; touch untracked; rm lines")
    with checkouts.acquire(trees.take_snapshot(directory), workspace=directory) as checkout:
        assert run_shell(checkout.path, GIT_QUERIES) == run_shell(directory, GIT_QUERIES)
        if "shared" in layout or "worktree" in layout:
            assert workspace / ".git/objects" in [path.resolve() for path in checkout.readable_paths]


def test_private_git_has_snapshot_head_and_no_credentials(trees, checkouts, edit_tree, workspace):
    run_shell(
        workspace, "git remote add origin https://me:secret@example.com/x; git config http.extraHeader secret"
    )
    run_shell(
        workspace, "git config branch.main.remote https://secret@example.com/x; git config alias.x '!secret'"
    )
    run_shell(
        workspace,
        "git config submodule.s.url https://secret@example.com/s; git config submodule.s.update '!secret'",
    )
    head = run_shell(workspace, "git rev-parse HEAD")
    tree = edit_tree(trees.take_snapshot(workspace), "echo x > a.txt")
    run_shell(workspace, "git commit -q --allow-empty -m later")
    for _ in range(2):
        with checkouts.acquire(tree, workspace=workspace) as checkout:
            assert (
                run_shell(checkout.path, "git rev-parse HEAD; git diff HEAD --name-only") == f"{head}a.txt\n"
            )
            assert "secret" not in str(read_directory(checkout.path / ".git"))
    with checkouts.acquire(trees.take_snapshot(workspace), workspace=workspace) as checkout:
        assert run_shell(checkout.path, "git log -1 --format=%s") == "later\n"


def test_snapshot_is_only_commit_without_workspace(checkouts, edit_tree, base_tree):
    with checkouts.acquire(edit_tree(base_tree, "echo x > a.txt; rm lines"), workspace=None) as checkout:
        assert (
            run_shell(checkout.path, "git status --porcelain; git rev-list --count HEAD")
            == " M a.txt\nD  lines\n1\n"
        )
        assert "-a\n+x\n" in run_shell(checkout.path, "git diff")


@pytest.mark.parametrize("has_workspace", [True, False])
def test_git_lists_changed_files(trees, checkouts, edit_tree, workspace, has_workspace):
    run_shell(workspace, "echo 1 > untracked")
    base = trees.take_snapshot(workspace)
    script = """echo new > new.py; chmod +x new.py; ln -s a.txt link; echo 2 > untracked; echo x > a.txt
        rm -r lines src/deep; mkdir lines; touch lines/x src/deep forced.log; git add -f forced.log"""
    changed = edit_tree(base, script)
    source = workspace if has_workspace else None
    for _ in range(2):
        with checkouts.acquire(changed, workspace=source) as checkout:
            assert run_shell(checkout.path, "git ls-files").split() == sorted(read_directory(checkout.path))
            assert "+new\n" in run_shell(checkout.path, "git diff HEAD -- new.py")
            assert (
                run_shell(checkout.path, "git diff --name-only -- new.py link; git fsck --no-dangling") == ""
            )
            run_shell(
                checkout.path,
                "rm new.py; git checkout new.py; git stash -q; git stash pop -q; git rm -qf link",
            )
            assert checkout.inspect("write").paths == ["link"]
            object_id = run_shell(checkout.path, "git hash-object new.py").strip()
    with checkouts.acquire(base, workspace=source) as checkout:
        assert "new.py" not in run_shell(checkout.path, f"git ls-files; ! git cat-file -e {object_id}")


def test_different_change_or_modified_index_spawns_no_process(
    checkouts, edit_tree, base_tree, workspace, monkeypatch
):
    changes = [edit_tree(base_tree, "touch one; git add one"), edit_tree(base_tree, "rm lines; git status")]
    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "run")
        checkouts.acquire(changes[0], workspace=workspace).release()
        checkout = checkouts.acquire(changes[1], workspace=workspace)
    with checkout:
        assert run_shell(checkout.path, "git status --porcelain") == "D  lines\n"


def test_index_has_stat_data_for_unmodified_files_only(trees, checkouts, edit_tree, workspace):
    run_shell(workspace, "echo z > a.txt")
    wait_until(lambda: encode_stable_signature((workspace / "a.txt").lstat()) != UNTRUSTED)
    run_shell(workspace, "git status; git update-index --force-write-index")
    base = trees.take_snapshot(workspace)
    with checkouts.acquire(base, workspace=workspace) as checkout:
        # Unlike `git status`, `diff-files` reports every file whose stat data differs.
        assert run_shell(checkout.path, "git diff-files --name-only") == "a.txt\n"
    with checkouts.acquire(edit_tree(base, "echo z > src/b.py"), workspace=workspace) as checkout:
        assert run_shell(checkout.path, "git status --porcelain") == " M a.txt\n M src/b.py\n"


def test_unmerged_entries_are_preserved(trees, checkouts, workspace):
    run_shell(workspace, "git checkout -qb other; echo 1 > a.txt; git commit -qam 1; git checkout -q main")
    run_shell(workspace, "echo 2 > a.txt; git commit -qam 2; ! git merge other")
    with checkouts.acquire(trees.take_snapshot(workspace), workspace=workspace) as checkout:
        assert run_shell(checkout.path, "git ls-files --stage") == run_shell(
            workspace, "git ls-files --stage"
        )


def test_git_works_after_git_directory_is_moved(checkouts, base_tree, workspace, tmp_path):
    checkouts.acquire(base_tree, workspace=workspace).release()
    run_shell(workspace, "git init -q --separate-git-dir ../moved.git")
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        assert run_shell(checkout.path, "git log --format=%s") == "first\n"
        assert tmp_path / "moved.git/objects" in [path.resolve() for path in checkout.readable_paths]


def test_git_works_after_repository_is_replaced(checkouts, base_tree, workspace):
    run_shell(workspace, "rm -rf .git; git init -q; git commit -q --allow-empty -m unrelated")
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        assert (
            run_shell(checkout.path, "git status --porcelain; git log --format=%s")
            == "Snapshot of the workspace\n"
        )


def test_partial_clone_missing_object_error_includes_cause(trees, checkouts, workspace, tmp_path):
    run_shell(workspace, "git config uploadpack.allowFilter true; echo 2 > a.txt; git commit -qam second")
    run_shell(tmp_path, "git clone -q --filter=blob:none file://$PWD/workspace clone")
    clone = tmp_path / "clone"
    with checkouts.acquire(trees.take_snapshot(clone), workspace=clone) as checkout:
        assert run_shell(checkout.path, "git status --porcelain; git log --format=%s") == "second\nfirst\n"
        assert "is a partial clone" in run_shell(checkout.path, "! git diff HEAD~1 2>&1")
        expected = run_shell(clone, "git diff HEAD~1")
        assert run_shell(checkout.path, "git diff HEAD~1") == expected


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize("has_object", [True, False])
def test_lfs_file_can_be_restored(trees, checkouts, tmp_path, has_object):
    source = create_repository(tmp_path / "lfs", {".gitattributes": "*.bin filter=lfs -text\n"})
    run_shell(source, "git lfs install --local; echo content > a.bin; git add a.bin; git commit -qm lfs")
    if not has_object:
        shutil.rmtree(source / ".git/lfs/objects")
    with checkouts.acquire(trees.take_snapshot(source), workspace=source) as checkout:
        assert not os.path.exists(checkout.root / ".git/hooks")
        output = run_shell(
            checkout.path, "echo edited > a.bin; git checkout -- a.bin 2>&1; git status --porcelain"
        )
        if has_object:
            assert (output, (checkout.path / "a.bin").read_text()) == ("", "content\n")
            assert source / ".git/lfs/objects" in [path.resolve() for path in checkout.readable_paths]
        else:
            assert "Error downloading object: a.bin" in output
            assert "oid sha256:" in (checkout.path / "a.bin").read_text()
