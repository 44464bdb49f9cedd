"""Options, exit codes and argument parsing shared by the CLI commands."""

from __future__ import annotations

import io
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

if TYPE_CHECKING:
    from sealrun.contracts.report import Report
    from sealrun.hosts.blocking import BlockingClient

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_WAITING, EXIT_INTERRUPTED = 1, 2, 3, 130
_EXIT_CODES = {
    "completed": 0,
    "running": 0,
    "failed": EXIT_FAILED,
    "cancelled": EXIT_FAILED,
    "waiting": EXIT_WAITING,
}
MAX_INPUT_FILE_BYTES = 64 * 2**20

PATH_TYPE = click.Path(path_type=Path)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print only JSON on stdout, and never prompt."
)
detach_option = click.option("--detach", is_flag=True, help="Return without following the run.")
run_id_option = click.option("--id", "run_id", metavar="RUN", help="The run's id. Default: a new one.")
run_argument = click.argument("run")
input_option = click.option(
    "-i", "--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input. NAME=@FILE reads a file."
)
workspace_option = click.option(
    "--workspace",
    type=PATH_TYPE,
    default=".",
    metavar="DIR",
    help="The workspace directory. Default: the current directory.",
)


def format_examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  sealrun {command}" for command in commands)


def get_exit_code(report: Report) -> int:
    """Return the exit code for `report`. A status that is unknown to this version is never a success."""
    return _EXIT_CODES.get(report.status, EXIT_WAITING if report.waiting else EXIT_FAILED)


def can_prompt(as_json: bool, prompt_stream: TextIO) -> bool:
    return not as_json and sys.stdin.isatty() and prompt_stream.isatty()


def get_client() -> BlockingClient:
    from sealrun.hosts.blocking import BlockingClient

    context = click.get_current_context()
    if "client" not in context.meta:
        context.meta["client"] = context.with_resource(BlockingClient())
    client: BlockingClient = context.meta["client"]
    return client


def read_text_argument(text: str) -> str:
    """Return `text`, or the content of FILE if it is `@FILE`. A leading `@@` is a literal `@`."""
    if not text.startswith("@") or text.startswith("@@"):
        return text.removeprefix("@")
    try:
        with Path(text[1:]).expanduser().open("rb") as file:
            data = file.read(MAX_INPUT_FILE_BYTES + 1)
        if len(data) > MAX_INPUT_FILE_BYTES:
            raise click.UsageError(f"{text[1:]!r} is over the limit of {MAX_INPUT_FILE_BYTES >> 20} MiB")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise click.UsageError(f"cannot read {text[1:]!r}: {cause} (write @@ for a literal @)") from None


def _parse_duration_option(text: str) -> timedelta:
    """Parse `text`, which must have a unit: `30` would be read as seconds where days may be intended."""
    from sealrun.contracts.quantities import MAX_DURATION_SECONDS, parse_duration

    if not text.strip()[-1:].isalpha():
        raise ValueError(f"{text!r} needs a unit, as in 30m, 6h or 7d")
    seconds = parse_duration(text)
    if seconds > MAX_DURATION_SECONDS:
        raise ValueError(f"{text!r} is over ten years")
    return timedelta(seconds=seconds)


DURATION = click.types.FuncParamType(_parse_duration_option)
DURATION.name = "duration"  # The metavar in --help.
