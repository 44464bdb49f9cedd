"""Trust markers in the state directory: which contents of a workspace's sealrun.yaml the user accepted."""

import hashlib
import os
from pathlib import Path

from sealrun.adapters.filesystem.private_files import write_private_file
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.settings_file import SettingsFile


def is_trusted(state_directory: StateDirectory, file: SettingsFile) -> bool:
    """Return whether the user accepted `file`. A file without grants needs no acceptance."""
    return not file.settings.get_grants() or _get_marker_path(state_directory, file).exists()


def record_trust(state_directory: StateDirectory, file: SettingsFile) -> None:
    write_private_file(_get_marker_path(state_directory, file), os.fsencode(file.path))


def _get_marker_path(state_directory: StateDirectory, file: SettingsFile) -> Path:
    workspace = os.fsencode(os.path.realpath(file.path.parent))
    name = hashlib.sha256(workspace + b"\0" + file.content).hexdigest()
    return state_directory.ensure_subdirectory("trusted-settings") / name
