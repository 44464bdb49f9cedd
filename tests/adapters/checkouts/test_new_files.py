"""Which new files are part of a change, and how the others are reported."""

import pytest

from support.workspaces import read_tree, run_shell


def test_write_access_reports_new_ignored_paths(run_attempt, base_tree):
    inspection = run_attempt(base_tree, "mkdir -p build/x new; touch build/x/o new/a new/a.log")
    assert inspection[1:] == (["new/a"], None, [b"build", b"new/a.log"], [])


def test_read_access_reports_dropped_files(run_attempt, base_tree):
    script = "mkdir snapshots .tool; touch snapshots/a.snap x.log .tool/state; git add snapshots"
    inspection = run_attempt(base_tree, script, "read", excluded_globs=[".tool/**"])
    assert inspection == (base_tree, [], None, [], ["snapshots/a.snap"])


def test_read_access_tolerates_excessive_nesting(run_attempt, base_tree):
    assert run_attempt(base_tree, f"mkdir -p {'d/' * 120}", "read") == (base_tree, [], None, [], ["d"])


def test_read_access_violation_includes_paths_and_hint(run_attempt, base_tree):
    message = run_attempt(base_tree, "echo x > a.txt", "read").violation.message
    assert "a.txt" in message and "'access: write'" in message


@pytest.mark.parametrize(
    "conversion",
    [":", "git update-index --index-version 4", "git update-index --split-index", "git add -N .gitignore"],
)
def test_change_includes_staged_ignored_files(trees, run_attempt, workspace, conversion):
    run_shell(workspace, "mkdir build; echo x > build/x.c; git add -f build; git commit -qm vendor")
    script = f"""touch forced.log unstaged.log other.log build/other; git add -f forced.log unstaged.log
        git config splitIndex.maxPercentChange 100; {conversion}
        git mv build/x.c build/y.c; git rm -q --cached unstaged.log"""
    inspection = run_attempt(trees.take_snapshot(workspace), script)
    assert inspection.paths == ["build/x.c", "build/y.c", "forced.log"]
    assert inspection.ignored_paths == [b"build/other", b"other.log", b"unstaged.log"]


def test_force_added_file_persists_across_nodes_and_merges(trees, edit_tree, base_tree):
    forced = edit_tree(base_tree, "mkdir -p build/a; echo 1 > build/a/f; git add -f build")
    merged = trees.merge([edit_tree(forced, "echo 2 >> build/a/f"), edit_tree(base_tree, "touch other")])
    assert read_tree(trees, edit_tree(merged, "touch last"))["build/a/f"] == "1\n2\n"


@pytest.mark.parametrize(
    "corruption_script",
    [
        "rm index; mkfifo index",
        "rm index; mkdir index",
        "rm index; ln -s /dev/zero index",
        "head -c 100 index > cut; mv cut index",
        r"printf 'DIRC\0\0\0\4\377\377\377\377' > index; dd of=index bs=1 seek=200000000 count=0",
        "dd of=index bs=1 seek=100000000000 count=0",
        "git update-index --split-index; for f in sharedindex.*; do rm $f; mkfifo $f; done",
        "cd ..; mv .git build; ln -s build .git",
    ],
)
def test_corrupt_index_is_treated_as_empty(run_attempt, base_tree, corruption_script):
    inspection = run_attempt(base_tree, f"touch new x.log; git add -f x.log; cd .git; {corruption_script}")
    assert inspection.violation is None
    assert "new" in inspection.paths and "x.log" not in inspection.paths
