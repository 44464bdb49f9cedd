"""Read and edit a workspace's sealrun.yaml."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sealrun.adapters.graph_files.error_messages import format_error_detail
from sealrun.adapters.graph_files.expected_types import ExpectedType, get_expected_type
from sealrun.adapters.graph_files.parser import (
    ReadError,
    SizeBudget,
    UnquotedScalar,
    find_line_number,
    parse_yaml_tree,
)
from sealrun.adapters.graph_files.scalars import convert_scalar
from sealrun.contracts.display import format_suggestion, sanitize_line
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.errors import Location, format_key_path
from sealrun.contracts.project_settings import SETTINGS_FILE_NAME, ProjectSettings

MAX_FILE_BYTES = 2**20
_TYPE_DESCRIPTIONS = {
    "test": "a shell command, as text",
    "engine": "the name of an engine",
    "model": "the name of a model",
    "setup": "a shell command, or a list of arguments",
    "share": "a glob, or a list of globs",
    "readable": "a path, or a list of paths",
    "secrets": "a variable's name, or a list of names",
}


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    content: bytes
    """The bytes that `settings` was parsed from. Empty if the file does not exist."""
    settings: ProjectSettings

    def format_location(self, key: str) -> str:
        return _format_location(self.path, _parse_yaml(self.content), (key,))


def read_settings_file(workspace: Path) -> SettingsFile:
    """Read sealrun.yaml in `workspace`. Raise BAD_INPUT with the file, line and key of the first error."""
    path = Path(os.path.abspath(workspace), SETTINGS_FILE_NAME)
    if not os.path.lexists(path):
        return SettingsFile(path, b"", ProjectSettings.model_construct())
    if not path.is_file():
        raise SealrunError("BAD_INPUT", f"{path} is not a regular file")
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise SealrunError("BAD_INPUT", f"{path} is larger than {MAX_FILE_BYTES:,} bytes")
    return _parse_settings(path, content)


def save_test_command(file: SettingsFile, command: str) -> SettingsFile:
    """Set `test` to `command` and preserve the rest of the file. Raise BAD_INPUT if that is impossible."""
    if file.path.is_symlink():
        raise SealrunError("BAD_INPUT", f"{file.path} is a symbolic link")
    if read_settings_file(file.path.parent).content != file.content:
        raise SealrunError("BAD_INPUT", f"{file.path} was modified after it was read")
    try:
        content = _insert_test_entry(file.content.decode(), command).encode()
    except UnicodeError:
        raise SealrunError("BAD_INPUT", f"{file.path} or the command is not UTF-8") from None
    updated = _parse_settings(file.path, content)
    if dict(updated.settings) != dict(file.settings) | {"test": command}:
        raise SealrunError("BAD_INPUT", f"adding `test` to {file.path} would alter its other keys")
    file.path.write_bytes(content)
    return updated


def _insert_test_entry(text: str, command: str) -> str:
    entry = f"test: {json.dumps(command, ensure_ascii=False)}"
    newline = "\r\n" if "\r\n" in text else "\n"
    root = next(yaml.compose_all(text, yaml.SafeLoader), None)
    if not isinstance(root, yaml.MappingNode):
        return text + (newline if text and not text.endswith("\n") else "") + entry + newline
    for key, value in root.value:
        if key.value == "test":
            return text[: key.start_mark.index] + entry + text[value.end_mark.index :]
    if root.flow_style:
        index = text.index("{", root.start_mark.index) + 1
        return text[:index] + entry + (", " if root.value else "") + text[index:]
    head, tail = text[: root.end_mark.index], text[root.end_mark.index :]
    indentation: str = " " * root.value[0][0].start_mark.column
    return head + ("" if head.endswith("\n") else newline) + indentation + entry + newline + tail


def _parse_settings(path: Path, content: bytes) -> SettingsFile:
    try:
        tree = _parse_yaml(content)
    except ReadError as error:
        message = re.sub(r"\b(the|one) graph\b", r"\1 document", error.message)
        raise SealrunError("BAD_INPUT", sanitize_line(f"{path}:{error.line or 1}: {message}")) from None
    if not isinstance(tree, dict):
        raise SealrunError("BAD_INPUT", f"{path}:1: must be a mapping, such as `test: pytest -q`")
    try:
        settings = ProjectSettings.model_validate(_convert_scalars(tree, get_expected_type(ProjectSettings)))
    except ValidationError as error:
        location, message = _describe_error(error.errors(include_url=False))
        raise SealrunError(
            "BAD_INPUT", sanitize_line(f"{_format_location(path, tree, location)}: {message}")
        ) from None
    return SettingsFile(path, content, settings)


def _parse_yaml(content: bytes) -> Any:
    """Parse `content`. A file that contains only comments is an empty mapping."""
    try:
        if not any(isinstance(event, yaml.NodeEvent) for event in yaml.parse(content, yaml.CSafeLoader)):
            return {}
    except yaml.YAMLError:
        pass  # `parse_yaml_tree` reports the error with its line.
    return parse_yaml_tree(content, SizeBudget()) or {}


def _convert_scalars(tree: Any, expected_type: ExpectedType) -> Any:
    if isinstance(tree, UnquotedScalar):
        return convert_scalar(tree, expected_type) if tree or not expected_type.allows(type(None)) else None
    if isinstance(tree, list):
        return [_convert_scalars(item, expected_type.get_child(index)) for index, item in enumerate(tree)]
    if isinstance(tree, dict):
        return {key: _convert_scalars(value, expected_type.get_child(key)) for key, value in tree.items()}
    return tree


def _describe_error(details: list[ErrorDetails]) -> tuple[Location, str]:
    # Each member of a union reports an error, and a type mismatch is the least specific one.
    detail = min(details, key=lambda detail: detail["type"].endswith("_type"))
    key = str(detail["loc"][0])
    location: Location = (key, *(step for step in detail["loc"][1:] if isinstance(step, int)))
    if detail["type"] == "extra_forbidden":
        return location, f"unknown key{format_suggestion(key, ProjectSettings.model_fields)}"
    if detail["type"].endswith("_type"):
        return location, f"must be {_TYPE_DESCRIPTIONS[key]}"
    return location, format_error_detail(detail)


def _format_location(path: Path, tree: Any, location: Location) -> str:
    return f"{path}:{find_line_number(tree, location)}: {format_key_path(location)}"
