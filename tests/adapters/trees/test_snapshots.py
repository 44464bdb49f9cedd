import os
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from sealrun.adapters.filesystem import stat_signature
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.git import run_git
from sealrun.adapters.stores.local import LocalStore
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.globs import build_glob_matcher
from support.workspaces import create_repository, read_directory, read_tree, run_shell, write_files


def list_snapshot_paths(trees, directory):
    return sorted(map(os.fsdecode, trees.get_files(trees.take_snapshot(directory))))


def take_stable_snapshot(trees, directory):
    """Wait until every stat signature in `directory` is old enough to be trusted, then take a snapshot."""
    deadline = time.monotonic() + 10
    while any(
        stat_signature.encode_stable_signature(p.lstat()) == stat_signature.UNTRUSTED
        for p in (directory, *directory.rglob("*"))
    ):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return trees.take_snapshot(directory)


def test_snapshot_contains_working_tree_without_ignored_files(trees, workspace):
    run_shell(
        workspace, "echo new > a.txt; rm lines; mkdir u build; touch u/x build/o x.log; ln -s src l; mkfifo p"
    )
    files = read_tree(trees, trees.take_snapshot(workspace))
    assert sorted(files) == [".gitignore", "a.txt", "l", "src/b.py", "src/deep/c.py", "u/x"]
    assert (files["a.txt"], files["l"]) == ("new\n", "src")


def test_git_attributes_and_filters_do_not_modify_content(trees, checkouts, workspace, tmp_path):
    expected = {
        "bom": b"\xef\xbb\xbfa\r\nb\n",
        "latin": b"\xe9 $Id$",
        "wide": "é\r\n".encode("utf-16"),
        "bin": b"\0\r\n",
    }
    write_files(workspace, {**expected, ".gitattributes": "* text eol=crlf ident filter=lfs\n"})
    for key in ("filter.lfs.clean", "filter.lfs.smudge", "core.fsmonitor"):
        run_shell(workspace, f"git config {key} 'touch {tmp_path}/ran'")
    for source in (workspace, None):
        with checkouts.acquire(trees.take_snapshot(workspace), workspace=source) as checkout:
            assert {name: (checkout.path / name).read_bytes() for name in expected} == expected
    assert not (tmp_path / "ran").exists()


def test_directory_without_repository_uses_gitignore_files(trees, tmp_path):
    directory = write_files(
        tmp_path / "no-repository", {"a": "", "d/.gitignore": "x\n", "d/x/y": "", "d/z": "", "x": ""}
    )
    assert list_snapshot_paths(trees, directory) == ["a", "d/.gitignore", "d/z", "x"]


def test_empty_directory_and_unborn_branch_are_supported(trees, checkouts, tmp_path):
    directory = tmp_path / "empty"
    directory.mkdir()
    for script in (":", "git init -q"):
        run_shell(directory, script)
        with checkouts.acquire(trees.take_snapshot(directory), workspace=directory) as checkout:
            assert run_shell(checkout.path, "touch x; git status --porcelain") == "?? x\n"
            assert checkout.inspect("write").paths == ["x"]


def test_subdirectory_ignore_rules_match_git(trees, workspace, tmp_path):
    rules = (
        "/top\n/src/one\nsrc/*/two\n**/deep/three\n*/four\n!keep.log\nsrc/**/five\nlib/six\n**/src/seven/\n"
    )
    write_files(workspace, {".gitignore": f"*.log\n{rules}", ".git/info/exclude": "/src/eight\n"})
    write_files(tmp_path / "user", {".config/git/ignore": "nine\n"})
    leaves = [
        "top",
        "one",
        "two",
        "three",
        "four",
        "five",
        "six",
        "seven/x",
        "eight",
        "nine",
        "x.log",
        "keep.log",
    ]
    write_files(workspace / "src", {prefix + leaf: "" for prefix in ("", "deep/", "lib/") for leaf in leaves})
    for directory in (workspace / "src", workspace / "src/deep"):
        expected = run_git(["ls-files", "-co", "--exclude-standard"], cwd=directory).stdout.decode().split()
        assert list_snapshot_paths(trees, directory) == sorted(expected)


def test_ignore_rules_respect_core_ignorecase(trees, run_attempt, workspace):
    run_shell(workspace, "git config core.ignoreCase true; touch X.LOG")
    assert "X.LOG" not in list_snapshot_paths(trees, workspace)
    assert run_attempt(trees.take_snapshot(workspace), "touch Y.LOG").paths == []


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read every file")
@pytest.mark.parametrize("path", ["a.txt", "src/deep"])
def test_unreadable_path_error_includes_path(trees, workspace, path):
    run_shell(workspace, f"chmod 0 {path}")
    with pytest.raises(SealrunError, match=f"cannot read {path} "):
        trees.take_snapshot(workspace)


def test_ignored_directory_is_snapshotted_without_enclosing_repository(trees, workspace):
    directory = write_files(workspace / "build", {"x.log": "", "y": ""})
    assert list_snapshot_paths(trees, directory) == ["x.log", "y"]


def test_snapshot_includes_files_of_submodules_and_nested_repositories(trees, edit_tree, workspace, tmp_path):
    library = create_repository(tmp_path / "library", {"lib.py": "1\n", ".gitignore": "ignored\n"})
    run_shell(
        workspace,
        f"git -c protocol.file.allow=always submodule -q add {library} sub; touch sub/ignored sub/new",
    )
    create_repository(workspace / "nested", {"n.log": "tracked there\n"})
    assert {"sub/lib.py", "sub/new", "nested/n.log"} <= set(list_snapshot_paths(trees, workspace))
    assert not [
        name for name in list_snapshot_paths(trees, workspace) if {".git", "ignored"} & set(name.split("/"))
    ]
    changed = edit_tree(trees.take_snapshot(workspace), "git status; echo 2 > sub/lib.py")
    assert [change.path for change in trees.list_pending_changes(changed)] == ["sub/lib.py"]


def test_snapshot_excludes_state_directory_and_store(workspace):
    before = sorted(read_directory(workspace))
    trees = Trees(LocalStore(workspace / "src/store"), StateDirectory(workspace / "state"))
    assert list_snapshot_paths(trees, workspace) == list_snapshot_paths(trees, workspace) == before


@pytest.mark.parametrize(
    "script",
    [
        "cp -p a.txt ../ref; echo z > a.txt; touch -r ../ref a.txt",
        "chmod +x a.txt",
        "touch empty/inner/new",
        "touch logs/new",
        "echo a.txt > .git/info/exclude; git rm -q --cached a.txt",
        "git add -f logs/x.log",
        ": > cache/.gitignore",
        "mv src old; ln -s old src",
    ],
)
def test_incremental_snapshot_equals_full_snapshot(trees, workspace, tmp_path, script):
    run_shell(
        workspace, "mkdir -p empty/inner logs cache; touch logs/x.log cache/x; echo '*' > cache/.gitignore"
    )
    before = take_stable_snapshot(trees, workspace)
    run_shell(workspace, script)
    after = trees.take_snapshot(workspace)
    assert trees.get_files(after) != trees.get_files(before)
    assert after == Trees(trees.store, StateDirectory(tmp_path / "other")).take_snapshot(workspace)


def test_unmodified_workspace_is_not_reread(trees, workspace, monkeypatch):
    before = take_stable_snapshot(trees, workspace)
    monkeypatch.setattr(trees.store, "put_many", None)
    assert trees.take_snapshot(workspace) == before


def test_ignored_directory_is_never_traversed(trees, workspace, monkeypatch):
    write_files(workspace, {"new/build/deep/x": "", "new/y": ""})
    scanned_paths, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned_paths.append(path) or scandir(path))
    assert "new/y" in list_snapshot_paths(trees, workspace)
    assert not [path for path in scanned_paths if "new/build" in str(path)]


@pytest.mark.parametrize("loss", ["collected", "deleted", "corrupted"])
def test_snapshot_restores_missing_store_objects(trees, workspace, loss):
    tree, digest = take_stable_snapshot(trees, workspace), digest_bytes(b"a\n")
    if loss == "collected":
        trees.store.collect_garbage(set(), datetime.now(UTC) + timedelta(hours=1))
    elif loss == "deleted":
        shutil.rmtree(trees.store.root)
    else:
        os.unlink(trees.store.get_path(digest))
        write_files(trees.store.root, {trees.store.get_path(digest): "b\n"})
        with pytest.raises(SealrunError, match="corrupt"):
            trees.store.get(digest)
    assert trees.take_snapshot(workspace) == tree
    assert trees.store.get(digest) == b"a\n"


def test_snapshot_during_gc_retains_reused_objects(trees, workspace):
    tree = take_stable_snapshot(trees, workspace)
    for path in trees.store.root.glob("v1/*/**/*"):
        os.utime(path, (1, 1))
    start_time = datetime.now(UTC) - timedelta(seconds=5)
    trees.take_snapshot(workspace)
    assert trees.store.collect_garbage(set(), start_time) == (0, 0)
    assert read_tree(trees, tree) == read_directory(workspace)


def test_gc_retains_all_objects_reachable_from_tree(trees, edit_tree, checkouts, state_directory, base_tree):
    tree = edit_tree(edit_tree(base_tree, "echo 1 > a.txt"), "echo 2 > a.txt")
    roots = {tree.snapshot, tree.change, tree.lineage}
    unreachable = trees.store.put(f"mentions {tree.snapshot}".encode())
    assert trees.find_reachable(unreachable) == trees.find_reachable(digest_bytes(b"never stored")) == set()
    retained = roots.union(*map(trees.find_reachable, roots))
    assert trees.store.collect_garbage(retained, datetime.now(UTC) + timedelta(hours=1))[0] == 1
    assert digest_bytes(b"1\n") in retained


def test_missing_workspace_error_includes_path(trees, tmp_path):
    with pytest.raises(SealrunError, match="nowhere is not a directory"):
        trees.take_snapshot(tmp_path / "nowhere")


def test_inherited_git_variables_have_no_effect(trees, base_tree, workspace, monkeypatch):
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    monkeypatch.setenv("GIT_INDEX_FILE", "/nowhere")
    assert trees.take_snapshot(workspace) == base_tree


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("src/**", "src/.hidden/x", True),
        ("src/", "src/a/b", True),
        ("**/*.py", "a.py", True),
        ("*.py", "src/a.py", False),
        ("src/**", "src2/a", False),
        ("*.py", "A.PY", False),
        ("a.py", "a.py\n", False),
        ("src/**", "src/line\nbreak", True),
    ],
)
def test_glob_matching(glob, path, matches):
    assert build_glob_matcher([glob])(path) is matches
