"""Read and validate the record files in a directory. An invalid record is rejected, never repaired."""

import stat
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.wire import format_validation_error
from sealrun.hosts.records.models import Source, Target
from sealrun.hosts.records.strict_json import compute_fingerprint, parse_strict_json

Record = TypeVar("Record", Source, Target)


def get_source_path(record_id: str) -> str:
    return f"sources/{record_id}.json"


def get_target_path(record_id: str) -> str:
    return f"targets/{record_id}.json"


def compute_element_fingerprints(content: str, description: str) -> set[Hashable]:
    """Return the fingerprint of each element of the JSON array `content`. Errors name `description`."""
    try:
        value = parse_strict_json(content)
    except ValueError as error:
        raise SealrunError("BAD_INPUT", f"the content of {description} is not JSON: {error}") from None
    if not isinstance(value, list):
        raise SealrunError("BAD_INPUT", f"the content of {description} is not an array")
    return set(map(compute_fingerprint, value))


@dataclass(frozen=True)
class RecordDirectory:
    path: Path

    def read_source(self, record_id: str) -> tuple[Hashable, bytes]:
        """Return the source's fingerprint and the bytes of its file."""
        _, value, data = self._read_record(Source, get_source_path(record_id), record_id)
        return compute_fingerprint(value), data

    def read_target(self, record_id: str) -> tuple[Target, bytes]:
        target, _, data = self._read_record(Target, get_target_path(record_id), record_id)
        compute_element_fingerprints(target.content, get_target_path(record_id))
        return target, data

    def _read_record(self, model: type[Record], path: str, record_id: str) -> tuple[Record, Any, bytes]:
        file = self.path / path
        try:
            if file.parent.is_symlink() or not stat.S_ISREG(file.lstat().st_mode):
                raise ValueError("it or its directory is a symbolic link, or it is not a regular file")
            data = file.read_bytes()
            value = parse_strict_json(data.decode())
            record = model.model_validate(value)
            if record.id != record_id:
                raise ValueError(f"its id is {record.id}")
        except (FileNotFoundError, NotADirectoryError):
            raise SealrunError("BAD_INPUT", f"{path} does not exist, or git ignores it") from None
        except UnicodeDecodeError:
            raise SealrunError("BAD_INPUT", f"{path} is not UTF-8") from None
        except ValueError as error:
            message = f"{path} is not a record: {format_validation_error(error)}"
            raise SealrunError("BAD_INPUT", message) from None
        return record, value, data
