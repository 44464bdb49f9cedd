"""The write-ahead journal of each apply and restore, stored with its backup in the state directory.

A journal is a directory of write-once entries. Each is durable before the work that it describes, in this
order: `head` (run and approval), `plan` (the steps and the index of the backup file `originals`), `intent`
(the inode signatures; no target changes before it), `result` and `closed` (no staged file remains).
"""

import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from sealrun.adapters.filesystem.atomic_write import open_atomic
from sealrun.adapters.filesystem.fsync import fsync_paths
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError

FORMAT_VERSION = 1
EntryName = Literal["head", "plan", "intent", "result", "mismatch", "closed"]


@dataclass(frozen=True, kw_only=True)
class JournalHeader:
    kind: Literal["apply", "branch", "restore"]
    run: str
    execution: str
    workspace: str
    digest: str = ""
    node: str = ""
    round: int = 0
    action_id: str = ""
    branch: str | None = None
    permit: str | None = None
    """The digest of the mismatch whose approval allowed this write."""
    kept: Sequence[str] = ()
    """The edited paths that a restore skipped."""
    at: float = field(default_factory=time.time)
    token: str = field(default_factory=lambda: secrets.token_hex(6))


@dataclass(frozen=True)
class Journal:
    directory: Path
    header: JournalHeader

    @classmethod
    def create(cls, state_directory: StateDirectory, header: JournalHeader) -> Self:
        run_directory = _get_run_directory(state_directory, header.run)
        run_directory.mkdir(mode=0o700, exist_ok=True)
        sequence_number = 1 + max((int(name[:8]) for name in _list_journal_names(run_directory)), default=0)
        journal = cls(run_directory / f"{sequence_number:08d}-{header.token}", header)
        journal.directory.mkdir(mode=0o700)
        try:
            journal.write("head", asdict(header))
            fsync_paths(journal.directory.parents[:3])
        except OSError:
            journal.delete()
            raise
        return journal

    @property
    def backup_path(self) -> Path:
        return self.directory / "originals"

    def has_entry(self, entry_name: EntryName) -> bool:
        return (self.directory / entry_name).exists()

    def read(self, entry_name: EntryName) -> Any:
        return _read_entry(self.directory / entry_name)

    def read_digest(self, entry_name: EntryName) -> str:
        with (self.directory / entry_name).open("rb") as file:
            return str(json.loads(file.readline())["digest"])

    def write(self, entry_name: EntryName, value: Any) -> None:
        """Write a line with the format and the body's digest, then `value` as JSON.

        Raise FileExistsError if the entry exists.
        """
        body = json.dumps(value, separators=(",", ":")).encode()
        header_line = json.dumps({"format": FORMAT_VERSION, "digest": digest_bytes(body)}).encode()
        with open_atomic(self.directory / entry_name, write_once=True) as file:
            file.write(header_line + b"\n" + body)

    def delete(self) -> None:
        shutil.rmtree(self.directory)


def list_run_journals(state_directory: StateDirectory, run: str) -> list[Journal]:
    """Return the journals of `run`, oldest first."""
    return _load_journals(_get_run_directory(state_directory, run))


def list_all_journals(state_directory: StateDirectory) -> list[Journal]:
    run_directories = sorted(state_directory.ensure_subdirectory("backups").iterdir())
    return [journal for run_directory in run_directories for journal in _load_journals(run_directory)]


def _get_run_directory(state_directory: StateDirectory, run: str) -> Path:
    return state_directory.ensure_subdirectory("backups") / hashlib.sha256(os.fsencode(run)).hexdigest()[:32]


def _list_journal_names(run_directory: Path) -> list[str]:
    if not run_directory.is_dir():
        return []
    return sorted(name for name in os.listdir(run_directory) if name[:8].isdecimal())


def _load_journals(run_directory: Path) -> list[Journal]:
    journals = []
    for name in _list_journal_names(run_directory):
        try:
            header = JournalHeader(**_read_entry(run_directory / name / "head"))
        except FileNotFoundError:
            continue  # No `head` entry: the journal is being created or deleted.
        journals.append(Journal(run_directory / name, header))
    return journals


def _read_entry(path: Path) -> Any:
    header_line, _, body = path.read_bytes().partition(b"\n")
    try:
        if json.loads(header_line) == {"format": FORMAT_VERSION, "digest": digest_bytes(body)}:
            return json.loads(body)
    except ValueError:
        pass
    raise SealrunError("UNKNOWN", f"{path} is damaged, or was written by a newer version of Sealrun")
