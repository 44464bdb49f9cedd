"""Short paths for scratch directories: tools create Unix sockets in TMPDIR, with a 107-byte path limit."""

import itertools
import shutil
import tempfile
from pathlib import Path

_MAX_PATH_BYTES = 70
"""Allows for the socket names of Python's multiprocessing, which add 32 bytes."""


class PathShortener:
    def __init__(self) -> None:
        self._link_directory: Path | None = None
        self._links: dict[Path, Path] = {}
        self._counter = itertools.count()

    def shorten(self, scratch: Path) -> Path:
        """Return a short path to `scratch`. Only its parent is a symlink, so it remains a real directory."""
        if len(bytes(scratch)) <= _MAX_PATH_BYTES:
            return scratch
        link = self._links.get(scratch.parent)
        if not link or not link.is_symlink():
            try:
                link = self._create_symlink(scratch.parent)
            except OSError:
                return scratch  # /tmp is read-only. The long path works for everything except sockets.
        return link / scratch.name

    def close(self) -> None:
        if self._link_directory:
            shutil.rmtree(self._link_directory, ignore_errors=True)
        self._link_directory, self._links = None, {}

    def _create_symlink(self, target: Path) -> Path:
        # The system may clear /tmp while a long-lived worker is running.
        if not self._link_directory or not self._link_directory.exists():
            self._link_directory = Path(tempfile.mkdtemp(prefix="sealrun-", dir="/tmp"))
        link = self._link_directory / str(next(self._counter))
        link.symlink_to(target.absolute())
        self._links[target] = link
        return link
