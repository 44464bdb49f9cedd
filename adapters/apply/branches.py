"""Commit an approved change to a new branch, without modifying the user's working tree, index or HEAD."""

import os
import shlex
import tempfile
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path

from sealrun.adapters.apply.commit_contents import CommitContents
from sealrun.adapters.apply.git_objects import list_git_files, quote_path
from sealrun.adapters.apply.steps import FileVersion
from sealrun.adapters.filesystem.paths import format_paths
from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.git import run_git
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.objects import TreeObjects
from sealrun.adapters.trees.repository import GitState
from sealrun.contracts.approval import Subject
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError

TRAILER = "Sealrun-Digest"
_GIT_OPTIONS = (
    *("-c", "core.fsync=loose-object,reference"),
    *("-c", "core.fsyncMethod=batch"),
    *("-c", "core.bigFileThreshold=16m"),
    *("-c", "core.splitIndex=false"),
    *("-c", "core.sparseCheckout=false"),
    *("-c", "i18n.commitEncoding=UTF-8"),
    "--no-replace-objects",
)
_FALLBACK_IDENTITY = ("-c", "user.name=Sealrun", "-c", "user.email=sealrun@localhost")


def format_deletion_command(workspace: str, branch: str) -> str:
    return shlex.join(["git", "-C", workspace, "branch", "-D", branch])


def has_digest_trailer(directory: Path, commit: str, digest: str) -> bool:
    message = run_git(["cat-file", "commit", commit], cwd=directory, check=False).stdout
    return message.endswith(f"\n{TRAILER}: {digest}\n".encode())


class Branch:
    """Creates the commit and the branch. The parent is HEAD at snapshot time, on which the checks ran."""

    def __init__(
        self, store: Store, subject: Subject, digest: str, environment: Mapping[str, str] | None = None
    ) -> None:
        assert subject.destination and subject.destination.branch
        self._store, self._subject, self._digest = store, subject, digest
        self._name, self._message = subject.destination.branch, subject.destination.message
        self._ref = f"refs/heads/{self._name}"
        self._directory, self._environment = Path(subject.workspace), environment

    def check(self) -> None:
        self._contents.compute_edits()
        self._get_validated_tip()

    def create_commit(self, state_directory: StateDirectory) -> str:
        edits, tip = self._contents.compute_edits(), self._get_validated_tip()
        scratch_parent = state_directory.ensure_subdirectory(Subdirectory.SCRATCH)
        with tempfile.TemporaryDirectory(dir=scratch_parent) as scratch:
            tree = self._write_tree(Path(scratch), edits)
        if tip:
            if self._run_git("rev-parse", f"{tip}^{{tree}}") != tree:
                raise self._build_conflict_error()
            return tip
        identity = run_git(
            ["var", "GIT_COMMITTER_IDENT"],
            cwd=self._directory,
            check=False,
            caller_environment=self._environment,
        )
        has_identity = identity.returncode == 0
        parent = ("-p", self._git_state.head) if self._git_state.head else ()
        text = (self._message or "").replace("\0", "").strip()
        text = text or f"Apply run {escape_unprintable(self._subject.run)}"
        message = f"{text}\n\n{TRAILER}: {self._digest}\n".encode(errors="backslashreplace")
        return self._run_git(
            *(() if has_identity else _FALLBACK_IDENTITY), "commit-tree", *parent, tree, stdin=message
        )

    def publish(self, commit: str) -> None:
        """Create the branch atomically at `commit`, unless a previous try already added `commit` to it."""
        if not self._contains_commit(commit):
            self._get_validated_tip()
            self._run_git("update-ref", "--no-deref", "-m", "sealrun: apply", self._ref, commit, "")

    def _contains_commit(self, commit: str) -> bool:
        arguments = ["merge-base", "--is-ancestor", commit, self._ref]
        return run_git(arguments, cwd=self._directory, check=False).returncode == 0

    @cached_property
    def _git_state(self) -> GitState:
        git_state_digest = TreeObjects(self._store).get_snapshot(self._subject.tree.snapshot).repository
        if not git_state_digest:
            message = (
                f"{self._directory} is not in a git repository, so it has no branches: use `apply: {{}}`"
            )
            raise SealrunError("BAD_INPUT", message)
        return GitState.decode(self._store.get(git_state_digest))

    @cached_property
    def _contents(self) -> CommitContents:
        return CommitContents(self._store, self._subject, self._git_state)

    def _get_validated_tip(self) -> str | None:
        """Return the branch's tip, or None if it does not exist.

        Raise if the name is invalid, conflicts with another branch, or the tip lacks this digest's trailer.
        """
        is_simple_name = (
            escape_unprintable(self._name) == self._name
            and self._name not in ("HEAD", "@")
            and self._name[0] != "-"
        )
        if (
            not is_simple_name
            or run_git(["check-ref-format", self._ref], cwd=self._directory, check=False).returncode
        ):
            raise SealrunError(
                "BAD_INPUT", f"'{escape_unprintable(self._name)}' is not a valid name for a git branch"
            )
        listing = self._run_git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
        tips = dict(line.split(" ") for line in listing.split("\n") if line)
        if tip := tips.get(self._ref):
            if not has_digest_trailer(self._directory, tip, self._digest):
                raise self._build_conflict_error()
            return tip
        current = run_git(["symbolic-ref", "-q", "HEAD"], cwd=self._directory, check=False).stdout
        for ref in (*tips, os.fsdecode(current).strip()):
            if f"{ref}/".startswith(f"{self._ref}/") or self._ref.startswith(f"{ref}/"):
                raise self._build_conflict_error(ref.removeprefix("refs/heads/"))
        return None

    def _build_conflict_error(self, existing_branch: str | None = None) -> SealrunError:
        conflict = (
            f"conflicts with the branch {escape_unprintable(existing_branch)}"
            if existing_branch and existing_branch != self._name
            else "already exists"
        )
        return SealrunError(
            "CONFLICT", f"the branch {self._name} {conflict}: choose another name, or delete it"
        )

    def _write_tree(self, scratch: Path, edits: dict[bytes, FileVersion | None]) -> str:
        digests = sorted({version.digest for version in edits.values() if version})
        blob_ids = self._write_blobs(scratch, digests)
        expected_files = self._contents.apply_edits(edits, blob_ids)
        index_environment = {"GIT_INDEX_FILE": str(scratch / "index")}
        entries = b"".join(
            f"{mode} {blob_id}\t".encode() + path + b"\0" for path, (blob_id, mode) in expected_files.items()
        )
        repository_root = Path(self._run_git("rev-parse", "--show-toplevel"))
        run_with_index = partial(run_git, cwd=repository_root, extra_variables=index_environment)
        run_with_index([*_GIT_OPTIONS, "update-index", "-z", "--index-info"], stdin=entries)
        tree = run_with_index([*_GIT_OPTIONS, "write-tree", "--missing-ok"]).stdout.decode().strip()
        # `git update-index` skips a path that it considers invalid, and only prints a warning.
        differences = list_git_files(repository_root, tree).items() ^ expected_files.items()
        if skipped_paths := {path for path, _ in differences}:
            raise SealrunError(
                "BAD_INPUT", f"git cannot commit these paths as approved: {format_paths(skipped_paths)}"
            )
        return tree

    def _write_blobs(self, scratch: Path, digests: list[str]) -> dict[str, str]:
        for index, digest in enumerate(digests):
            with (scratch / str(index)).open("wb") as file:
                file.writelines(self._store.iter_chunks(digest))
        names = b"".join(quote_path(bytes(scratch / str(index))) + b"\n" for index in range(len(digests)))
        output = self._run_git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=names)
        return dict(zip(digests, output.split(), strict=True))

    def _run_git(self, *args: str, stdin: bytes = b"") -> str:
        result = run_git(
            [*_GIT_OPTIONS, *args], cwd=self._directory, stdin=stdin, caller_environment=self._environment
        )
        return os.fsdecode(result.stdout).removesuffix("\n")
