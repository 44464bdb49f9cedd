"""sealrun.yaml: a workspace's defaults for `sealrun do` and the ready graphs."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from sealrun.contracts.base import Model
from sealrun.contracts.graph import Command, ExternalPaths, Globs, OneOrMany, VariableName

SETTINGS_FILE_NAME = "sealrun.yaml"
GRANT_KEYS = ("share", "readable", "secrets")
"""The keys that widen the sandbox."""


def check_engine_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"{name!r} must be the name of an engine, such as claude, not a path or a command")
    return name


def check_model_name(name: str) -> str:
    # It becomes an argument of the engine's CLI.
    if not re.fullmatch(r"[^\s-].*", name) or not name.isprintable():
        raise ValueError(f"{name!r} must be the name of a model, on one line and with no leading '-'")
    return name


def check_test_command(command: str) -> str:
    if not command.strip() or "\0" in command:
        raise ValueError("the test command must not be blank or contain a NUL character")
    return command


class ProjectSettings(Model):
    test: Annotated[str, AfterValidator(check_test_command)] | None = None
    engine: Annotated[str, AfterValidator(check_engine_name)] | None = None
    model: Annotated[str, AfterValidator(check_model_name)] | None = None
    setup: Command | None = None
    share: Globs = ()
    readable: ExternalPaths = ()
    secrets: Annotated[tuple[VariableName, ...], OneOrMany] = ()

    def get_grants(self) -> dict[str, Any]:
        """Return the non-empty values of GRANT_KEYS."""
        return {key: list(values) for key in GRANT_KEYS if (values := getattr(self, key))}
