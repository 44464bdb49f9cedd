"""Attempt log files: in the state directory, and on a cluster also in the store."""

from contextlib import suppress
from pathlib import Path

from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.stores.base import ObjectError, Store


def get_log_path(state_directory: StateDirectory, attempt_id: str) -> Path:
    name = attempt_id.removeprefix("sha256:") + ".log"
    return state_directory.ensure_subdirectory(Subdirectory.LOGS) / name


def get_attempt_id(log_path: Path) -> str:
    return f"sha256:{log_path.stem}"


def upload_log(path: Path, store: Store) -> str | None:
    if not _get_file_size(path):
        return None
    with path.open("rb") as log:
        return store.put(log)


def download_log(path: Path, store: Store, digest: str) -> None:
    """Fetch the log `digest` of another worker if it is longer, so each stored log extends the previous."""
    with suppress(ObjectError):  # A missing log must not fail the attempt.
        if _get_file_size(path) < store.get_size(digest):
            write_private_file(path, store.get(digest))


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
