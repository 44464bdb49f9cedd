import os

import pytest

from sealrun.adapters.apply.writer import Writer
from sealrun.adapters.diffs.review import review_file
from sealrun.adapters.filesystem import syscalls
from sealrun.contracts.digests import digest_bytes
from support.apply_harness import (
    SimulatedCrash,
    assert_applied,
    get_outcomes,
    intercept_call,
    normalize_files,
    raise_crash,
    read_inode_signatures,
    write_files,
)

THREE_FILE_EDITS = {"a.txt": b"A\n", "b.txt": b"B\n", "c.txt": b"C\n"}


def crash_during_apply(harness, monkeypatch, edits=THREE_FILE_EDITS, **callbacks):
    digest = harness.propose(edits)
    intercept_call(monkeypatch, Writer, "_replace", **callbacks or {"after": raise_crash})
    with pytest.raises(SimulatedCrash):
        harness.apply(digest)
    return digest


def apply_with_mismatch(harness, monkeypatch):
    digest = harness.propose(THREE_FILE_EDITS)
    intercept_call(
        monkeypatch,
        Writer,
        "_replace",
        after=lambda: (harness.directory / "b.txt").write_bytes(b"other\n"),
        call_number=2,
    )
    return digest, harness.apply(digest)


def test_apply_fsyncs_in_write_ahead_order(apply_harness, monkeypatch):
    digest, events = apply_harness.propose({"a.txt": b"A\n"}), []
    fsync, rename, exchange = os.fsync, syscalls.rename_no_replace, syscalls.exchange_entries
    monkeypatch.setattr(os, "fsync", lambda fd: (events.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(
        syscalls, "rename_no_replace", lambda a, b: (events.append(b[1].decode()), rename(a, b))
    )
    monkeypatch.setattr(
        syscalls, "exchange_entries", lambda *entries: events.append("write") or exchange(*entries)
    )
    assert_applied(apply_harness.apply(digest))

    journal_directory = next(apply_harness.state_directory.root.rglob("intent")).parent
    file, directory_inode, journal_inode = (
        path.stat().st_ino
        for path in (apply_harness.directory / "a.txt", apply_harness.directory, journal_directory)
    )
    backup, intent = ((journal_directory / name).stat().st_ino for name in ("originals", "intent"))
    remaining = iter(events)
    expected_order = [
        backup,
        file,
        directory_inode,
        intent,
        "intent",
        journal_inode,
        "write",
        directory_inode,
        "result",
        journal_inode,
    ]
    assert all(event in remaining for event in expected_order)


def test_read_back_mismatch_stops_before_next_write(apply_harness, monkeypatch):
    _, applied = apply_with_mismatch(apply_harness, monkeypatch)
    assert get_outcomes(applied) == {"a.txt": "verified", "b.txt": "mismatch", "c.txt": "untouched"}
    assert applied.failure is None
    assert applied.targets[1].after == digest_bytes(b"other\n")
    stored_mismatch = apply_harness.store.get_json(applied.mismatch.digest)
    assert stored_mismatch["files"][0]["before"] == digest_bytes(b"other\n")
    (hunk,) = review_file(apply_harness.store, applied.mismatch.files[0]).hunks
    assert [line.text for line in hunk.lines] == ["other", "B"]
    assert apply_harness.read_files() == normalize_files(
        {"a.txt": b"A\n", "b.txt": b"other\n", "c.txt": b"c\n"}
    )


def test_mismatch_persists_after_manual_write_of_approved_content(apply_harness, monkeypatch):
    digest, first = apply_with_mismatch(apply_harness, monkeypatch)
    write_files(apply_harness.directory, {"b.txt": b"B\n"})
    assert apply_harness.apply(digest) == apply_harness.apply(digest, digest) == first
    assert_applied(apply_harness.apply(digest, first.mismatch.digest))
    assert apply_harness.read_files() == normalize_files(THREE_FILE_EDITS)


def test_approved_mismatch_backs_up_actual_content_and_permits_one_write(apply_harness, monkeypatch):
    before = apply_harness.read_files()
    digest, first = apply_with_mismatch(apply_harness, monkeypatch)
    written_signature = read_inode_signatures(apply_harness.directory)[b"a.txt"]

    second = apply_harness.apply(digest, first.mismatch.digest)

    assert_applied(second)
    assert apply_harness.read_files() == normalize_files(THREE_FILE_EDITS)
    assert read_inode_signatures(apply_harness.directory)[b"a.txt"] == written_signature
    assert any(
        b"other\n" in path.read_bytes() for path in apply_harness.state_directory.root.rglob("originals")
    )
    write_files(apply_harness.directory, {"b.txt": b"other\n"})
    assert apply_harness.apply(digest, first.mismatch.digest) == second
    assert apply_harness.read_files()[b"b.txt"][0] == b"other\n"
    write_files(apply_harness.directory, {"b.txt": b"B\n"})
    apply_harness.restore()
    assert apply_harness.read_files() == before


def test_repeated_identical_mismatch_needs_new_decision(apply_harness, monkeypatch):
    digest, first = apply_with_mismatch(apply_harness, monkeypatch)
    intercept_call(
        monkeypatch,
        Writer,
        "_replace",
        after=lambda: (apply_harness.directory / "b.txt").write_bytes(b"other\n"),
    )
    second = apply_harness.apply(digest, first.mismatch.digest)
    assert second.mismatch.files == first.mismatch.files
    assert apply_harness.apply(digest, first.mismatch.digest) == second != first


def test_approved_mismatch_covers_only_displayed_content(apply_harness, monkeypatch):
    digest, first = apply_with_mismatch(apply_harness, monkeypatch)
    write_files(apply_harness.directory, {"b.txt": b"newer\n"})
    second = apply_harness.apply(digest, first.mismatch.digest)
    assert (second.failure.code, second.targets) == ("STALE", first.targets)
    assert apply_harness.read_files()[b"b.txt"][0] == b"newer\n"


def test_missing_file_at_read_back_fails_without_mismatch(apply_harness, monkeypatch):
    before, digest = apply_harness.read_files(), apply_harness.propose(THREE_FILE_EDITS)
    intercept_call(monkeypatch, Writer, "_replace", after=(apply_harness.directory / "a.txt").unlink)
    applied = apply_harness.apply(digest)
    assert applied.mismatch is None and "a.txt" in applied.failure.message
    assert get_outcomes(applied) == {"b.txt": "untouched", "c.txt": "untouched"}
    apply_harness.restore()
    assert apply_harness.read_files() == before


def test_recovery_preserves_first_action_id(apply_harness, monkeypatch):
    applied = apply_harness.apply(crash_during_apply(apply_harness, monkeypatch), action_id="action-2")
    assert_applied(applied)
    assert {target.action_id for target in applied.targets} == {"action-1"}


@pytest.mark.parametrize(
    ("edit", "when", "actual_content"),
    [
        (b"A\n", "after", b"other\n"),
        (b"A\n", "after", b"a\n"),
        (b"A\n", "after", b"A\n"),
        (b"A\n", "before", b"A\n"),
        (None, "after", b"a\n"),
    ],
    ids=[
        "different content",
        "old content rewritten",
        "copy of new content",
        "new content without rename",
        "deleted file recreated",
    ],
)
def test_unexpected_inode_signature_is_mismatch(apply_harness, monkeypatch, edit, when, actual_content):
    digest = crash_during_apply(apply_harness, monkeypatch, {"a.txt": edit}, **{when: raise_crash})
    (apply_harness.directory / "copy").write_bytes(actual_content)
    (apply_harness.directory / "copy").chmod(0o644)
    (apply_harness.directory / "copy").rename(apply_harness.directory / "a.txt")
    user_signature = read_inode_signatures(apply_harness.directory)[b"a.txt"]
    assert apply_harness.apply(digest).mismatch
    assert read_inode_signatures(apply_harness.directory)[b"a.txt"] == user_signature
    assert len(apply_harness.read_files()) == 3


def test_missing_staged_file_is_mismatch(apply_harness, monkeypatch):
    digest = crash_during_apply(apply_harness, monkeypatch)
    for staged in apply_harness.directory.glob(".sealrun-*"):
        staged.unlink()
    applied = apply_harness.apply(digest)
    assert get_outcomes(applied) == {"a.txt": "verified", "b.txt": "mismatch", "c.txt": "mismatch"}
    assert_applied(apply_harness.apply(digest, applied.mismatch.digest))
    assert apply_harness.read_files() == normalize_files(THREE_FILE_EDITS)


def test_edit_after_crash_stops_recovery_before_any_write(apply_harness, monkeypatch):
    digest = crash_during_apply(apply_harness, monkeypatch)
    write_files(apply_harness.directory, {"c.txt": b"user"})
    applied = apply_harness.apply(digest)
    assert applied.failure.code == "STALE"
    assert get_outcomes(applied) == {"a.txt": "verified", "b.txt": "untouched", "c.txt": "untouched"}


def test_recovery_restores_displaced_edit(apply_harness, monkeypatch, rename_mode):
    digest = crash_during_apply(
        apply_harness,
        monkeypatch,
        before=lambda: write_files(apply_harness.directory, {"a.txt": b"user"}),
        after=raise_crash,
    )
    assert apply_harness.apply(digest).failure.code == "STALE"
    assert apply_harness.read_files() == normalize_files({"a.txt": b"user", "b.txt": b"b\n", "c.txt": b"c\n"})


def test_recovery_excludes_staged_files_from_new_sources(apply_harness, monkeypatch):
    digest = apply_harness.propose(THREE_FILE_EDITS, source_globs=["**"])
    intercept_call(monkeypatch, Writer, "_replace", after=raise_crash)
    with pytest.raises(SimulatedCrash):
        apply_harness.apply(digest)
    assert_applied(apply_harness.apply(digest))


def test_other_run_can_apply_before_crashed_run_recovers(apply_harness, monkeypatch):
    digest = crash_during_apply(apply_harness, monkeypatch)
    apply_harness.propose_and_apply({"d.txt": b"d"}, run="r2")
    assert_applied(apply_harness.apply(digest))
    assert apply_harness.read_files() == normalize_files(THREE_FILE_EDITS | {"d.txt": b"d"})


def test_approval_is_not_reusable_after_restore(apply_harness):
    before, digest = apply_harness.read_files(), apply_harness.propose_and_apply(THREE_FILE_EDITS)
    apply_harness.restore()
    assert "restored" in apply_harness.apply(digest).failure.message
    assert apply_harness.read_files() == before


@pytest.mark.parametrize("restored", [False, True])
def test_reset_with_different_approval_reports_mismatch(apply_harness, restored):
    second_digest = apply_harness.propose({"d.txt": b"second"})
    apply_harness.propose_and_apply(THREE_FILE_EDITS)
    if restored:
        apply_harness.restore()
    before = read_inode_signatures(apply_harness.directory)

    applied = apply_harness.apply(second_digest)

    assert applied.mismatch and apply_harness.apply(second_digest) == applied
    assert read_inode_signatures(apply_harness.directory) == before
    assert_applied(apply_harness.apply(second_digest, applied.mismatch.digest))
    assert apply_harness.read_files()[b"d.txt"][0] == b"second"


def test_reset_during_apply_interrupts_first_write(apply_harness, monkeypatch):
    second_digest = apply_harness.propose({"d.txt": b"second"})
    first = crash_during_apply(apply_harness, monkeypatch)
    assert apply_harness.apply(second_digest).mismatch
    assert apply_harness.apply(first).failure.code == "INTERRUPTED"
    assert apply_harness.read_files() == normalize_files({"a.txt": b"A\n", "b.txt": b"b\n", "c.txt": b"c\n"})


@pytest.mark.parametrize("overrides", [{"round": 2}, {"node": "ok2"}, {"execution": "e2"}])
def test_different_round_node_or_execution_applies_without_mismatch(apply_harness, overrides):
    apply_harness.propose_and_apply({"a.txt": b"A\n"})
    apply_harness.propose_and_apply({"a.txt": b"AA\n"}, **overrides)
    assert apply_harness.read_files()[b"a.txt"][0] == b"AA\n"


def test_corrupt_journal_entry_stops_recovery(apply_harness, monkeypatch):
    digest = crash_during_apply(apply_harness, monkeypatch)
    entry_path = next(apply_harness.state_directory.root.rglob("plan"))
    entry_path.write_bytes(entry_path.read_bytes().replace(b"b.txt", b"x.txt"))
    assert "damaged" in apply_harness.apply(digest).failure.message
    assert apply_harness.read_files()[b"b.txt"][0] == b"b\n"
