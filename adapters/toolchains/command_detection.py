"""Finds the test command that a project declares."""

import os
from pathlib import Path

from sealrun.adapters.toolchains.model import DetectedCommand
from sealrun.adapters.toolchains.project_files import ProjectFiles
from sealrun.adapters.toolchains.table import TOOLCHAINS


def detect_test_commands(workspace: Path, search_path: str | None = None) -> list[DetectedCommand]:
    """Return one command if the declarations are unambiguous; otherwise none, or one for each language.

    Within a language, the first tool that is on `search_path` is chosen. A task runner is chosen unless
    exactly one language declares tests and its tool is installed.
    """
    project = ProjectFiles(Path(os.path.realpath(workspace)), search_path)
    by_language: dict[str | None, list[DetectedCommand]] = {}
    for toolchain in TOOLCHAINS:
        for detected in filter(None, (detect(project) for detect in toolchain.test_detectors)):
            by_language.setdefault(toolchain.language, []).append(detected)
    task_runners = by_language.pop(None, [])
    commands = [
        min(candidates, key=lambda candidate: project.is_program_missing(candidate.program))
        for candidates in by_language.values()
    ]
    if len(commands) == 1 and not project.is_program_missing(commands[0].program):
        return commands
    return task_runners[:1] or commands
