"""QueuedMarker: a file that shows that an attempt was still waiting for a slot when its worker died.

An attempt that must wait creates a marker, and may start only if it then claims (deletes) that marker.
"""

from sealrun.adapters.filesystem.fsync import fsync_path
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.digests import digest_json


class QueuedMarker:
    def __init__(self, state_directory: StateDirectory, delivery_id: str) -> None:
        marker_name = digest_json(delivery_id).removeprefix("sha256:")
        self._path = state_directory.ensure_subdirectory("queued") / marker_name

    def create(self) -> None:
        self._path.touch()

    def claim(self) -> bool:
        """Delete the marker. Return True to at most one caller. Sync, or a power loss could restore it."""
        try:
            self._path.unlink()
        except FileNotFoundError:
            return False
        fsync_path(self._path.parent)
        return True
