"""ApplyHarness: a workspace, a store and a state directory, with helpers that build approved changes."""

import os
import stat
import subprocess
from datetime import UTC, datetime

from sealrun.adapters.apply.executor import apply_change
from sealrun.adapters.apply.restore import restore_run
from sealrun.adapters.apply.subjects import save_subject
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.local import LocalStore
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.approval import Destination, RecordedDecision, Subject
from sealrun.contracts.change import FileChange, Tree
from sealrun.contracts.digests import digest_bytes

SYMLINK_MODE = 0o120000
EMPTY_DIGEST = digest_bytes(b"")


def make_symlink_entry(target):
    return target, SYMLINK_MODE


def normalize_files(files):
    """Map byte paths to (content, mode) or None. A `bytes` value means a file with mode 644."""
    return {os.fsencode(p): (v, 0o644) if isinstance(v, bytes) else v for p, v in files.items()}


def apply_edits(files, edits):
    return {path: entry for path, entry in (normalize_files(files) | normalize_files(edits)).items() if entry}


def write_files(directory, files):
    for path, (data, mode) in normalize_files(files).items():
        absolute_path = os.path.join(bytes(directory), path)
        os.makedirs(os.path.dirname(absolute_path), exist_ok=True)
        if os.path.lexists(absolute_path):
            os.unlink(absolute_path)
        if mode == SYMLINK_MODE:
            os.symlink(data, absolute_path)
        else:
            with open(absolute_path, "wb") as file:
                file.write(data)
            os.chmod(absolute_path, mode)


def walk_entries(directory, prefix=b""):
    for entry in list(os.scandir(os.path.join(bytes(directory), prefix))):
        if entry.name != b".git":
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False):
                yield from walk_entries(directory, prefix + entry.name + b"/")


def read_files(directory):
    files = {}
    for path, entry in walk_entries(directory):
        if entry.is_symlink():
            files[path] = make_symlink_entry(os.readlink(entry.path))
        elif entry.is_file():
            with open(entry.path, "rb") as file:
                files[path] = file.read(), stat.S_IMODE(entry.stat().st_mode)
    return files


def read_directories(directory):
    return {
        p: stat.S_IMODE(e.stat().st_mode)
        for p, e in walk_entries(directory)
        if e.is_dir(follow_symlinks=False)
    }


def read_inode_signatures(directory):
    """Map each file to (inode, mtime), which changes on a rewrite even with the same content."""
    stat_results = {path: entry.stat(follow_symlinks=False) for path, entry in walk_entries(directory)}
    return {p: (s.st_ino, s.st_mtime_ns) for p, s in stat_results.items() if not stat.S_ISDIR(s.st_mode)}


def make_decision(digest, **fields):
    fields = {"decision": "approve", "route": "signal", "at": datetime.now(UTC)} | fields
    return RecordedDecision(digest=digest, **fields)


def run_git(directory, *args, stdin=b""):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
    result = subprocess.run(command, cwd=directory, env=env, input=stdin, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def commit_all(directory):
    run_git(directory, "init", "-b", "main")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-m", "Start")


class ApplyHarness:
    def __init__(self, root, files=None, directory=None):
        self.directory = directory or root / "workspace"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.state_directory = StateDirectory(root / "home")
        self.store = LocalStore(root / "store")
        write_files(self.directory, files or {})

    def read_files(self):
        return read_files(self.directory)

    def build_changes(self, edits):
        current_files, edits = self.read_files(), normalize_files(edits)
        pairs = {path: (current_files.get(path), after) for path, after in sorted(edits.items())}
        self.store.put_many([entry[0] for pair in pairs.values() for entry in pair if entry])
        return [
            FileChange.from_raw_path(path, *map(_to_file_version, pair))
            for path, pair in pairs.items()
            if pair[0] != pair[1]
        ]

    def build_subject(self, edits, *, source_globs=(), branch=None, **fields):
        changes, tree, sources = self.build_changes(edits), Tree(snapshot=EMPTY_DIGEST), ()
        if source_globs or branch:
            trees = Trees(self.store, self.state_directory)
            tree = trees.take_snapshot(self.directory)
            sources = trees.list_source_files(tree, source_globs)
            tree = trees.objects.apply_edits(
                tree, {path: _to_file_version(after) for path, after in normalize_files(edits).items()}
            )
        defaults = {
            "run": "r1",
            "execution": "e1",
            "node": "ok",
            "round": 1,
            "plan": EMPTY_DIGEST,
            "tree": tree,
        }
        defaults |= {
            "workspace": str(self.directory),
            "files": changes,
            "destination": branch or Destination(),
        }
        return Subject(**defaults | fields, source_globs=source_globs, sources=sources)

    def propose(self, edits, **fields):
        return save_subject(self.store, self.build_subject(edits, **fields))

    def apply(self, digest, *accepted_mismatches, decisions=None, action_id="action-1"):
        decisions = [make_decision(digest)] if decisions is None else decisions
        return apply_change(
            self.store,
            self.state_directory,
            digest,
            decisions,
            action_id=action_id,
            accepted_mismatches=accepted_mismatches,
        )

    def propose_and_apply(self, edits, **fields):
        digest = self.propose(edits, **fields)
        assert_applied(self.apply(digest))
        return digest

    def restore(self, run="r1", **options):
        return restore_run(self.state_directory, run, **options)


def _to_file_version(entry):
    return entry and (digest_bytes(entry[0]), "120000" if entry[1] == SYMLINK_MODE else f"100{entry[1]:03o}")


def assert_applied(applied):
    assert (applied.failure, applied.mismatch) == (None, None)
    assert all(target.outcome == "verified" for target in applied.targets)


def get_outcomes(applied):
    return {target.path: target.outcome for target in applied.targets}


def intercept_call(monkeypatch, owner, name, *, before=None, after=None, call_number=1):
    """Call `before` and `after` around call number `call_number` of `owner.name`. Return the call log."""
    original, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(args)
        is_selected_call = len(calls) == call_number
        if before and is_selected_call:
            before()
        result = original(*args, **kwargs)
        if after and is_selected_call:
            after()
        return result

    monkeypatch.setattr(owner, name, wrapper)
    return calls


class SimulatedCrash(BaseException):
    pass


def raise_crash():
    raise SimulatedCrash


ALL_KINDS_FILES = {
    "edited.txt": b"old\n",
    "deleted.txt": b"deleted\n",
    "private/only.key": (b"secret", 0o600),
    "script.sh": b"#!/bin/sh\n",
    "was-file": b"file",
    "was-directory/deep/x": b"x",
    "link": make_symlink_entry(b"edited.txt"),
    "was-link": make_symlink_entry(b"private"),
    "becomes-link": b"plain\n",
    "emptied": b"text\n",
    "was-empty": b"",
    "notes.txt": b"notes",
    "bom": b"\xef\xbb\xbfa\r\nb\nc\r",
    "latin-1": b"caf\xe9\n",
    "utf-16": "text\r\n".encode("utf-16"),
    "binary": bytes(range(256)) * 3,
    "no-newline": b"a\nb",
    "unrelated": b"unchanged",
}
ALL_KINDS_EDITS = {
    "edited.txt": b"new\n",
    "deleted.txt": None,
    "private/only.key": None,
    "script.sh": (b"#!/bin/sh\n", 0o755),
    "was-file": None,
    "was-file/in/side": b"inside",
    "was-directory/deep/x": None,
    "was-directory": b"now a file",
    "link": make_symlink_entry(b"/nowhere"),
    "was-link": None,
    "was-link/only.key": b"not through the link",
    "becomes-link": make_symlink_entry(b"unrelated"),
    "emptied": b"",
    "was-empty": None,
    "new/empty": b"",
    "bom": b"\xef\xbb\xbfA\r\nb\nc\r",
    "latin-1": b"caf\xe8\n",
    "utf-16": "next\r\n".encode("utf-16"),
    "binary": bytes(range(256)) * 2 + b"\0",
    "no-newline": b"a\nc",
    '-odd name\t"\\\n*é': b"-- a\n++ b\n\\ c\r\n",
    "n" * 255: b"long",
}


def mask_untracked_mode_bits(files):
    return {path: (data, mode & 0o170100) for path, (data, mode) in files.items()}
