import itertools

import pytest

from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from support.workspaces import read_tree, run_shell


def format_replace_script(old, new):
    return f"sed 's/^{old}$/{new}/' lines > t; cat t > lines; rm t"


def read_joined_lines(trees, tree):
    return "".join(read_tree(trees, tree)["lines"].split())


def mark_applied(tree):
    return tree.model_copy(update={"written": tree.change})


def test_line_merge_is_order_independent(trees, edit_tree, base_tree):
    sides = [
        edit_tree(base_tree, script)
        for script in (
            format_replace_script(1, "a"),
            format_replace_script(5, "b") + "; chmod +x lines",
            format_replace_script(9, "c"),
        )
    ]
    [merged] = {trees.merge(order) for order in itertools.permutations([*sides, base_tree])}
    assert read_joined_lines(trees, merged) == "a234b678c"
    assert trees.get_files(merged)[b"lines"][1] == "100755"


def test_merge_preserves_line_endings_and_encodings(trees, edit_tree, workspace):
    run_shell(workspace, r"printf '\351\r\n2\n3\r\n4\n5' > mixed")
    base = trees.take_snapshot(workspace)
    left, right = (
        edit_tree(base, f"printf '{text}' > mixed")
        for text in (r"x\r\n2\n3\r\n4\n5", r"\351\r\n2\n3\r\n4\n\377")
    )
    assert trees.get_files(trees.merge([left, right]))[b"mixed"][0] == digest_bytes(b"x\r\n2\n3\r\n4\n\xff")


@pytest.mark.parametrize(
    ("left", "right", "path"),
    [
        (format_replace_script(1, "a"), format_replace_script(1, "b"), "lines"),
        ("rm a.txt", "echo x > a.txt", "a.txt"),
        ("echo 1 > new", "echo 2 > new", "new"),
        ("touch new", "mkdir new; touch new/x", "new"),
        ("rm -r src; ln -s /tmp src", "touch src/x", "src"),
        (r"printf '\0' >> lines", format_replace_script(1, "a"), "lines"),
    ],
)
def test_merge_conflict_error_includes_path(trees, edit_tree, base_tree, left, right, path):
    with pytest.raises(SealrunError, match=f"conflict in {path}:") as exc_info:
        trees.merge([edit_tree(base_tree, left), edit_tree(base_tree, right)])
    assert exc_info.value.code == "CONFLICT"


def test_merge_fast_forwards_to_descendant(trees, edit_tree, base_tree):
    first = edit_tree(base_tree, format_replace_script(1, "a"))
    reverted = edit_tree(first, format_replace_script("a", 1))
    assert reverted.id == base_tree.id
    assert trees.merge([first, base_tree, reverted]) == reverted


def test_diamond_merge_uses_common_ancestor(trees, edit_tree, base_tree):
    fork = edit_tree(base_tree, format_replace_script(1, "a") + "; touch made")
    merged = trees.merge(
        [
            edit_tree(fork, format_replace_script("a", "b") + "; rm made"),
            edit_tree(fork, format_replace_script(9, "z")),
        ]
    )
    assert read_joined_lines(trees, merged) == "b2345678z"
    assert b"made" not in trees.get_files(merged)


def test_criss_cross_merge_uses_merged_bases(trees, edit_tree, base_tree):
    left = edit_tree(base_tree, format_replace_script(1, "a"))
    right = edit_tree(base_tree, format_replace_script(9, "z"))
    first = edit_tree(trees.merge([edit_tree(left, "touch l"), right]), format_replace_script("z", 9))
    second = edit_tree(trees.merge([left, edit_tree(right, "touch r")]), format_replace_script("a", "b"))
    assert read_joined_lines(trees, trees.merge([first, second])) == "b23456789"


def test_merge_preserves_duplicate_edit_reverted_on_one_side(trees, edit_tree, base_tree):
    first = edit_tree(base_tree, format_replace_script(1, "a"))
    second = edit_tree(base_tree, format_replace_script(1, "a"))
    reverted = edit_tree(second, format_replace_script("a", 1))
    assert read_joined_lines(trees, trees.merge([first, reverted])) == "a23456789"


def test_pending_changes_exclude_applied_changes(trees, edit_tree, base_tree):
    tree = edit_tree(mark_applied(edit_tree(base_tree, "echo 1 > a.txt; touch x y")), "echo 2 > a.txt; rm x")
    first_digest, second_digest = digest_bytes(b"1\n"), digest_bytes(b"2\n")
    pending = [(change.path, change.before, change.after) for change in trees.list_pending_changes(tree)]
    assert pending == [("a.txt", first_digest, second_digest), ("x", digest_bytes(b""), None)]
    assert [(s.path, s.before, s.after) for s in trees.list_source_files(tree, ["*.txt"])] == [
        ("a.txt", first_digest, first_digest)
    ]


def test_merge_combines_parallel_applies_and_prefers_descendant(trees, edit_tree, base_tree):
    first = mark_applied(edit_tree(base_tree, "echo 1 > a.txt; touch x"))
    second = mark_applied(edit_tree(first, "echo 2 > a.txt; rm x"))
    for order in itertools.permutations(
        [edit_tree(first, "touch open"), second, mark_applied(edit_tree(base_tree, "touch y"))]
    ):
        assert [change.path for change in trees.list_pending_changes(trees.merge(order))] == ["open"]


def test_rebase_preserves_later_user_edits(trees, edit_tree, base_tree, workspace):
    tree = edit_tree(base_tree, format_replace_script(1, "a") + "; touch both")
    run_shell(workspace, format_replace_script(9, "z") + "; touch both user")
    rebased = trees.rebase(tree, trees.take_snapshot(workspace))
    assert read_joined_lines(trees, rebased) == "a2345678z"
    assert [(c.path, c.before) for c in trees.list_pending_changes(rebased)] == [
        ("lines", digest_bytes((workspace / "lines").read_bytes()))
    ]


def test_rebase_conflict_error_includes_paths(trees, edit_tree, base_tree, workspace):
    tree = edit_tree(base_tree, format_replace_script(1, "a") + "; touch new")
    run_shell(workspace, format_replace_script(1, "z") + "; mkdir new; touch new/x")
    with pytest.raises(SealrunError, match="later edits to lines, new:"):
        trees.rebase(tree, trees.take_snapshot(workspace))
