import io
import random

import pytest

from sealrun.adapters.diffs.hunks import compute_hunks
from sealrun.adapters.diffs.patch import write_patch
from support.apply_harness import (
    ALL_KINDS_EDITS,
    ALL_KINDS_FILES,
    ApplyHarness,
    apply_edits,
    mask_untracked_mode_bits,
    normalize_files,
    run_git,
)


def build_patch(harness, edits):
    output = io.BytesIO()
    write_patch(harness.store, harness.build_changes(edits), output)
    return output.getvalue()


@pytest.mark.parametrize("in_repository", [False, True])
def test_git_applies_patch_of_all_change_kinds(tmp_path, in_repository):
    harness = ApplyHarness(tmp_path, ALL_KINDS_FILES)
    if in_repository:
        run_git(harness.directory, "init")
    patch = build_patch(harness, ALL_KINDS_EDITS)
    patch.decode()
    run_git(harness.directory, "apply", stdin=patch)
    assert mask_untracked_mode_bits(harness.read_files()) == mask_untracked_mode_bits(
        apply_edits(ALL_KINDS_FILES, ALL_KINDS_EDITS)
    )


def test_oversized_file_uses_reversible_binary_patch(tmp_path):
    old, new = (
        {"big": b"line\n" * 900_000 + random.Random(n).randbytes(5000).hex().encode()} for n in (1, 2)
    )
    harness = ApplyHarness(tmp_path, old)
    patch = build_patch(harness, new)
    run_git(harness.directory, "apply", stdin=patch)
    assert mask_untracked_mode_bits(harness.read_files()) == mask_untracked_mode_bits(normalize_files(new))
    run_git(harness.directory, "apply", "-R", stdin=patch)
    assert mask_untracked_mode_bits(harness.read_files()) == mask_untracked_mode_bits(normalize_files(old))


def test_text_edit_produces_unified_diff(apply_harness):
    assert build_patch(apply_harness, {"a.txt": b"a\nmore\n"}).endswith(
        b"--- a/a.txt\n+++ b/a.txt\n@@ -1,1 +1,2 @@\n a\n+more\n"
    )


def apply_hunks(old, new):
    lines, position, changed_line_count = [], 0, 0
    for block in (block for hunk in compute_hunks(old, new) for block in hunk):
        assert block.old.start >= position
        lines += old[position : block.old.start]
        assert len(lines) == block.new.start
        lines += [old[n] for n in block.old] if block.is_equal else [new[n] for n in block.new]
        position = block.old.stop
        changed_line_count += 0 if block.is_equal else len(block.old) + len(block.new)
    return lines + old[position:], changed_line_count


def test_hunks_transform_old_lines_into_new_lines():
    rng = random.Random(1)
    for _ in range(1500):
        alphabet = range(rng.choice([1, 2, 5, 40]))
        old, new = (rng.choices(alphabet, k=rng.randint(0, 40)) for _ in range(2))
        assert apply_hunks(old, new)[0] == new


def test_diff_is_minimal_for_few_edits_in_repeated_lines():
    old = [n % 7 for n in range(5000)]
    new = [*old[:100], 3, *old[100:2500], *old[2501:4900], 3, *old[4900:]]
    assert apply_hunks(old, new) == (new, 3)


def test_diff_is_correct_above_cost_limit():
    rng = random.Random(2)
    old, new = (rng.choices(range(3), k=100_000) for _ in range(2))
    assert apply_hunks(old, new)[0] == new
