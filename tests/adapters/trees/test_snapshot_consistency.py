"""Snapshots of a workspace that another process is modifying."""

import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealrun.adapters.filesystem.stat_signature import UNTRUSTED, encode_stable_signature
from sealrun.adapters.trees import snapshots
from sealrun.adapters.trees.git_activity import GitActivity
from sealrun.adapters.trees.repository import GitState
from sealrun.contracts.failures import SealrunError
from support.cli_harness import wait_until
from support.workspaces import read_directory, read_tree, run_shell


@pytest.fixture
def workspace(workspace):
    run_shell(
        workspace, "git checkout -qb other; echo other | tee a.txt lines > src/b.py; git commit -qam other"
    )
    run_shell(workspace, "git checkout -q main")
    return workspace


def get_head(trees, tree):
    state = GitState.decode(trees.store.get(trees.objects.get_snapshot(tree.snapshot).repository))
    return f"{state.head}\n{state.branch}\n"


def run_before_capture(monkeypatch, workspace, scripts):
    """Run the next of `scripts` each time that a snapshot has read the git state but not yet the files."""
    capture_files = snapshots.capture_files
    monkeypatch.setattr(
        snapshots,
        "capture_files",
        lambda *args: run_shell(workspace, next(scripts, ":")) or capture_files(*args),
    )


@pytest.mark.parametrize(
    "script", ["git checkout -q other", "git reset -q --soft other", "git checkout -qb new"]
)
def test_snapshot_is_retried_if_head_changes(trees, workspace, monkeypatch, script):
    run_before_capture(monkeypatch, workspace, iter([script]))
    tree = trees.take_snapshot(workspace)
    assert get_head(trees, tree) == run_shell(workspace, "git rev-parse HEAD; git symbolic-ref HEAD")
    assert read_tree(trees, tree) == read_directory(workspace)


def test_snapshot_fails_if_head_changes_on_every_try(trees, workspace, monkeypatch):
    monkeypatch.setattr(snapshots, "_RETRY_TIMEOUT_SECONDS", 0)
    run_before_capture(monkeypatch, workspace, iter(["git checkout -q -"] * 10))
    with pytest.raises(SealrunError, match="during 3 tries"):
        trees.take_snapshot(workspace)


def test_snapshot_waits_for_running_git_checkout(trees, workspace, tmp_path, monkeypatch):
    results, is_index_locked = [], GitActivity.is_index_locked
    monkeypatch.setattr(
        GitActivity, "is_index_locked", lambda self: results.append(is_index_locked(self)) or results[-1]
    )
    run_shell(workspace, "mkfifo ../resume; echo 'lines filter=slow' > .git/info/attributes")
    command = ["git", "-c", "filter.slow.smudge=cat ../resume -", "checkout", "-q", "other"]
    with subprocess.Popen(command, cwd=workspace), ThreadPoolExecutor(1) as pool:
        try:
            wait_until(lambda: run_shell(workspace, "cat a.txt || :") == "other\n")
            future = pool.submit(trees.take_snapshot, workspace)
            wait_until(lambda: len(results) > 1)
        finally:
            (tmp_path / "resume").write_bytes(b"")
        tree = future.result()
    assert results[0]
    assert read_tree(trees, tree) == read_directory(workspace)
    assert get_head(trees, tree).endswith("refs/heads/other\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has file leases")
def test_write_through_existing_mmap_is_detected(trees, workspace, monkeypatch):
    path = workspace / "data"
    path.write_text("000")
    with path.open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        mapping[:1] = b"1"
        wait_until(lambda: encode_stable_signature(path.lstat()) != UNTRUSTED)
        assert read_tree(trees, trees.take_snapshot(workspace))["data"] == "100"
        with monkeypatch.context() as patch:
            patch.delattr(subprocess, "run")
            first_scan = trees.scan_workspace(workspace)
        mapping[1:2] = b"2"
        assert trees.scan_workspace(workspace) != first_scan
        mapping[2:] = b"3"
    assert read_tree(trees, trees.take_snapshot(workspace))["data"] == "123"
