"""Prompts for sealrun.yaml: whether to accept its grants, and which test command to save in it."""

import shlex
import sys
from collections.abc import Sequence

import click

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.settings_file import SettingsFile, save_test_command
from sealrun.adapters.settings_trust import is_trusted, record_trust
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.cli.common import can_prompt

_GRANT_DESCRIPTIONS = {
    "share": "git-ignored files",
    "readable": "paths outside the workspace",
    "secrets": "variables from your environment",
}


def describe_grants(file: SettingsFile) -> str:
    lines = [f"{file.path} gives agents and commands access to:"]
    for key, values in file.settings.get_grants().items():
        lines.append(f"  {key} ({_GRANT_DESCRIPTIONS[key]}): {shlex.join(values)}")
    return "\n".join(map(escape_unprintable, lines))


def require_trust(state_directory: StateDirectory, file: SettingsFile, as_json: bool) -> None:
    """Raise BAD_INPUT unless the user has accepted the grants of `file`, or accepts them now."""
    if is_trusted(state_directory, file):
        return
    if not can_prompt(as_json, sys.stderr):
        command = shlex.join(["sealrun", "trust", "--workspace", str(file.path.parent)])
        message = f"{describe_grants(file)}\nYou have not accepted this content. To accept it, run: {command}"
        raise SealrunError("BAD_INPUT", message)
    click.echo(describe_grants(file), err=True)
    if not click.confirm("Accept this content of the file?", default=False, err=True):
        keys = ", ".join(file.settings.get_grants())
        raise SealrunError("BAD_INPUT", f"not accepted; remove {keys} from {file.path} to run without them")
    record_trust(state_directory, file)


def prompt_test_command(
    state_directory: StateDirectory, file: SettingsFile, candidates: Sequence[str]
) -> str:
    """Prompt for the test command, or the number of one of `candidates`, and save the answer in `file`."""
    numbered = {str(number): command for number, command in enumerate(candidates, 1)}
    for number, command in numbered.items():
        click.echo(escape_unprintable(f"  {number}. {command}"), err=True)
    question = "Test command, or its number" if candidates else "Test command"
    answer = ""
    while not answer or (answer.isdigit() and answer not in numbered):
        answer = click.prompt(question, err=True).strip()
    command = numbered.get(answer, answer)
    try:
        updated = save_test_command(file, command)
    except (SealrunError, OSError) as error:
        click.echo(escape_unprintable(f"warning: the test command was not saved: {error}"), err=True)
        return command
    # `updated` derives from the bytes in `file`, so it has no grant that `file` lacks.
    if file.settings.get_grants() and is_trusted(state_directory, file):
        record_trust(state_directory, updated)
    click.echo(escape_unprintable(f"Saved in {file.path}"), err=True)
    return command
