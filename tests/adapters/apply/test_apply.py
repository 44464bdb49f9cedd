import errno
import os
import shutil
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sealrun.adapters.apply import preparation, workspace
from sealrun.adapters.apply.journal import Journal
from sealrun.adapters.apply.workspace import Workspace
from sealrun.adapters.apply.writer import Writer
from sealrun.adapters.filesystem import syscalls
from sealrun.contracts.change import FileChange
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError
from support.apply_harness import (
    ALL_KINDS_EDITS,
    ALL_KINDS_FILES,
    ApplyHarness,
    apply_edits,
    assert_applied,
    get_outcomes,
    intercept_call,
    make_decision,
    make_symlink_entry,
    normalize_files,
    read_directories,
    read_inode_signatures,
    write_files,
)
from support.crash_injection import run_in_child

THREE_FILE_EDITS = {"a.txt": b"A\n", "b.txt": b"B\n", "c.txt": b"C\n"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_apply_and_restore_round_trip_all_change_kinds(tmp_path, rename_mode):
    harness = ApplyHarness(tmp_path, ALL_KINDS_FILES)
    (harness.directory / "private").chmod(0o700)
    (harness.directory / "was-directory/empty").mkdir()
    (harness.directory / "new").mkdir()
    directories = read_directories(harness.directory)

    applied = harness.apply(harness.propose(ALL_KINDS_EDITS))

    assert_applied(applied)
    assert harness.read_files() == apply_edits(ALL_KINDS_FILES, ALL_KINDS_EDITS)
    assert not (harness.directory / "private").exists()
    expected = {
        path: entry and digest_bytes(entry[0]) for path, entry in normalize_files(ALL_KINDS_EDITS).items()
    }
    assert {target.path.encode(): target.after for target in applied.targets} == expected
    shutil.rmtree(harness.store.root)
    harness.restore()
    assert harness.read_files() == normalize_files(ALL_KINDS_FILES)
    assert read_directories(harness.directory) == directories


@linux_only
def test_apply_writes_non_utf8_file_name(apply_harness):
    applied = apply_harness.apply(apply_harness.propose({b"d\xff/\xfe": b"x"}))
    assert get_outcomes(applied) == {"d\\xff/\\xfe": "verified"}
    assert apply_harness.read_files()[b"d\xff/\xfe"][0] == b"x"
    assert apply_harness.restore().restored == ("d\\xff/\\xfe",)


def test_apply_writes_many_files_in_batches(tmp_path, monkeypatch):
    harness = ApplyHarness(tmp_path, {f"d{n % 20}/{n}": b"old" for n in range(100)})
    edits = {f"d{n % 20}/{n}": b"%d" % n for n in range(100)}
    checks = intercept_call(monkeypatch, Writer, "_check_batch")
    harness.propose_and_apply(edits)
    assert harness.read_files() == normalize_files(edits)
    assert len(checks) == 25


def test_apply_of_empty_change_succeeds(apply_harness):
    assert_applied(apply_harness.apply(apply_harness.propose({})))


def test_apply_is_idempotent(apply_harness):
    digest = apply_harness.propose(THREE_FILE_EDITS)
    first = apply_harness.apply(digest)
    write_files(apply_harness.directory, {"a.txt": b"a\n"})
    before = read_inode_signatures(apply_harness.directory)
    assert apply_harness.apply(digest, action_id="action-2") == first
    assert read_inode_signatures(apply_harness.directory) == before


@pytest.mark.parametrize(
    ("fields", "make_decisions"),
    [
        ({}, lambda d: []),
        ({}, lambda d: [make_decision(digest_bytes(b"another"))]),
        ({}, lambda d: [make_decision(d), make_decision(d, decision="deny", actor="b")]),
        ({"quorum": 2}, lambda d: [make_decision(d, actor="a"), make_decision(d, actor="a")]),
        ({"approvers": {"a": "ssh-ed25519 AAAA"}}, lambda d: [make_decision(d, actor="a", signer="a")]),
        ({"approvers": {"a": "ssh-ed25519 AAAA"}}, lambda d: [make_decision(d, route="rule")]),
        ({"destination": None}, lambda d: [make_decision(d)]),
    ],
)
def test_apply_is_denied_without_sufficient_approval(apply_harness, fields, make_decisions):
    before, digest = apply_harness.read_files(), apply_harness.propose(THREE_FILE_EDITS, **fields)
    assert apply_harness.apply(digest, decisions=make_decisions(digest)).failure.code == "DENIED"
    assert apply_harness.read_files() == before


@pytest.mark.parametrize("decision_fields", [[{"actor": "a"}, {"actor": "b"}], [{"route": "rule"}]])
def test_apply_accepts_quorum_or_rule_approval(apply_harness, decision_fields):
    digest = apply_harness.propose(THREE_FILE_EDITS, quorum=2)
    assert_applied(
        apply_harness.apply(digest, decisions=[make_decision(digest, **fields) for fields in decision_fields])
    )


def test_apply_accepts_declared_rule_when_approvers_are_set(apply_harness):
    digest = apply_harness.propose(
        THREE_FILE_EDITS, approvers={"a": "ssh-ed25519 AAAA"}, rule="inputs.trusted"
    )
    assert_applied(apply_harness.apply(digest, decisions=[make_decision(digest, route="rule")]))


def test_failure_message_truncates_long_path_list(apply_harness):
    state = apply_harness.store.put(b"x"), "100644"
    files = [FileChange.from_raw_path(b"%0198d" % n, state, None) for n in range(1500)]
    failure = apply_harness.apply(apply_harness.propose({}, files=files)).failure
    assert failure.message.endswith("0999 and 500 more")


def test_stale_apply_lists_all_modified_paths_and_writes_nothing(apply_harness):
    digest = apply_harness.propose({"a.txt": b"A\n", "b.txt": b"B\n", "new.txt": b"n", "c.txt": None})
    stat_result = (apply_harness.directory / "a.txt").stat()
    (apply_harness.directory / "a.txt").write_bytes(b"x\n")
    os.utime(apply_harness.directory / "a.txt", ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    write_files(apply_harness.directory, {"new.txt": b"user", "c.txt": b"user"})
    before = read_inode_signatures(apply_harness.directory)

    applied = apply_harness.apply(digest)

    assert applied.failure.code == "STALE"
    assert applied.failure.message.endswith(": a.txt, c.txt, new.txt")
    assert set(get_outcomes(applied).values()) == {"untouched"}
    assert read_inode_signatures(apply_harness.directory) == before


def test_apply_ignores_unrelated_edit(apply_harness):
    digest = apply_harness.propose({"a.txt": b"A\n"})
    write_files(apply_harness.directory, {"b.txt": b"user"})
    assert_applied(apply_harness.apply(digest))
    assert apply_harness.read_files()[b"b.txt"][0] == b"user"


def test_apply_is_stale_after_target_mode_change(apply_harness):
    digest = apply_harness.propose({"a.txt": b"A\n"})
    (apply_harness.directory / "a.txt").chmod(0o600)
    assert apply_harness.apply(digest).failure.code == "STALE"


def test_apply_is_stale_after_source_is_modified_deleted_or_added(apply_harness):
    digest = apply_harness.propose({"a.txt": b"A\n", "made.txt": b"m"}, source_globs=["*.txt"])
    write_files(apply_harness.directory, {"b.txt": b"user", "d.txt": b"new", "other.md": b"free"})
    (apply_harness.directory / "c.txt").unlink()
    assert apply_harness.apply(digest).failure.message.endswith(": b.txt, c.txt, d.txt")


def test_source_edit_between_writes_stops_remaining_writes(apply_harness, monkeypatch):
    digest = apply_harness.propose({"a.txt": b"A\n", "b.txt": b"B\n"}, source_globs=["**"])
    intercept_call(
        monkeypatch,
        Writer,
        "_replace",
        after=lambda: write_files(apply_harness.directory, {"c.txt": b"user"}),
    )
    applied = apply_harness.apply(digest)
    assert applied.failure.code == "STALE" and "c.txt" in applied.failure.message
    assert get_outcomes(applied) == {"a.txt": "verified", "b.txt": "untouched"}
    assert apply_harness.restore().restored == ("a.txt",)


@pytest.mark.parametrize("edit", [b"B\n", None], ids=["edit", "deletion"])
@pytest.mark.parametrize("in_place", [True, False])
def test_apply_preserves_edit_between_check_and_rename(
    apply_harness, monkeypatch, rename_mode, edit, in_place
):
    def edit_concurrently():
        if not in_place:
            (apply_harness.directory / "b.txt").unlink()
        (apply_harness.directory / "b.txt").write_bytes(b"user")

    digest = apply_harness.propose({"a.txt": b"A\n", "b.txt": edit, "c.txt": None})
    intercept_call(monkeypatch, Writer, "_replace", before=edit_concurrently, call_number=2)
    applied = apply_harness.apply(digest)
    assert applied.failure.code == "STALE" and "b.txt" in applied.failure.message
    assert get_outcomes(applied) == {"a.txt": "verified", "b.txt": "untouched", "c.txt": "untouched"}
    assert {p: e[0] for p, e in apply_harness.read_files().items()} == {
        b"a.txt": b"A\n",
        b"b.txt": b"user",
        b"c.txt": b"c\n",
    }


def test_apply_preserves_file_created_before_rename(apply_harness, monkeypatch, rename_mode):
    digest = apply_harness.propose({"new": b"ours"})
    intercept_call(
        monkeypatch, Writer, "_replace", before=lambda: write_files(apply_harness.directory, {"new": b"user"})
    )
    assert apply_harness.apply(digest).failure.code == "STALE"
    assert apply_harness.read_files()[b"new"][0] == b"user"


def test_apply_saves_write_to_open_handle_of_replaced_file(apply_harness, monkeypatch):
    digest = apply_harness.propose(THREE_FILE_EDITS)
    with open(apply_harness.directory / "a.txt", "ab", buffering=0) as open_file:
        intercept_call(
            monkeypatch, Writer, "_replace", after=lambda: open_file.write(b"late\n"), call_number=3
        )
        applied = apply_harness.apply(digest)
    (rescued,) = apply_harness.directory.glob("a.txt.rescued-*")
    assert rescued.read_bytes() == b"a\nlate\n"
    assert applied.failure.code == "STALE" and rescued.name in applied.failure.message


@pytest.mark.parametrize(
    "path",
    [
        "../out",
        "/abs",
        "d/../../out",
        "./a",
        "d//a",
        "",
        ".git/x",
        "d/.GIT/x",
        ".g\u200cit/x",
        "d/.git",
        "n" * 256,
    ],
)
def test_apply_rejects_path_outside_workspace_or_in_git_directory(apply_harness, path):
    before = apply_harness.read_files()
    file = FileChange.from_raw_path(path.encode(), None, (apply_harness.store.put(b"x"), "100644"))
    assert apply_harness.apply(apply_harness.propose({}, files=[file])).failure.code == "WORKSPACE_VIOLATION"
    assert apply_harness.read_files() == before


def test_apply_rejects_display_path_that_differs_from_raw_path(apply_harness):
    (file,) = apply_harness.build_changes({"real": b"x"})
    disguised = file.model_copy(update={"path": "displayed", "path_base64": "cmVhbA=="})
    failure = apply_harness.apply(apply_harness.propose({}, files=[disguised])).failure
    assert failure.code == "WORKSPACE_VIOLATION"


def test_apply_rejects_path_through_symlink_in_same_change(apply_harness, tmp_path):
    digest = apply_harness.propose({"link": make_symlink_entry(bytes(tmp_path)), "link/out": b"x"})
    assert apply_harness.apply(digest).failure.code == "WORKSPACE_VIOLATION"


@pytest.mark.parametrize("during_write", [False, True])
def test_apply_does_not_follow_symlink_that_replaced_directory(tmp_path, monkeypatch, during_write):
    harness, outside = ApplyHarness(tmp_path, {"d/1": b"1", "d/2": b"2"}), tmp_path / "outside"

    def replace_with_symlink():
        (harness.directory / "d").rename(outside)
        (harness.directory / "d").symlink_to(outside)

    digest = harness.propose({"d/1": b"one", "d/2": b"two"})
    if during_write:
        intercept_call(monkeypatch, Writer, "_write", after=replace_with_symlink)
    else:
        replace_with_symlink()
    assert harness.apply(digest).failure.code == "STALE"
    assert (outside / "2").read_bytes() == b"2"


def test_apply_does_not_modify_external_hard_link(apply_harness, tmp_path):
    os.link(apply_harness.directory / "a.txt", tmp_path / "hard-link")
    apply_harness.propose_and_apply({"a.txt": b"A\n"})
    assert (tmp_path / "hard-link").read_bytes() == b"a\n"


def test_apply_does_not_replace_nonempty_directory_with_file(tmp_path):
    harness = ApplyHarness(tmp_path, {"d/tracked": b"t", "d/cache/ignored": b"i"})
    failure = harness.apply(harness.propose({"d/tracked": None, "d": b"file"})).failure
    assert failure.code == "STALE" and failure.message.endswith("d/cache/ignored")
    assert len(harness.read_files()) == 2


def test_fifo_at_target_is_stale_and_does_not_block(apply_harness):
    digest = apply_harness.propose({"pipe": b"x"})
    os.mkfifo(apply_harness.directory / "pipe")
    assert apply_harness.apply(digest).failure.code == "STALE"


@linux_only
def test_case_only_rename_succeeds_on_case_sensitive_file_system(tmp_path):
    harness = ApplyHarness(tmp_path, {"notes.txt": b"old"})
    harness.propose_and_apply({"notes.txt": None, "Notes.txt": b"new"})
    assert harness.read_files() == normalize_files({"Notes.txt": b"new"})


def test_case_only_rename_fails_on_case_insensitive_file_system(tmp_path, monkeypatch):
    harness, resolve_entry = ApplyHarness(tmp_path, {"notes.txt": b"old"}), Workspace.resolve_entry
    digest = harness.propose({"notes.txt": None, "Notes.txt": b"new"})
    monkeypatch.setattr(Workspace, "resolve_entry", lambda self, path: resolve_entry(self, path.lower()))
    assert "ignores case" in harness.apply(digest).failure.message
    assert harness.read_files() == normalize_files({"notes.txt": b"old"})


def test_staged_copy_and_backup_of_private_file_are_private(tmp_path, monkeypatch):
    harness, modes = ApplyHarness(tmp_path, {"key": (b"old", 0o600)}), []
    intercept_call(
        monkeypatch,
        preparation,
        "_write_file",
        after=lambda: modes.extend(m for _, m in harness.read_files().values()),
    )
    harness.propose_and_apply({"key": (b"new", 0o600)})
    assert modes == [0o600, 0o600]
    assert harness.read_files() == {b"key": (b"new", 0o600)}
    assert (harness.state_directory.root / "backups").stat().st_mode & 0o077 == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_apply_as_root_preserves_owners_and_inherits_directory_owner(apply_harness):
    def get_owners(*paths):
        return [
            ((apply_harness.directory / path).stat().st_uid, (apply_harness.directory / path).stat().st_gid)
            for path in paths
        ]

    os.chown(apply_harness.directory, 1200, 1201)
    os.chown(apply_harness.directory / "a.txt", 1300, 1301)
    os.chown(apply_harness.directory / "b.txt", 1400, 1401)
    apply_harness.propose_and_apply({"a.txt": b"A", "b.txt": None, "d/new": b"n"})
    assert get_owners("a.txt", "d", "d/new") == [(1300, 1301), (1200, 1201), (1200, 1201)]
    apply_harness.restore()
    assert get_owners("a.txt", "b.txt") == [(1300, 1301), (1400, 1401)]


@linux_only
def test_apply_preserves_acl(apply_harness):
    uid = os.getuid()
    rules = [(1, 6, -1), (2, 4, uid), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    try:
        os.setxattr(apply_harness.directory / "a.txt", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no ACLs")
    apply_harness.propose_and_apply({"a.txt": (b"A", 0o640)})
    assert os.getxattr(apply_harness.directory / "a.txt", "system.posix_acl_access") == acl


def test_apply_rejects_corrupt_store_object(apply_harness):
    before, digest = apply_harness.read_files(), apply_harness.propose(THREE_FILE_EDITS)
    stored = Path(apply_harness.store.get_path(digest_bytes(b"C\n")))
    stored.unlink()
    stored.write_bytes(b"X\n")
    assert "corrupt" in apply_harness.apply(digest).failure.message
    assert apply_harness.read_files() == before


def test_store_outage_raises_and_retry_succeeds(apply_harness, monkeypatch):
    def raise_outage():
        raise SealrunError("TRANSIENT", "the store is down")

    before, digest = apply_harness.read_files(), apply_harness.propose(THREE_FILE_EDITS)
    intercept_call(monkeypatch, apply_harness.store, "iter_chunks", before=raise_outage, call_number=3)
    with pytest.raises(SealrunError, match="down"):
        apply_harness.apply(digest)
    assert apply_harness.read_files() == before
    assert_applied(apply_harness.apply(digest))


@pytest.mark.parametrize(
    ("owner", "name"), [(preparation, "_verify_and_back_up"), (preparation, "_stage_all")]
)
def test_corrupt_backup_stops_apply(apply_harness, monkeypatch, owner, name):
    before, digest = apply_harness.read_files(), apply_harness.propose(THREE_FILE_EDITS)
    intercept_call(
        monkeypatch,
        owner,
        name,
        after=lambda: next(apply_harness.state_directory.root.rglob("originals")).write_bytes(b"corrupt"),
    )
    assert "backup" in apply_harness.apply(digest).failure.message
    assert apply_harness.read_files() == before


def test_apply_rejects_modified_staged_file(apply_harness, monkeypatch):
    digest = apply_harness.propose({"a.txt": b"A\n"})
    intercept_call(
        monkeypatch,
        Writer,
        "start",
        before=lambda: next(apply_harness.directory.glob(".sealrun-*")).write_bytes(b"X\n"),
    )
    assert apply_harness.apply(digest).failure.code == "STALE"
    assert apply_harness.read_files()[b"a.txt"][0] == b"a\n"


def make_os_error_raiser(code):
    def fail():
        raise OSError(code, os.strerror(code))

    return fail


def test_error_before_rename_fails_permanently(apply_harness, monkeypatch):
    digest = apply_harness.propose(THREE_FILE_EDITS)
    intercept_call(monkeypatch, Writer, "_replace", before=make_os_error_raiser(errno.EIO), call_number=2)
    applied = apply_harness.apply(digest)
    assert "b.txt" in applied.failure.message
    assert get_outcomes(applied) == {"a.txt": "verified", "b.txt": "untouched", "c.txt": "untouched"}
    assert apply_harness.apply(digest) == applied


def test_error_after_rename_is_resolved_by_read_back(apply_harness, monkeypatch):
    renames = intercept_call(
        monkeypatch, Writer, "_replace", after=make_os_error_raiser(errno.EIO), call_number=2
    )
    apply_harness.propose_and_apply(THREE_FILE_EDITS)
    assert len(renames) == 3


def test_failure_to_journal_result_is_transient(apply_harness, monkeypatch):
    digest = apply_harness.propose(THREE_FILE_EDITS)
    intercept_call(monkeypatch, Journal, "write", before=make_os_error_raiser(errno.ENOSPC), call_number=4)
    with pytest.raises(SealrunError) as raised:
        apply_harness.apply(digest)
    assert raised.value.code == "TRANSIENT"
    renames = intercept_call(monkeypatch, Writer, "_replace")
    assert_applied(apply_harness.apply(digest))
    assert not renames


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_read_only_directory_is_detected_before_first_write(tmp_path):
    def apply_as_unprivileged_user():
        os.chdir(tmp_path)
        if os.geteuid() == 0:
            os.chroot(tmp_path)
            os.chown("/", 1200, 1200)
            os.setgid(1200)
            os.setuid(1200)
        harness = ApplyHarness(Path.cwd() / "run", {"a": b"a", "locked/b": b"b"})
        digest = harness.propose({"a": b"A", "locked/b": None})
        (harness.directory / "locked").chmod(0o555)
        assert "read-only directory: locked" in harness.apply(digest).failure.message
        assert harness.read_files() == normalize_files({"a": b"a", "locked/b": b"b"})
        (harness.directory / "locked").chmod(0o755)
        assert_applied(harness.apply(digest))

    warmup_harness = ApplyHarness(tmp_path / "warm")  # Trigger lazy imports now: they fail after the chroot.
    assert warmup_harness.apply(warmup_harness.propose({"x": b"x"}), decisions=[]).failure
    warmup_harness.propose_and_apply({"x": b"x"})
    assert os.waitpid(run_in_child(apply_as_unprivileged_user), 0)[1] == 0


FULL_DISK_SCRIPT = """
import sys
from pathlib import Path
from support.apply_harness import ApplyHarness, assert_applied, read_directories

root, tmpfs = map(Path, sys.argv[1:3])
workspace = tmpfs / "w" if sys.argv[3] == "workspace" else None
harness = ApplyHarness(root, {"a": b"a", "big": bytes(300_000)}, workspace)
if sys.argv[3] == "state":
    harness.state_directory = type(harness.state_directory)(tmpfs / "home")
before = harness.read_files()
digest = harness.propose({"a": b"A", "big": None, "new/big": b"1" * 300_000})
(tmpfs / "filler").write_bytes(bytes(500_000 if sys.argv[3] == "workspace" else 900_000))
assert "No space left" in harness.apply(digest).failure.message
assert (harness.read_files(), read_directories(harness.directory)) == (before, {})
(tmpfs / "filler").unlink()
assert_applied(harness.apply(digest))
"""


@linux_only
@pytest.mark.parametrize("disk", ["workspace", "state"])
def test_full_disk_is_detected_before_first_write(tmp_path, disk):
    mount_point = tmp_path / "small"
    mount_point.mkdir()
    mount_script = 'mount -t tmpfs -o size=1m tmpfs "$0" && "$@"'
    mount_command = ["unshare", "-rm", "sh", "-c", mount_script, mount_point]
    if (
        not shutil.which("unshare")
        or subprocess.run([*mount_command, "true"], capture_output=True).returncode
    ):
        pytest.skip("cannot mount a small file system here")
    command = [*mount_command, sys.executable, "-c", FULL_DISK_SCRIPT, tmp_path, mount_point, disk]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_concurrent_applies_yield_one_success_and_one_stale(apply_harness):
    versions = [dict.fromkeys(THREE_FILE_EDITS, name.encode()) for name in ("r1", "r2")]
    digests = [apply_harness.propose(edits, run=f"r{n}") for n, edits in enumerate(versions)]
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda digest: (barrier.wait(), apply_harness.apply(digest))[1], digests))
    (winner,) = [n for n, applied in enumerate(results) if not applied.failure]
    assert apply_harness.read_files() == normalize_files(versions[winner])
    assert set(get_outcomes(results[1 - winner]).values()) == {"untouched"}


def test_apply_times_out_when_workspace_is_locked(apply_harness, monkeypatch):
    monkeypatch.setattr(workspace, "LOCK_TIMEOUT_SECONDS", 0.05)
    digest = apply_harness.propose(THREE_FILE_EDITS)
    with Workspace(str(apply_harness.directory)) as other:
        other.lock()
        with pytest.raises(SealrunError, match="another process"):
            apply_harness.apply(digest)
    assert_applied(apply_harness.apply(digest))


def test_apply_succeeds_without_rename_flags_or_hard_links(apply_harness, monkeypatch):
    monkeypatch.setattr(syscalls, "_rename_with_flag", lambda *_: False)
    intercept_call(monkeypatch, os, "link", before=make_os_error_raiser(errno.EPERM))
    apply_harness.propose_and_apply(THREE_FILE_EDITS)
    assert apply_harness.read_files() == normalize_files(THREE_FILE_EDITS)


def test_state_directory_creation_failure_is_not_transient(apply_harness):
    before = apply_harness.read_files()
    apply_harness.state_directory.root.write_bytes(b"a file")
    failure = apply_harness.apply(apply_harness.propose(THREE_FILE_EDITS)).failure
    assert str(apply_harness.state_directory.root) in failure.message
    assert apply_harness.read_files() == before
