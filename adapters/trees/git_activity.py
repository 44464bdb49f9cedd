"""Detects a git command, such as `git checkout`, that modifies the working tree during a snapshot."""

import os
import time

from sealrun.adapters.filesystem.open_files import is_open_for_writing
from sealrun.adapters.filesystem.stat_signature import read_stat_signature
from sealrun.adapters.trees.repository import Repository

_STALE_LOCK_SECONDS = 5


class GitActivity:
    """Construct this before the snapshot. `repository` is None for a directory without git."""

    def __init__(self, repository: Repository | None) -> None:
        self._repository = repository
        self._stat_signatures = self._read_stat_signatures()

    def is_index_locked(self) -> bool:
        """`git checkout` keeps `index.lock` open. A crashed command, or a commit in its editor, does not."""
        if self._repository is None:
            return False
        path = bytes(self._repository.git_dir / "index.lock")
        try:
            stat_result = os.lstat(path)
        except OSError:
            return False
        is_open = is_open_for_writing(path, stat_result)
        return abs(time.time() - stat_result.st_mtime) < _STALE_LOCK_SECONDS if is_open is None else is_open

    def has_overlapped(self) -> bool:
        """Return whether HEAD or the index was modified since construction, or is being modified."""
        if self._repository is None:
            return False
        head = self._repository.run_git("rev-parse", "--verify", "-q", "HEAD", check=False).decode().strip()
        return (
            head != (self._repository.head or "")
            or self.is_index_locked()
            or self._read_stat_signatures() != self._stat_signatures
        )

    def _read_stat_signatures(self) -> list[bytes]:
        if self._repository is None:
            return []
        return [
            read_stat_signature(None, bytes(self._repository.git_dir / name)) for name in ("HEAD", "index")
        ]
