"""Formats the `command` field of an attempt's record."""

import shlex
from collections.abc import Mapping, Sequence

from sealrun.adapters.processes.redaction import redact_text

MAX_COMMAND_CHARACTERS = 2_000
MAX_VARIABLE_CHARACTERS = 500


def format_command(command: str | Sequence[str], variables: Mapping[str, str], secrets: Sequence[str]) -> str:
    """Return `NAME=VALUE ... COMMAND`. Redacts first, since quoting or truncation alters a secret."""
    assignments = " ".join(
        f"{name}={shlex.quote(_truncate_text(redact_text(value, secrets), MAX_VARIABLE_CHARACTERS))}"
        for name, value in variables.items()
    )
    if isinstance(command, str):
        text = redact_text(command, secrets)
    else:
        text = shlex.join(redact_text(argument, secrets) for argument in command)
    return " ".join(_truncate_text(part, MAX_COMMAND_CHARACTERS) for part in (assignments, text) if part)


def _truncate_text(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else text[:max_characters] + "…"
