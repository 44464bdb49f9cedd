import itertools
import shutil
import sys

import pytest

from sealrun.contracts.failures import SealrunError
from support.apply_harness import (
    ApplyHarness,
    apply_edits,
    assert_applied,
    make_symlink_entry,
    normalize_files,
    read_directories,
    read_inode_signatures,
)
from support.crash_injection import kill_at_disk_write, kill_at_system_call

INITIAL_FILES = {
    "edit": b"old",
    "private/deleted": (b"key", 0o600),
    "file": b"f",
    "dir/x": b"x",
    "link": make_symlink_entry(b"edit"),
}
EDITS = {
    "edit": (b"new", 0o755),
    "private/deleted": None,
    "new/file": b"created",
    "file": None,
    "file/y": b"y",
    "dir/x": None,
    "dir": b"d",
    "link": make_symlink_entry(b"dir"),
}
OLD_FILES, NEW_FILES = normalize_files(INITIAL_FILES), apply_edits(INITIAL_FILES, EDITS)

SYSTEM_CALL_KILL_PARAM = pytest.param(
    kill_at_system_call,
    marks=[
        pytest.mark.slow,
        pytest.mark.timeout(900),
        pytest.mark.skipif(sys.platform != "linux", reason="ptrace"),
    ],
)
parametrize_kill_method = pytest.mark.parametrize("kill", [kill_at_disk_write, SYSTEM_CALL_KILL_PARAM])
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.usefixtures("no_fsync"),
]


def iter_killed_harnesses(root, kill, action, *, applied=False):
    """Yield a new workspace for each kill point, until `action` runs to completion."""
    digest = None
    for call_index in itertools.count():
        for name in ("workspace", "home"):
            shutil.rmtree(root / name, ignore_errors=True)
        harness = ApplyHarness(root, INITIAL_FILES)
        (harness.directory / "private").chmod(0o710)
        directories = read_directories(harness.directory)
        digest = digest or harness.propose(EDITS)
        if applied or not call_index:
            assert_applied(harness.apply(digest))  # Also triggers the lazy imports.
        if not applied and not call_index:
            harness.restore()
            shutil.rmtree(harness.state_directory.root)
        if not kill(call_index, lambda harness=harness, digest=digest: action(harness, digest)):
            assert call_index > 40
            return
        yield harness, digest, directories


def assert_files_are_old_or_new(harness, rename_mode="exchange"):
    files = harness.read_files()
    for path in OLD_FILES.keys() | NEW_FILES.keys():
        assert files.get(path) in (OLD_FILES.get(path), NEW_FILES.get(path)) or (
            rename_mode != "exchange" and path not in files
        )
    return files


@parametrize_kill_method
def test_killed_apply_resumes_without_rewriting_files(tmp_path, kill, rename_mode):
    written_counts = set()
    for harness, digest, directories in iter_killed_harnesses(tmp_path, kill, ApplyHarness.apply):
        files = assert_files_are_old_or_new(harness, rename_mode)
        written = {
            p: inode_signature
            for p, inode_signature in read_inode_signatures(harness.directory).items()
            if files[p] == NEW_FILES.get(p)
        }
        written_counts.add(len(written))

        assert_applied(harness.apply(digest))
        assert harness.read_files() == NEW_FILES
        assert written.items() <= read_inode_signatures(harness.directory).items()

        harness.restore()
        assert (harness.read_files(), read_directories(harness.directory)) == (OLD_FILES, directories)
    assert written_counts == set(range(len(NEW_FILES) + 1))


@parametrize_kill_method
def test_restore_undoes_killed_apply_without_resume(tmp_path, kill):
    for harness, digest, directories in iter_killed_harnesses(tmp_path, kill, ApplyHarness.apply):
        has_intent = any(harness.state_directory.root.rglob("intent"))
        try:
            harness.restore()
        except SealrunError as error:
            assert not has_intent and "no backup" in error.message
        assert (harness.read_files(), read_directories(harness.directory)) == (OLD_FILES, directories)
        if has_intent:
            assert harness.apply(digest).failure
            assert harness.read_files() == OLD_FILES


@parametrize_kill_method
def test_killed_restore_can_be_retried(tmp_path, kill):
    for harness, _, directories in iter_killed_harnesses(
        tmp_path, kill, lambda harness, _: harness.restore(), applied=True
    ):
        assert_files_are_old_or_new(harness)
        harness.restore()
        assert (harness.read_files(), read_directories(harness.directory)) == (OLD_FILES, directories)
