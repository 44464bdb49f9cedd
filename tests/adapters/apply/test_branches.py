import os
import shlex
import subprocess

import pytest

from sealrun.adapters.apply.branches import Branch
from sealrun.adapters.apply.executor import check_destination
from sealrun.adapters.apply.subjects import load_subject, save_subject
from sealrun.contracts.approval import Destination
from sealrun.contracts.failures import SealrunError
from support.apply_harness import (
    ALL_KINDS_EDITS,
    ALL_KINDS_FILES,
    ApplyHarness,
    SimulatedCrash,
    apply_edits,
    assert_applied,
    commit_all,
    intercept_call,
    mask_untracked_mode_bits,
    raise_crash,
    read_files,
    read_inode_signatures,
    run_git,
    write_files,
)

FIX_BRANCH = Destination(branch="fix")


@pytest.fixture
def repo(apply_harness):
    commit_all(apply_harness.directory)
    return apply_harness


def read_blob(harness, name):
    return run_git(harness.directory, "cat-file", "blob", name)


def get_rejection_message(harness, edits, branch=FIX_BRANCH):
    """Assert that `check_destination` and the apply report the same failure, and return its message."""
    subject = harness.build_subject(edits, branch=branch)
    with pytest.raises(SealrunError) as raised:
        check_destination(harness.store, subject)
    assert harness.apply(save_subject(harness.store, subject)).failure == raised.value.failure
    return raised.value.message


def test_branch_has_approved_content_and_working_tree_is_unchanged(tmp_path):
    harness = ApplyHarness(tmp_path, ALL_KINDS_FILES)
    commit_all(harness.directory)
    git_directory, marker = harness.directory / ".git", tmp_path / "ran"
    script = (b"#!/bin/sh\ntouch %s\n" % bytes(marker), 0o755)
    write_files(
        git_directory, {f"hooks/{name}": script for name in ("reference-transaction", "post-index-change")}
    )
    write_files(git_directory, {"index.lock": b"", "config.lock": b"", "info/attributes": b"* text=auto\n"})
    write_files(harness.directory, {"unrelated": b"uncommitted", "untracked": b"user"})
    files, git_files = read_inode_signatures(harness.directory), read_inode_signatures(git_directory)
    digest = harness.propose(ALL_KINDS_EDITS, branch=Destination(branch="fix/it", message="Fix it\n\nWhy."))

    applied = harness.apply(digest)

    assert_applied(applied)
    assert read_inode_signatures(harness.directory) == files
    modified_paths = {path for path, _ in git_files.items() ^ read_inode_signatures(git_directory).items()}
    assert {p for p in modified_paths if not p.startswith(b"objects/")} == {
        b"refs/heads/fix/it",
        b"logs/refs/heads/fix/it",
    }
    assert not marker.exists()
    log = run_git(harness.directory, "log", "--format=%H %s|%(trailers:key=Sealrun-Digest)", "main..fix/it")
    assert log.decode().strip() == f"{applied.commit} Fix it|Sealrun-Digest: {digest}"
    run_git(tmp_path, "clone", "-b", "fix/it", harness.directory, "clone")
    expected = apply_edits(ALL_KINDS_FILES, ALL_KINDS_EDITS)
    cloned = read_files(tmp_path / "clone")
    assert mask_untracked_mode_bits(cloned) == mask_untracked_mode_bits(expected)


@pytest.mark.parametrize("when", ["before", "after"])
def test_crash_during_branch_creation_yields_one_commit(repo, monkeypatch, when):
    digest = repo.propose({"a.txt": b"A\n"}, branch=FIX_BRANCH)
    intercept_call(monkeypatch, Branch, "publish", **{when: raise_crash})
    with pytest.raises(SimulatedCrash):
        repo.apply(digest)
    applied = repo.apply(digest)
    assert_applied(applied)
    assert run_git(repo.directory, "rev-list", "main..fix").decode().split() == [applied.commit]
    check_destination(repo.store, load_subject(repo.store, digest))


def test_repeated_apply_does_not_recreate_deleted_branch(repo):
    digest = repo.propose_and_apply({"a.txt": b"A\n"}, branch=FIX_BRANCH)
    (note,) = repo.restore().notes
    subprocess.run(shlex.split(note.partition("delete it: ")[2]), check=True, capture_output=True)
    repo.apply(digest)
    assert run_git(repo.directory, "branch", "--format=%(refname:short)") == b"main\n"


@pytest.mark.parametrize(("existing", "requested"), [("fix", "fix"), ("fix/a", "fix"), ("fix", "fix/a")])
def test_conflicting_branch_name_is_rejected(repo, existing, requested):
    run_git(repo.directory, "branch", existing)
    assert "choose another name" in get_rejection_message(
        repo, {"a.txt": b"A\n"}, Destination(branch=requested)
    )
    assert read_blob(repo, f"{existing}:a.txt") == b"a\n"


@pytest.mark.parametrize("name", ["-f", "a b", "a..b", "HEAD", "x.lock", "../x", "a\0b", "@{-1}", "a\u202e"])
def test_invalid_branch_name_is_rejected(repo, name):
    assert "not a valid name" in get_rejection_message(repo, {"a.txt": b"A\n"}, Destination(branch=name))


def test_branch_is_rejected_outside_git_repository(apply_harness):
    assert "not in a git repository" in get_rejection_message(apply_harness, {"a.txt": b"A\n"})


def test_uncommitted_changes_in_target_are_rejected_with_paths(repo):
    write_files(repo.directory, {"a.txt": b"user\n", "untracked": b"user\n"})
    run_git(repo.directory, "update-index", "--assume-unchanged", "a.txt")
    assert ": a.txt, untracked." in get_rejection_message(
        repo, {"a.txt": b"A\n", "b.txt": b"B\n", "untracked": b"U"}
    )


def test_include_uncommitted_commits_uncommitted_changes(repo):
    write_files(
        repo.directory, {"a.txt": b"user\n", "untracked": b"user\n", ".gitignore": b".env\n", ".env": b"key"}
    )
    (repo.directory / "c.txt").unlink()
    repo.propose_and_apply(
        {"a.txt": b"user\nA\n"}, branch=Destination(branch="fix", include_uncommitted=True)
    )
    names = run_git(repo.directory, "ls-tree", "--name-only", "fix").split()
    assert names == [b".gitignore", b"a.txt", b"b.txt", b"untracked"]
    assert read_blob(repo, "fix:a.txt") == b"user\nA\n"


def test_autocrlf_conversion_is_not_uncommitted_change(repo):
    run_git(repo.directory, "config", "core.autocrlf", "true")
    write_files(repo.directory, {"a.txt": b"a\r\n"})
    repo.propose_and_apply({"a.txt": b"A\r\n"}, branch=FIX_BRANCH)
    assert read_blob(repo, "fix:a.txt") == b"A\r\n"


def test_parent_is_head_at_snapshot_time(repo):
    digest = repo.propose({"a.txt": b"A\n"}, branch=FIX_BRANCH)
    tested_commit = run_git(repo.directory, "rev-parse", "HEAD")
    write_files(repo.directory, {"a.txt": b"later\n"})
    commit_all(repo.directory)
    assert_applied(repo.apply(digest))
    assert run_git(repo.directory, "rev-parse", "fix^") == tested_commit


def test_modified_source_makes_branch_apply_stale(repo):
    digest = repo.propose({"a.txt": b"A\n"}, branch=FIX_BRANCH, source_globs=["b.txt"])
    write_files(repo.directory, {"b.txt": b"user"})
    assert repo.apply(digest).failure.code == "STALE"


def test_branch_supports_workspace_in_repository_subdirectory(tmp_path):
    harness = ApplyHarness(tmp_path, {"a": b"a"}, tmp_path / "top/sub")
    write_files(tmp_path / "top", {"a": b"top"})
    commit_all(tmp_path / "top")
    harness.propose_and_apply({"a": b"A"}, branch=Destination(branch="fix", include_uncommitted=True))
    assert (read_blob(harness, "fix:a"), read_blob(harness, "fix:sub/a")) == (b"top", b"A")


def test_branch_creates_root_commit_without_git_identity(apply_harness, monkeypatch, tmp_path):
    for name in ("HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, os.fspath(tmp_path))
    run_git(apply_harness.directory, "init", "-b", "main")
    assert "choose another name" in get_rejection_message(
        apply_harness, {"new": b"n"}, Destination(branch="main")
    )
    apply_harness.propose_and_apply({"new": b"n"}, branch=FIX_BRANCH)
    assert run_git(apply_harness.directory, "ls-tree", "--name-only", "fix") == b"new\n"


def test_submodule_file_is_rejected_with_path(apply_harness):
    write_files(apply_harness.directory, {"sub/x": b"x"})
    commit_all(apply_harness.directory / "sub")
    commit_all(apply_harness.directory)
    assert get_rejection_message(apply_harness, {"sub/x": b"X"}).endswith("submodule: sub/x")
    apply_harness.propose_and_apply(
        {"a.txt": b"A\n"}, branch=Destination(branch="fix", include_uncommitted=True)
    )
    assert run_git(apply_harness.directory, "diff", "--name-only", "main", "fix") == b"a.txt\n"
