"""The state directory (SEALRUN_HOME) and its private subdirectories."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

CHECKOUT_ROOT_NAME = "work"
"""The working tree's directory in each slot of Subdirectory.CHECKOUTS."""
SERVER_RECORD_NAME = "server.json"
"""The file in Subdirectory.SERVER that describes the embedded server."""


class Subdirectory(StrEnum):
    """The subdirectories that several modules use. Any other is named by its only user."""

    CHECKOUTS = "checkouts"
    CLAIMS = "claims"
    ENVIRONMENTS = "environments"
    LOGS = "logs"
    MERGES = "merges"
    PYTHON_HOOKS = "python-hooks"
    SCRATCH = "scratch"
    SERVER = "server"
    STARTED = "started"
    STORE_CACHE = "store-cache"


@dataclass(frozen=True)
class StateDirectory:
    root: Path

    @classmethod
    def locate(cls) -> Self:
        """Return SEALRUN_HOME, or else the platform's user state directory."""
        if configured := os.environ.get("SEALRUN_HOME"):
            return cls(Path(configured).expanduser().resolve())
        import platformdirs

        return cls(platformdirs.user_state_path("sealrun").resolve())

    def ensure_subdirectory(self, name: str) -> Path:
        """Return the subdirectory `name`, creating it with mode 0700 if it does not exist."""
        path = self.root / name
        if not path.is_dir():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(mode=0o700, exist_ok=True)
        return path
