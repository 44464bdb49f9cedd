import subprocess

import pytest

from sealrun.adapters.trees import snapshots
from support.cli_harness import wait_until
from support.workspaces import create_repository, run_shell, write_files


@pytest.fixture
def wait_for_cached_scan(trees, monkeypatch):
    """Scan until no stat signature is too recent to be trusted, so that a scan spawns no process."""
    calls, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda *args, **options: calls.append(args) or run(*args, **options)
    )

    def scan_without_process(workspace):
        calls.clear()
        scan = trees.scan_workspace(workspace)
        return None if calls else scan

    return lambda workspace: wait_until(lambda: scan_without_process(workspace))


def test_scan_covers_repository_and_submodules(trees, workspace, wait_for_cached_scan):
    create_repository(workspace / "nested", {".gitignore": "cache\n", "n.log": ""})
    write_files(workspace, {"x.log": "", "src/build/deep/o": "", "nested/cache/x": ""})
    scan = wait_for_cached_scan(workspace / "src")
    assert (scan.root, scan.ignored_paths) == (workspace, [b"nested/cache", b"src/build", b"x.log"])
    assert trees.objects.get_files(scan.snapshot) == trees.get_files(trees.take_snapshot(workspace))
    assert trees.list_ignored_paths(workspace / "src") == (workspace, scan.ignored_paths)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("touch src/y.log", [b"src/y.log", b"x.log"]),
        ("git add -f x.log", []),
        ("echo new >> .gitignore", [b"new", b"x.log"]),
        ("echo new >> .git/info/exclude", [b"new", b"x.log"]),
        ("mkdir -p ~/.config/git; echo new > ~/.config/git/ignore", [b"new", b"x.log"]),
        ("echo new > ../rules; git config core.excludesFile ../rules", [b"new", b"x.log"]),
    ],
)
def test_cached_ignored_paths_are_invalidated(trees, workspace, wait_for_cached_scan, script, expected):
    run_shell(workspace, "touch x.log new")
    wait_for_cached_scan(workspace)
    run_shell(workspace, script)
    assert trees.list_ignored_paths(workspace) == (workspace, expected)


def test_scan_checks_files_but_ignored_path_listing_does_not(
    trees, workspace, wait_for_cached_scan, monkeypatch
):
    wait_for_cached_scan(workspace)
    run_shell(workspace, "echo edited > a.txt")
    checked, find_modified = [], snapshots.find_modified_paths
    monkeypatch.setattr(
        snapshots, "find_modified_paths", lambda fd, paths: checked.extend(paths) or find_modified(fd, paths)
    )
    trees.list_ignored_paths(workspace)
    assert b"src" in checked and b"a.txt" not in checked
    digest, _ = trees.objects.get_files(trees.scan_workspace(workspace).snapshot)[b"a.txt"]
    assert trees.store.get(digest) == b"edited\n"
