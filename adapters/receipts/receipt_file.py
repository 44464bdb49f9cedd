"""The receipt file format, and a reader for untrusted receipts."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from sealrun.adapters.filesystem.descriptors import iter_file_chunks
from sealrun.adapters.filesystem.hashes import iter_verified_chunks
from sealrun.contracts.approval import ApplyResult, RecordedDecision, Subject
from sealrun.contracts.base import Model
from sealrun.contracts.digests import Digest
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.values import is_reference

INDEX_NAME = "receipt.json"
MAX_JSON_BYTES = 256 * 2**20
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, ValueError, RuntimeError)


class Approval(Model):
    digest: Digest
    decisions: tuple[RecordedDecision, ...]
    applied: ApplyResult | None


class Receipt(Model):
    format: Literal[1]
    report: dict[str, Any]
    approvals: tuple[Approval, ...]


def get_member_name(digest: str) -> str:
    return "objects/" + digest.removeprefix("sha256:")


def get_required_digests(subject: Subject) -> set[str]:
    """Return the digests of the changed files' contents and of the proof's offloaded values."""
    files = {digest for file in subject.files for digest in (file.before, file.after) if digest}
    return files.union(iter_references([evidence.model_dump(mode="json") for evidence in subject.proof]))


def iter_references(value: Any) -> Iterator[str]:
    if is_reference(value):
        yield value["$ref"]
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_references(item)


class ReceiptFile:
    """Reads a receipt. A member that is missing, unreadable or fails its checksum raises BAD_INPUT."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._translate_errors("the file"):
            try:
                self._archive = zipfile.ZipFile(path)
            except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
                message = f"cannot read {path}: {error.strerror}; `sealrun export RUN` writes a receipt"
                raise SealrunError("BAD_INPUT", escape_unprintable(message)) from None

    def close(self) -> None:
        self._archive.close()

    def read_receipt(self) -> Receipt:
        with self._translate_errors(INDEX_NAME):
            self._check_json_size(INDEX_NAME)
            return Receipt.model_validate_json(self._archive.read(INDEX_NAME))

    def read_subject(self, digest: str) -> Subject:
        with self._translate_errors(get_member_name(digest)):
            self._check_json_size(get_member_name(digest))
            return Subject.model_validate_json(b"".join(self.iter_chunks(digest)))

    def get_size(self, digest: str) -> int:
        with self._translate_errors(get_member_name(digest)):
            return self._archive.getinfo(get_member_name(digest)).file_size

    def iter_chunks(self, digest: str) -> Iterator[bytes]:
        with (
            self._translate_errors(get_member_name(digest)),
            self._archive.open(get_member_name(digest)) as file,
        ):
            yield from iter_verified_chunks(iter_file_chunks(file), digest)

    def verify_object(self, digest: str) -> None:
        for _ in self.iter_chunks(digest):
            pass

    def _check_json_size(self, name: str) -> None:
        if self._archive.getinfo(name).file_size > MAX_JSON_BYTES:
            raise ValueError(f"size exceeds {MAX_JSON_BYTES >> 20} MiB")

    @contextmanager
    def _translate_errors(self, member_name: str) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            reason = "member is missing" if isinstance(error, KeyError) else str(error)
            if isinstance(error, ValidationError):
                reason = "format is not supported by this version of Sealrun"
            message = f"{self._path} is damaged or is not a receipt. {member_name}: {reason}"
            raise SealrunError("BAD_INPUT", escape_unprintable(message)) from None
