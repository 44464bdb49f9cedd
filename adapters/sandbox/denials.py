"""Finds, in a failed command's output, the paths that the sandbox denied it."""

import os
import re

from sealrun.adapters.filesystem.paths import is_within_directory
from sealrun.adapters.processes.spec import ProcessSpec

MAX_SCANNED_CHARACTERS = 100_000
MAX_LINE_CHARACTERS = 1_000
_DENIED_PATTERN = re.compile(r"permission denied|read-only file ?system|\bE(?:ACCES|ROFS)\b", re.IGNORECASE)
_NOT_FOUND_PATTERN = re.compile(r"no such file|not found|nonexistent|cannot open|\bENOENT\b", re.IGNORECASE)
_PATH_PATTERN = re.compile(r"(?<![\w./:~-])/[^\s'\"`‘’:,;()<>]*[^\s'\"`‘’:,;()<>.]")


def find_denied_paths(output: str, process_spec: ProcessSpec) -> list[str]:
    """Return paths outside the attempt's directories that `output` reports as denied, or falsely absent."""
    if not process_spec.sandbox:
        return []
    attempt_directories = [
        str(path)
        for path in (process_spec.checkout.mount_point, process_spec.scratch, "/proc", "/run/sealrun")
    ]
    paths: dict[str, None] = {}
    for line in output[-MAX_SCANNED_CHARACTERS:].splitlines():
        is_denied = bool(_DENIED_PATTERN.search(line := line[:MAX_LINE_CHARACTERS]))
        if is_denied or (process_spec.sandbox.backend == "namespaces" and _NOT_FOUND_PATTERN.search(line)):
            # A shell starts its message with its own path.
            for path in _PATH_PATTERN.findall(re.sub(r"^/\S*bin/[^\s/]+: ", "", line)):
                is_attempt_path = any(
                    is_within_directory(path, directory) for directory in attempt_directories
                )
                if not is_attempt_path and path.isprintable() and (is_denied or os.path.lexists(path)):
                    paths[path] = None
    return list(paths)
