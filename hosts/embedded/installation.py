"""Identify this Sealrun installation. Every command does so, so it reads no source file and no metadata."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple, Self

PACKAGE_DIRECTORY = Path(__file__).parents[2]


class Installation(NamedTuple):
    python: str
    package: str
    version: list[int]
    changed: int
    """The mtime in ns of the install or, if editable, the last pull or switch, but not an edit or commit."""

    @classmethod
    def current(cls) -> Self:
        """Return the installation as it is on disk now, which a newly started worker would run."""
        dist_info = _find_dist_info()
        version = re.match(r"[\d.]*", dist_info.name.partition("-")[2]) if dist_info else None
        numbers = [int(number) for number in re.findall(r"\d+", version[0])] if version else []
        marker_paths = [
            *([dist_info] if dist_info else []),
            *_get_git_head_paths(Path(__file__).resolve().parents[2]),
        ]
        mtime_ns = max(map(_get_mtime_ns, marker_paths), default=0)
        return cls(sys.prefix, str(PACKAGE_DIRECTORY), numbers, mtime_ns)

    def supersedes(self, other: Self) -> bool:
        """Return whether to replace `other`. Two coexisting installations never supersede each other."""
        if self == other or not self._exists():
            return False
        if (self.python, self.package) == (other.python, other.package) or not other._exists():
            return True
        return (self.version, self.changed) > (other.version, other.changed)

    def _exists(self) -> bool:
        return os.path.isdir(self.python) and os.path.isdir(self.package)


def _find_dist_info() -> Path | None:
    """Find the .dist-info directory, which every install recreates. `importlib.metadata` takes 20 ms."""
    site_directories = [entry for entry in sys.path if entry.endswith("-packages")]
    for directory in [str(PACKAGE_DIRECTORY.parent), *site_directories]:
        for name in os.listdir(directory) if os.access(directory, os.R_OK) else ():
            if name.startswith("sealrun-") and name.endswith(".dist-info"):
                return Path(directory, name)
    return None


def _get_git_head_paths(source_directory: Path) -> list[Path]:
    """Return ORIG_HEAD, which a pull, merge, rebase or reset writes, and HEAD, which a switch writes."""
    git_directory = source_directory / ".git"
    if git_directory.is_file():  # A worktree.
        git_directory = source_directory / git_directory.read_text().removeprefix("gitdir:").strip()
    return [git_directory / "ORIG_HEAD", git_directory / "HEAD"]


def _get_mtime_ns(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
