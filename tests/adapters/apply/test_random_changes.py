import io
import os
import random
import shutil

import pytest

from sealrun.adapters.apply.writer import Writer
from sealrun.adapters.diffs.patch import write_patch
from sealrun.contracts.failures import SealrunError
from support.apply_harness import (
    SYMLINK_MODE,
    ApplyHarness,
    SimulatedCrash,
    intercept_call,
    mask_untracked_mode_bits,
    raise_crash,
    read_directories,
    run_git,
    write_files,
)

pytestmark = pytest.mark.usefixtures("no_fsync")
ORIGINAL_REPLACE = Writer._replace
NAMES = [b"a", b"b", b"c d", "é".encode()]


def generate_path(rng):
    return b"/".join(rng.choices(NAMES, k=rng.randint(1, 3)))


def generate_entry(rng):
    if rng.random() < 0.2:
        return rng.choice([b"a", b"../b", b"nowhere"]), SYMLINK_MODE
    lines = rng.choices([b"x\n", b"y\n", b"z\r\n", b"\n", b"end", b"-- \n"], k=rng.randint(0, 20))
    return b"".join(lines) + rng.choice([b"", b"", b"\0\xff"]), rng.choice([0o644, 0o755, 0o600])


def mutate_files(rng, files, mutation_count):
    files = dict(files)
    for _ in range(mutation_count):
        path = rng.choice(sorted(files)) if files and rng.random() < 0.4 else generate_path(rng)
        files = {p: e for p, e in files.items() if not (p + b"/").startswith(path + b"/")}
        files = {p: e for p, e in files.items() if not path.startswith(p + b"/")}
        if rng.random() < 0.8:
            files[path] = generate_entry(rng)
    return files


def generate_scenario(tmp_path, rng):
    old = mutate_files(rng, {}, 12)
    new = mutate_files(rng, old, 6)
    return ApplyHarness(tmp_path, old), old, new, {path: new.get(path) for path in old.keys() | new.keys()}


def simulate_user_edit(harness, rng, paths, user_edits):
    """Write unique content, in place or by replacement, if a file can be created at the chosen path."""
    path = rng.choice(paths) if paths and rng.random() < 0.7 else generate_path(rng)
    absolute_path = harness.directory / os.fsdecode(path)
    if (
        user_edits
        or absolute_path.is_dir()
        or any(p.is_symlink() or p.is_file() for p in absolute_path.parents)
    ):
        return
    user_edits[path] = b"typed by the user %d" % rng.getrandbits(64)
    if absolute_path.is_file() and not absolute_path.is_symlink() and rng.random() < 0.5:
        absolute_path.write_bytes(user_edits[path])
    else:
        write_files(harness.directory, {path: user_edits[path]})


@pytest.mark.parametrize("seed", range(120))
def test_random_apply_succeeds_or_fails_without_losing_user_edits(tmp_path, monkeypatch, rename_mode, seed):
    rng, user_edits = random.Random(seed), {}
    harness, old, new, edits = generate_scenario(tmp_path, rng)
    directories, digest = read_directories(harness.directory), harness.propose(edits)

    def edit():
        simulate_user_edit(harness, rng, sorted(edits), user_edits)

    def matches_trees(*trees):
        files = harness.read_files()
        assert {path: files[path][0] for path in user_edits} == user_edits
        return all(
            any(files.get(p) == t.get(p) for t in trees) for p in (files.keys() | edits) - user_edits.keys()
        )

    edit_timing = rng.choice(["never", "early", "before", "after", "outage", "later"])
    if edit_timing == "early":
        edit()
    elif edit_timing in ("before", "after"):
        intercept_call(monkeypatch, Writer, "_replace", call_number=rng.randint(1, 4), **{edit_timing: edit})
    if edit_timing == "outage" or rng.random() < 0.4:
        intercept_call(
            monkeypatch,
            Writer,
            "_replace",
            call_number=rng.randint(1, 4),
            **{rng.choice(["before", "after"]): raise_crash},
        )
    try:
        applied = harness.apply(digest)
    except SimulatedCrash:
        if edit_timing == "outage":
            edit()
        applied = harness.apply(digest)
    monkeypatch.setattr(Writer, "_replace", ORIGINAL_REPLACE)

    if applied.failure or applied.mismatch:
        assert user_edits
        assert matches_trees(old) if edit_timing == "early" else matches_trees(old, new)
    else:
        assert matches_trees(new)
    if edit_timing == "later":
        edit()
    before = harness.read_files()
    try:
        harness.restore()
    except SealrunError as error:
        assert (user_edits or old == new) and error.code in ("STALE", "BAD_INPUT")
        assert harness.read_files() == before
    else:
        assert matches_trees(old)
        assert user_edits or read_directories(harness.directory) == directories


@pytest.mark.parametrize("seed", range(40))
def test_git_applies_patch_of_random_change(tmp_path, seed):
    harness, _, new, edits = generate_scenario(tmp_path, random.Random(seed))
    patch = io.BytesIO()
    write_patch(harness.store, harness.build_changes(edits), patch)
    shutil.rmtree(harness.store.root)
    run_git(harness.directory, "apply", "--allow-empty", stdin=patch.getvalue())
    assert mask_untracked_mode_bits(harness.read_files()) == mask_untracked_mode_bits(new)
