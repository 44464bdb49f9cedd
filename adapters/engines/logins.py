"""Login files: copy the user's credentials into an attempt, and write refreshed tokens back.

Refresh tokens are single-use, so discarding a refreshed copy can sign the user out. The copy is untrusted,
so only new values for token and expiry keys that already exist in the login are written back.
"""

import errno
import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sealrun.adapters.filesystem.atomic_write import open_atomic_at
from sealrun.adapters.filesystem.locks import lock_path

_MAX_FILE_BYTES = 2**20
# Each chunk of output is searched for every secret, so the secrets from the untrusted copy are bounded.
_MAX_COPY_SECRETS, _MAX_COPY_SECRET_CHARACTERS, _MIN_COPY_SECRET_LENGTH = 128, 2**17, 8
_TOKEN_KEY_PATTERN = re.compile(r"(access|refresh|id)(_?token)?", re.IGNORECASE)
_TIME_KEY_PATTERN = re.compile(r"\w*expir\w+|last_refresh|create_time", re.IGNORECASE)
_SECRET_KEY_PATTERN = re.compile(r"\w*(token|key|secret)|access|refresh", re.IGNORECASE)
_TOKEN_PATTERN = re.compile(r"[!-~]{1,16384}")


@dataclass(frozen=True)
class Login:
    """A JSON file in which the CLI stores its tokens."""

    user_path: Path
    copy_path: str
    """The path at which the CLI reads the copy, relative to `Call.home`."""
    included_keys: tuple[str, ...] | None = None
    """The top-level keys to copy, if the file also contains other services' tokens. None copies all."""

    def read(self) -> dict[str, Any]:
        """Return the included keys, or an empty dict if the file is missing or invalid."""
        try:
            document = _parse_document(self.user_path.read_bytes())
        except OSError:
            return {}
        return {
            key: value
            for key, value in document.items()
            if self.included_keys is None or key in self.included_keys
        }


class LoginCopy:
    """One attempt's copy of a login. `sync` synchronizes it with the user's file while the CLI runs."""

    def __init__(self, login: Login, document: dict[str, Any], home: Path) -> None:
        self._login, self._synced_document = login, document
        self.secrets = set(find_secrets(document))
        self._remaining_secrets, self._remaining_characters = _MAX_COPY_SECRETS, _MAX_COPY_SECRET_CHARACTERS
        self._copy_bytes = b""
        self._copy_document: dict[str, Any] = {}
        path = home / login.copy_path
        path.parent.mkdir(parents=True, exist_ok=True)
        # Keep the descriptor open, so that a symlink that replaces the directory is not followed.
        self._directory_fd, self._file_name = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY), path.name
        _write_document(self._directory_fd, self._file_name, document, durable=False)

    def read(self) -> dict[str, Any]:
        """Return the copy's current document, and add its secrets to `secrets`."""
        if (data := self._read_copy()) != self._copy_bytes:
            self._copy_bytes, self._copy_document = data, _parse_document(data)
            self._add_copy_secrets()
        return self._copy_document

    def sync(self) -> None:
        """Save tokens that the CLI refreshed. Otherwise copy in a refresh by another attempt or the user."""
        copy = self.read()
        if (refreshed := _merge_tokens(self._synced_document, copy)) != self._synced_document:
            self._save_tokens(refreshed)
            self._synced_document = refreshed
        elif (
            copy == self._synced_document
            and (current := self._login.read())
            and current != self._synced_document
        ):
            self.secrets.update(find_secrets(current))
            _write_document(self._directory_fd, self._file_name, current, durable=False)
            self._synced_document = current

    def close(self) -> None:
        os.close(self._directory_fd)

    def _add_copy_secrets(self) -> None:
        for secret in find_secrets(self._copy_document):
            if not self._remaining_secrets:
                return
            has_valid_length = _MIN_COPY_SECRET_LENGTH <= len(secret) <= self._remaining_characters
            if has_valid_length and secret not in self.secrets and _TOKEN_PATTERN.fullmatch(secret):
                self.secrets.add(secret)
                self._remaining_secrets -= 1
                self._remaining_characters -= len(secret)

    def _read_copy(self) -> bytes:
        """Return the copy's content, or b"" unless it is a regular file of at most _MAX_FILE_BYTES."""
        try:
            file_fd = os.open(
                self._file_name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._directory_fd
            )
        except OSError:
            return b""
        try:
            stat_result = os.fstat(file_fd)
            if not stat.S_ISREG(stat_result.st_mode) or stat_result.st_size > _MAX_FILE_BYTES:
                return b""
            return os.read(file_fd, stat_result.st_size)
        finally:
            os.close(file_fd)

    def _save_tokens(self, refreshed: dict[str, Any]) -> None:
        user_path = self._login.user_path.resolve()
        with lock_path(user_path.parent) as directory_fd:
            current = Login(user_path, self._file_name).read()
            changed_keys = [key for key in refreshed if refreshed[key] != self._synced_document[key]]
            # If the tokens differ, the user signed in or out or another refresh was saved: keep that state.
            if all(
                _extract_tokens(current.get(key), key) == _extract_tokens(self._synced_document[key], key)
                for key in changed_keys
            ):
                merged = _merge_tokens(current, {key: refreshed[key] for key in changed_keys})
                try:
                    _write_document(directory_fd, user_path.name, merged, durable=True)
                except OSError as error:
                    if error.errno not in (errno.EBUSY, errno.EACCES, errno.EROFS):
                        raise
                    # A file that is bind-mounted in a container cannot be replaced.
                    user_path.write_text(json.dumps(merged, indent=2))


def find_secrets(value: Any) -> list[str]:
    return [
        leaf
        for key, leaf in iter_leaves(value)
        if isinstance(leaf, str) and _SECRET_KEY_PATTERN.fullmatch(key)
    ]


def _extract_tokens(value: Any, key: str) -> dict[str, Any]:
    return {name: leaf for name, leaf in iter_leaves(value, key) if _TOKEN_KEY_PATTERN.fullmatch(name)}


def iter_leaves(value: Any, key: str = "", depth: int = 8) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield key, value
    elif depth:
        for name, child in value.items():
            yield from iter_leaves(child, name, depth - 1)


def _merge_tokens(old: dict[str, Any], new: Any) -> dict[str, Any]:
    """Return `old` with the tokens and timestamps of `new`. A malformed token discards its whole object."""
    if not isinstance(new, dict):
        return old
    # Grok stores its access token as `key`. Without a sibling refresh token, `key` is an immutable API key.
    refreshable = any(_TOKEN_KEY_PATTERN.fullmatch(key) for key in old)
    merged = dict(old)
    for key, value in old.items():
        new_value = new.get(key, value)
        if isinstance(value, dict):
            merged[key] = _merge_tokens(value, new_value)
        elif new_value != value and (_TOKEN_KEY_PATTERN.fullmatch(key) or (key == "key" and refreshable)):
            if not _is_token(new_value, old_value=value):
                return old
            merged[key] = new_value
        elif _TIME_KEY_PATTERN.fullmatch(key) and _is_timestamp(new_value, old_value=value):
            merged[key] = new_value
    return merged


def _is_token(value: Any, old_value: Any) -> bool:
    return (
        isinstance(value, str)
        and bool(_TOKEN_PATTERN.fullmatch(value))
        and len(value) >= len(str(old_value)) // 3
    )


def _is_timestamp(value: Any, old_value: Any) -> bool:
    if isinstance(old_value, str):
        return isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.+Z-]{8,30}", value) is not None
    return type(value) in (int, float) and 0 < value < 2**53


def _parse_document(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _write_document(directory_fd: int, name: str, document: dict[str, Any], *, durable: bool) -> None:
    with open_atomic_at(directory_fd, name, durable=durable) as file:
        file.write(json.dumps(document, indent=2).encode())
