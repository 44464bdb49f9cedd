import mmap
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.sharing.options import ShareOptions
from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.local import LocalStore
from sealrun.adapters.trees.objects import encode_files
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from support.workspaces import read_directory, read_tree, run_shell, write_files

DEEP_NESTING_SCRIPT = f"""{sys.executable} -c 'import os
for _ in range(2500): os.mkdir("dd"); os.chdir("dd")
open("f", "w")'"""

MODIFICATION_SCRIPTS = {
    "edits": "echo x > a.txt; rm src/b.py; echo n > new; mkdir -p e/m/p",
    "ignored": "mkdir build src/__pycache__; echo x > build/o; touch src/__pycache__/b.pyc x.log",
    "same size and time": "cp -p a.txt ref; echo z > a.txt; touch -r ref a.txt; rm ref",
    "locked": "mkdir -p l/m; touch l/m/f; chmod 0 l/m l a.txt src/deep src .",
    "swapped directories": "mv src/deep d; mv src d/deep; mv d src",
    "directory to symlink": "mv src moved; ln -s moved src",
    "directory to file": "rm -r src; echo x > src",
    "file to directory": "rm a.txt; mkdir a.txt; touch a.txt/x",
    "pipes": "rm a.txt .gitignore; mkfifo a.txt .gitignore src/.gitignore p; touch src/new",
    "commits": "echo x > a.txt; git commit -qam x; git checkout -qb other; git config core.pager untrusted",
    "no git": "rm -rf .git; ln -s src .git",
    "everything deleted": "rm -rf .git .gitignore *",
    "hard link": "ln a.txt hard-link; echo x >> hard-link",
    "deep nesting": DEEP_NESTING_SCRIPT,
}


@pytest.mark.parametrize("modification", MODIFICATION_SCRIPTS)
@pytest.mark.parametrize("same_process", [True, False])
def test_reused_slot_contains_only_requested_tree(
    checkouts, trees, state_directory, base_tree, workspace, modification, same_process
):
    with checkouts.acquire(base_tree, workspace=workspace) as first:
        inodes = [os.stat(directory).st_ino for directory in (first.path, first.scratch)]
        git_files = read_directory(first.path / ".git")
        run_shell(first.scratch, "mkdir d; touch d/f; chmod 0 d .")
        run_shell(first.path, MODIFICATION_SCRIPTS[modification])
        first.inspect("write")
    second_checkouts = (
        checkouts if same_process else Checkouts(Trees(trees.store, state_directory), state_directory)
    )
    with second_checkouts.acquire(base_tree, workspace=workspace) as second:
        assert [os.stat(directory).st_ino for directory in (second.path, second.scratch)] == inodes
        assert read_directory(second.path) == read_tree(trees, base_tree)
        assert read_directory(second.path / ".git") == git_files
        assert not os.listdir(second.scratch)
        assert (second.path / "src/deep").stat().st_mode & 0o777 == 0o755
        assert second.inspect("read")[:3] == (base_tree, [], None)


def test_cleanup_never_follows_symlinks(run_attempt, checkouts, base_tree, workspace, tmp_path):
    outside = write_files(tmp_path / "outside", {"b.py": "user", "deep/c.py": "user"})
    inspection = run_attempt(base_tree, f"rm -r src; ln -s {outside} src; ln -s {outside} more")
    assert inspection.paths == ["more", "src", "src/b.py", "src/deep/c.py"]
    for tree in (base_tree, inspection.tree, base_tree):
        checkouts.acquire(tree, workspace=workspace).release()
    assert read_directory(outside) == {"b.py": "user", "deep/c.py": "user"}


def test_change_records_edits_deletions_modes_and_symlinks(edit_tree, trees, base_tree):
    script = r"printf '\r\n\0' > a.txt; rm lines; chmod +x src/b.py; ln -s a.txt link; : > ':(top)*'"
    changes = {change.path: change for change in trees.list_pending_changes(edit_tree(base_tree, script))}
    assert list(changes) == [":(top)*", "a.txt", "lines", "link", "src/b.py"]
    assert (changes["a.txt"].before, changes["a.txt"].after) == (
        digest_bytes(b"a\n"),
        digest_bytes(b"\r\n\0"),
    )
    assert changes["lines"].after is None
    assert (changes["link"].after, changes["link"].after_mode) == (digest_bytes(b"a.txt"), "120000")
    assert (changes["src/b.py"].before_mode, changes["src/b.py"].after_mode) == ("100644", "100755")


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS takes only UTF-8 names")
def test_change_records_non_utf8_file_name(edit_tree, trees, base_tree):
    [change] = trees.list_pending_changes(edit_tree(base_tree, r"""touch "$(printf 'caf\351\nx')" """))
    assert change.raw_path == b"caf\xe9\nx"


def test_change_preserves_owner_only_mode(edit_tree, trees, workspace):
    run_shell(workspace, "chmod 600 a.txt lines")
    tree = edit_tree(trees.take_snapshot(workspace), "echo new > t; mv t a.txt; mv lines renamed")
    assert {trees.get_files(tree)[name][1] for name in (b"a.txt", b"renamed")} == {"100600"}


def test_rewrite_with_identical_content_is_not_recorded(run_attempt, base_tree):
    script = "cp a.txt t; mv t a.txt; touch lines; git commit -q --allow-empty -m x"
    assert run_attempt(base_tree, script)[:3] == (base_tree, [], None)


def test_change_omits_ignored_files_excluded_globs_and_git_directories(run_attempt, base_tree):
    script = """mkdir -p build n/.git .GIT .tool cache
        touch build/o x.log n/.git/config .GIT/x .tool/s n/kept
        echo '*' > cache/.gitignore; touch cache/x; mkfifo pipe"""
    assert run_attempt(base_tree, script, excluded_globs=[".tool/**"]).paths == ["n/kept"]


def test_change_includes_tracked_ignored_file(run_attempt, edit_tree, trees, workspace):
    run_shell(workspace, "mkdir build; echo 1 > build/kept; git add -f build/kept")
    base = trees.take_snapshot(workspace)
    assert run_attempt(base, "echo 2 > build/kept; touch build/other").paths == ["build/kept"]
    assert run_attempt(edit_tree(base, "rm -r build"), "mkdir build; touch build/kept build/x").paths == [
        "build/kept"
    ]


def test_read_access_allows_new_files_but_not_modifications(run_attempt, base_tree):
    assert run_attempt(base_tree, "touch new a.txt", "read")[:3] == (base_tree, [], None)
    tree, paths, violation, *_ = run_attempt(base_tree, "echo x > a.txt; rm src/b.py; chmod +x lines", "read")
    assert (tree, paths, violation.code) == (base_tree, ["a.txt", "lines", "src/b.py"], "WORKSPACE_VIOLATION")
    assert "a.txt, lines, src/b.py" in violation.message


def test_write_access_enforces_limits(run_attempt, base_tree):
    script = "touch src/.new top; rm a.txt"
    assert run_attempt(base_tree, script, writes=["src/**"]).violation.message.endswith(": a.txt, top")
    assert "3 files" in run_attempt(base_tree, script, max_files=2).violation.message
    assert run_attempt(base_tree, script, writes=["src/**", "*"], max_files=3).violation is None
    assert "a.txt" in run_attempt(base_tree, "rm a.txt; mkfifo a.txt").violation.message


def test_excessive_nesting_is_violation(run_attempt, base_tree):
    assert "too deep: dd/dd/" in run_attempt(base_tree, DEEP_NESTING_SCRIPT).violation.message
    assert run_attempt(base_tree, "test ! -e dd").violation is None


def test_git_hooks_and_filters_configured_by_attempt_never_run(edit_tree, base_tree, tmp_path):
    marker = tmp_path / "ran"
    script = f"""mkdir .git/hooks; printf '#!/bin/sh\ntouch {marker}' > .git/hooks/post-index-change
        chmod +x .git/hooks/*; git config core.fsmonitor 'touch {marker}'
        git config filter.x.clean 'touch {marker}'
        echo '* filter=x' > .gitattributes; echo '*' > .git/info/exclude"""
    tree = edit_tree(base_tree, script)
    assert tree != base_tree
    edit_tree(tree, "echo x > a.txt; git status; git add -A")
    assert not marker.exists()


def test_checkout_without_tree_is_empty(checkouts):
    for _ in range(2):
        with checkouts.acquire(None, workspace=None) as checkout:
            assert not os.listdir(checkout.path)
            run_shell(checkout.path, "touch leftover")
            assert checkout.inspect("none")[:3] == (None, [], None)


def test_clean_slot_is_reused_without_subprocess_or_fsync(checkouts, base_tree, workspace, monkeypatch):
    checkouts.acquire(base_tree, workspace=workspace).release()
    monkeypatch.delattr(subprocess, "run")
    monkeypatch.delattr(os, "fsync")
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        assert checkout.inspect("write")[:3] == (base_tree, [], None)


def test_parallel_attempts_succeed_with_stale_git_locks(edit_tree, trees, workspace):
    run_shell(workspace, "touch .git/index.lock .git/config.lock")
    before = read_directory(workspace / ".git")
    base = trees.take_snapshot(workspace)
    with ThreadPoolExecutor(12) as pool:
        results = list(
            pool.map(lambda n: edit_tree(base, f"echo {n} > f{n}; git add -A; git commit -qm x"), range(12))
        )
    assert {change.path for change in trees.list_pending_changes(trees.merge(results))} == {
        f"f{n}" for n in range(12)
    }
    assert read_directory(workspace / ".git") == before


def test_slot_is_locked_across_processes_until_holder_exits(
    checkouts, trees, state_directory, base_tree, workspace
):
    program = f"""
from pathlib import Path
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.local import LocalStore
from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.change import Tree
state_directory = StateDirectory(Path({str(state_directory.root)!r}))
checkouts = Checkouts(Trees(LocalStore(Path({str(trees.store.root)!r})), state_directory), state_directory)
checkout = checkouts.acquire(Tree(snapshot={base_tree.snapshot!r}), workspace=Path({str(workspace)!r}))
(checkout.path / "a.txt").write_text("half done")
print(checkout.path, flush=True)
input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as holder:
        locked_path = holder.stdout.readline().strip()
        with checkouts.acquire(base_tree, workspace=workspace) as other:
            assert str(other.path) != locked_path
        holder.kill()
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        assert str(checkout.path) == locked_path
        assert read_directory(checkout.path) == read_tree(trees, base_tree)


@pytest.mark.parametrize("path", [b"../out", b"/abs", b"x/.GIT/config", b"a.txt/x", b"link/x"])
def test_invalid_change_cannot_write_outside_checkout(checkouts, trees, base_tree, workspace, tmp_path, path):
    outside = tmp_path / "outside"
    outside.mkdir()
    change = {b"link": (trees.store.put(bytes(outside)), "120000"), path: (trees.store.put(b"x"), "100644")}
    invalid_tree = base_tree.model_copy(update={"change": trees.store.put(encode_files("change", change))})
    with pytest.raises(SealrunError, match=r"forbidden path|conflicts with an existing path"):
        checkouts.acquire(invalid_tree, workspace=workspace)
    assert not os.listdir(outside)
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        assert read_directory(checkout.path) == read_tree(trees, base_tree)


def test_object_of_wrong_kind_is_rejected(trees, base_tree):
    invalid_tree = base_tree.model_copy(update={"change": trees.store.put(indexes.encode_index("lineage"))})
    with pytest.raises(SealrunError, match="is not a change"):
        trees.get_files(invalid_tree)


def test_gc_deletes_only_old_free_slots(checkouts, base_tree, workspace):
    acquired = checkouts.acquire(base_tree, workspace=workspace)
    with checkouts.acquire(base_tree, workspace=workspace) as released:
        pass
    now = datetime.now(UTC)
    assert checkouts.collect_garbage(now - timedelta(hours=1)) == (0, 0)
    dry_run_result = checkouts.collect_garbage(now + timedelta(hours=1), dry_run=True)
    assert dry_run_result[0] == 1 and released.path.exists()
    assert checkouts.collect_garbage(now + timedelta(hours=1)) == dry_run_result
    assert acquired.path.exists() and not released.path.exists()
    acquired.release()


def test_gc_retains_repository_cache_until_its_pool_is_idle(checkouts, base_tree, workspace):
    cutoff = datetime.now(UTC) + timedelta(hours=1)
    with checkouts.acquire(base_tree, workspace=workspace) as checkout:
        cache_directory = checkout.tool_caches.slot.repository_cache
        write_files(cache_directory, {"tools/download": "content"})
        assert checkouts.collect_garbage(cutoff) == (0, 0)
        assert (cache_directory / "tools/download").read_text() == "content"
    assert checkouts.collect_garbage(cutoff)[0] == 2
    assert not cache_directory.exists()


def test_slot_is_usable_after_gc_of_previous_tree(
    edit_tree, checkouts, trees, state_directory, base_tree, workspace
):
    checkouts.acquire(edit_tree(base_tree, "touch new"), workspace=workspace).release()
    trees.store.collect_garbage(set(), datetime.now(UTC) + timedelta(hours=1))
    restarted = Trees(trees.store, state_directory)
    tree = restarted.take_snapshot(workspace)
    with Checkouts(restarted, state_directory).acquire(tree, workspace=workspace) as checkout:
        assert read_directory(checkout.path) == read_directory(workspace)


@pytest.mark.parametrize("seed", range(4))
def test_checkout_and_tree_match_after_random_edits(checkouts, trees, base_tree, workspace, seed):
    rng, stored_trees = random.Random(seed), [base_tree]
    steps = [
        "echo {n} > {p}",
        "rm -rf {p}",
        "mkdir -p {p}",
        "mv {p} {q}",
        "ln -s nowhere/{q} {p}",
        "chmod +x {p}",
    ]

    def generate_path():
        return "/".join(rng.choices(["src", "deep", "a.txt"], k=rng.randint(1, 3)))

    for n in range(25):
        tree = rng.choice(stored_trees)
        with checkouts.acquire(tree, workspace=workspace) as checkout:
            assert read_directory(checkout.path) == read_tree(trees, tree)
            script = [
                rng.choice(steps).format(n=n, p=generate_path(), q=generate_path()) + " || :"
                for _ in range(6)
            ]
            run_shell(checkout.path, "\n".join(script))
            expected_files = {
                name: text for name, text in read_directory(checkout.path).items() if text is not None
            }
            stored_trees.append(checkout.inspect("write").tree)
        assert read_tree(trees, stored_trees[-1]) == expected_files


@pytest.mark.skipif(sys.platform != "linux", reason="needs a tmpfs")
def test_mmap_write_on_tmpfs_is_detected_and_reverted(workspace):
    write_files(workspace, {"build/out": "shared"})
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        state_directory = StateDirectory(Path(directory))
        trees = Trees(LocalStore(state_directory.ensure_subdirectory("store")), state_directory)
        checkouts, base_tree = Checkouts(trees, state_directory), trees.take_snapshot(workspace)
        with checkouts.acquire(base_tree, workspace=workspace) as checkout:
            for name in ("a.txt", "build/out"):
                with open(checkout.path / name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
                    mapping[0] += 1
            assert checkout.inspect("read").paths == ["a.txt"]
        with checkouts.acquire(base_tree, workspace=workspace) as checkout:
            assert read_directory(checkout.path) == read_directory(workspace)


def test_share_fails_on_worker_without_workspace(checkouts, base_tree):
    with pytest.raises(SealrunError, match="use 'setup'"):
        checkouts.acquire(base_tree, workspace=None, options=ShareOptions(share=("build",)))
