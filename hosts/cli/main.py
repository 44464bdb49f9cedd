"""The `sealrun` entry point. Commands import their dependencies lazily, to keep `--help` fast."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from sealrun.hosts.cli import (
    completion,
    decisions,
    demo,
    doctor,
    garbage_collection,
    graphs,
    receipts,
    review_server,
    runs,
    schedules,
    servers,
    tasks,
)
from sealrun.hosts.cli.common import EXIT_BAD_INPUT, EXIT_INTERRUPTED, format_examples

ALLOCATIONS_PER_COLLECTION = 200_000


SECTIONS: dict[str, list[click.Command]] = {
    "Start here": [tasks.do, demo.demo, doctor.doctor, tasks.trust, graphs.init, graphs.check, graphs.schema],
    "Runs": [
        runs.run,
        runs.wait,
        runs.status,
        runs.log,
        runs.cancel,
        runs.retry,
        schedules.schedule,
    ],
    "Decisions": [
        decisions.diff,
        decisions.approve,
        decisions.deny,
        decisions.answer,
        runs.rebase,
        review_server.serve,
    ],
    "After an apply": [receipts.restore, receipts.export, receipts.verify],
    "This machine": [servers.up, servers.down, servers.worker, garbage_collection.gc, completion.completion],
}


class SectionedGroup(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:<10}", c.get_short_help_str(100)) for c in commands])


@click.group(
    cls=SectionedGroup,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=format_examples(
        "demo",
        'do "Make the parser accept tabs"',
        "init fix",
        'run fix.yaml -i task="Make the parser accept tabs"',
    )
    + "\n\nExit codes: 0 completed, 1 failed or cancelled, 2 bad input or a refused decision, "
    "3 waiting for a decision.",
)
@click.version_option(package_name="sealrun", prog_name="sealrun")
def sealrun() -> None:
    """Run coding agents unattended. Nothing reaches your files except the bytes that you approved."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    # Imports create no garbage, yet collecting during them and at exit is a third of a short command's time.
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Escape unencodable characters, as stderr does.
    exit_code = _run_command(args)
    gc.freeze()
    sys.exit(exit_code)


def _run_command(args: Sequence[str] | None) -> int:
    try:
        return int(sealrun.main(args, prog_name="sealrun", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return EXIT_INTERRUPTED
    except Exception as error:
        from sealrun.contracts.display import escape_unprintable
        from sealrun.contracts.failures import SealrunError

        if not isinstance(error, SealrunError | OSError) or os.environ.get("SEALRUN_DEBUG"):
            raise
        click.echo(
            click.style("error: ", fg="red") + escape_unprintable(str(error), keep_newlines=True), err=True
        )
        return EXIT_BAD_INPUT
