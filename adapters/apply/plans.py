"""The write plan of an apply or restore: its steps and the index of its backup file."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple, Self

from sealrun.adapters.apply.attributes import Attributes
from sealrun.adapters.apply.journal import Journal
from sealrun.adapters.apply.steps import FileVersion, Step, get_staging_directories
from sealrun.adapters.filesystem.descriptors import CHUNK_BYTES
from sealrun.adapters.filesystem.fsync import should_use_syncfs
from sealrun.adapters.filesystem.hashes import digest_chunks
from sealrun.adapters.filesystem.paths import format_paths, join_path
from sealrun.contracts.failures import SealrunError


class BackupEntry(NamedTuple):
    """The location of one file's content in the backup file, `Journal.backup_path`."""

    digest: str
    offset: int
    length: int
    attributes: Attributes

    def iter_chunks(self, backup_file: BinaryIO) -> Iterator[bytes]:
        end = self.offset + self.length
        for start in range(self.offset, end, CHUNK_BYTES):
            yield os.pread(backup_file.fileno(), min(CHUNK_BYTES, end - start), start)


@dataclass(frozen=True)
class WritePlan:
    journal: Journal
    steps: list[Step]
    backup_entries: dict[bytes, BackupEntry]
    directories: dict[bytes, Attributes]
    """The directories that existed around the steps before the write."""
    target_directories: dict[bytes, Attributes] | None
    """For a restore: the directories around the steps that must exist afterwards."""

    def save(self) -> None:
        target_directories = self.target_directories
        entry = {
            "steps": [(_decode_path(path), before, after) for path, before, after in self.steps],
            "originals": _decode_path_keys(self.backup_entries),
            "folders": _decode_path_keys(self.directories),
            "wanted_folders": None if target_directories is None else _decode_path_keys(target_directories),
        }
        self.journal.write("plan", entry)

    @classmethod
    def load(cls, journal: Journal) -> Self:
        entry = journal.read("plan")
        steps = [
            Step(_encode_path(path), decode_version(old), decode_version(new))
            for path, old, new in entry["steps"]
        ]
        backup_entries = {
            _encode_path(path): BackupEntry(digest, offset, length, Attributes(*attributes))
            for path, (digest, offset, length, attributes) in entry["originals"].items()
        }
        target_directories = (
            None if entry["wanted_folders"] is None else _parse_directories(entry["wanted_folders"])
        )
        return cls(journal, steps, backup_entries, _parse_directories(entry["folders"]), target_directories)

    @cached_property
    def use_syncfs(self) -> bool:
        return should_use_syncfs(2 * len(self.steps))  # A step flushes a file and a directory.

    @cached_property
    def staging_directories(self) -> list[bytes]:
        return get_staging_directories(self.steps)

    @cached_property
    def _temporary_stems(self) -> list[bytes]:
        token = self.journal.header.token.encode()
        return [
            join_path(directory, b".sealrun-%s-%d" % (token, index))
            for index, directory in enumerate(self.staging_directories)
        ]

    def get_staged_path(self, index: int) -> bytes:
        """Return the temporary path that holds the new content, and after an exchange the old content."""
        return self._temporary_stems[index] + b".new"

    def get_old_file_path(self, index: int) -> bytes:
        """Return the temporary path to which the old file is renamed when it is not exchanged."""
        return self._temporary_stems[index] + b".old"

    def verify_backup(self, paths: Iterable[bytes]) -> None:
        corrupt_paths = []
        with self.journal.backup_path.open("rb", buffering=0) as file:
            for path in paths:
                backup_entry = self.backup_entries.get(path)
                if backup_entry and digest_chunks(backup_entry.iter_chunks(file)) != backup_entry.digest:
                    corrupt_paths.append(path)
        if corrupt_paths:
            path_list = format_paths(corrupt_paths)
            message = f"the backup in {self.journal.directory} fails its checksum for: {path_list}"
            raise SealrunError("UNKNOWN", message)


def decode_version(stored: list[str] | None) -> FileVersion | None:
    return FileVersion(*stored) if stored else None


def _decode_path(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def _encode_path(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _decode_path_keys(by_path: dict[bytes, Any]) -> dict[str, Any]:
    return {_decode_path(path): value for path, value in by_path.items()}


def _parse_directories(stored: dict[str, Any]) -> dict[bytes, Attributes]:
    return {_encode_path(path): Attributes(*attributes) for path, attributes in stored.items()}
