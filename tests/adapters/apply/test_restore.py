import pytest

from sealrun.adapters.apply.backups import list_backups, remove_backup
from sealrun.adapters.apply.writer import Writer
from sealrun.contracts.failures import SealrunError
from support.apply_harness import (
    ApplyHarness,
    SimulatedCrash,
    intercept_call,
    raise_crash,
    read_directories,
    read_inode_signatures,
    write_files,
)

EDITS = {"a.txt": b"A\n", "b.txt": None, "new/d.txt": b"d\n"}


def get_restore_error(harness, run="r1"):
    before = read_inode_signatures(harness.directory)
    with pytest.raises(SealrunError) as raised:
        harness.restore(run)
    assert read_inode_signatures(harness.directory) == before
    return raised.value


def test_restore_reports_paths_and_is_idempotent(apply_harness):
    before = apply_harness.read_files()
    apply_harness.propose_and_apply(EDITS)
    write_files(apply_harness.directory, {"b.txt": b"b\n"})
    first = apply_harness.restore()
    assert (first.restored, first.already_original) == (("a.txt", "new/d.txt"), ("b.txt",))
    assert (apply_harness.read_files(), read_directories(apply_harness.directory)) == (before, {})

    write_files(apply_harness.directory, {"a.txt": b"A\n"})
    (apply_harness.directory / "b.txt").unlink()
    user_files = apply_harness.read_files()
    assert apply_harness.restore().restored == ()
    assert apply_harness.read_files() == user_files


def test_restore_rejects_later_edits_with_paths(apply_harness):
    apply_harness.propose_and_apply(EDITS | {"c.txt": b"C\n"})
    write_files(apply_harness.directory, {"a.txt": b"user", "b.txt": b"user"})
    (apply_harness.directory / "new/d.txt").chmod(0o755)
    error = get_restore_error(apply_harness)
    assert error.code == "STALE" and ": a.txt, b.txt, new/d.txt;" in error.message


def test_keep_edited_skips_files_and_allows_later_restore(apply_harness):
    before = apply_harness.read_files()
    apply_harness.propose_and_apply(EDITS)
    write_files(apply_harness.directory, {"a.txt": b"user"})
    restored = apply_harness.restore(keep_edited=True)
    assert (restored.restored, restored.kept) == (("b.txt", "new/d.txt"), ("a.txt",))
    write_files(apply_harness.directory, {"a.txt": b"A\n"})
    apply_harness.restore()
    assert apply_harness.read_files() == before


def test_restore_preserves_user_file_in_created_directory(apply_harness):
    apply_harness.propose_and_apply(EDITS)
    write_files(apply_harness.directory, {"new/user": b"user"})
    apply_harness.restore()
    assert apply_harness.read_files()[b"new/user"][0] == b"user"


def test_restore_undoes_multiple_applies(apply_harness):
    before = apply_harness.read_files()
    apply_harness.propose_and_apply(EDITS)
    apply_harness.propose_and_apply(
        {"a.txt": None, "a.txt/x": b"x", "b.txt": b"again", "new/d.txt": b"D"}, node="ok2"
    )
    apply_harness.restore()
    assert (apply_harness.read_files(), read_directories(apply_harness.directory)) == (before, {})


def test_restore_rejects_edit_between_applies(apply_harness):
    apply_harness.propose_and_apply({"a.txt": b"A\n"})
    write_files(apply_harness.directory, {"a.txt": b"user"})
    apply_harness.propose_and_apply({"a.txt": b"AA\n"}, node="ok2")
    assert get_restore_error(apply_harness).code == "STALE"


def test_restore_preserves_concurrent_edit(apply_harness, monkeypatch):
    apply_harness.propose_and_apply(EDITS)
    intercept_call(
        monkeypatch,
        Writer,
        "_replace",
        before=lambda: write_files(apply_harness.directory, {"a.txt": b"user"}),
    )
    with pytest.raises(SealrunError, match=r"a\.txt"):
        apply_harness.restore()
    assert apply_harness.read_files()[b"a.txt"][0] == b"user"


def test_restore_undoes_only_last_execution_of_reused_run_id(apply_harness, tmp_path):
    other = ApplyHarness(tmp_path, {"x": b"x"}, tmp_path / "other")
    other.propose_and_apply({"x": b"X"})
    apply_harness.propose_and_apply({"a.txt": b"first"})
    apply_harness.propose_and_apply({"a.txt": b"second"}, execution="e2")
    for _ in range(2):
        assert apply_harness.restore().workspace == str(apply_harness.directory)
        assert (apply_harness.read_files()[b"a.txt"][0], other.read_files()[b"x"][0]) == (b"first", b"X")
    assert apply_harness.restore(workspace=str(other.directory)).restored == ("x",)


@pytest.mark.parametrize("run", ["unknown", "../r1", ""])
def test_restore_rejects_run_without_backup(apply_harness, run):
    apply_harness.propose_and_apply(EDITS)
    assert get_restore_error(apply_harness, run).code == "BAD_INPUT"


def test_restore_writes_nothing_from_corrupt_backup(apply_harness):
    apply_harness.propose_and_apply(EDITS)
    next(apply_harness.state_directory.root.rglob("originals")).write_bytes(b"a\nX\n")
    assert "b.txt" in get_restore_error(apply_harness).message


def test_approval_is_not_reusable_after_backup_removal(apply_harness):
    before, digest = apply_harness.read_files(), apply_harness.propose_and_apply(EDITS)
    (backup,) = list_backups(apply_harness.state_directory)
    assert (backup.run, backup.digest, backup.finished, backup.size) == ("r1", digest, True, 4)
    remove_backup(backup)
    assert list_backups(apply_harness.state_directory) == []
    assert "removed" in get_restore_error(apply_harness).message
    (apply_harness.directory / "new/d.txt").unlink()
    write_files(apply_harness.directory, before)
    apply_harness.apply(digest)
    assert apply_harness.read_files() == before


def test_remove_backup_rejects_unfinished_apply(apply_harness, monkeypatch):
    intercept_call(monkeypatch, Writer, "_replace", after=raise_crash)
    with pytest.raises(SimulatedCrash):
        apply_harness.propose_and_apply(EDITS)
    (backup,) = list_backups(apply_harness.state_directory)
    assert not backup.finished
    with pytest.raises(SealrunError, match="unfinished"):
        remove_backup(backup)
