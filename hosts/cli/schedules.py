"""The `schedule` commands: `add`, `list` and `remove`."""

from __future__ import annotations

import json
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sealrun.hosts.cli import common, graph_arguments
from sealrun.hosts.cli.common import format_examples

if TYPE_CHECKING:
    from sealrun.hosts.schedules import Schedule

EMBEDDED_SERVER_NOTICE = (
    "Runs start only while the embedded server is up. After a reboot any sealrun command starts it;\n"
    "to start it automatically, run `sealrun up` from a login item or from cron's @reboot."
)


@click.group(epilog=format_examples('schedule add deps upkeep --cron "0 6 * * MON"', "schedule list"))
def schedule() -> None:
    """Start runs on a schedule.

    While a schedule's run is open, also waiting for a decision, its next times are skipped. Times missed
    while the machine was off are made up for by one run.
    """


@schedule.command(
    epilog=format_examples(
        'schedule add deps upkeep --cron "0 6 * * MON" -i chore="Update the dependencies"',
        "schedule add lint lint.yaml --every 6h",
    )
)
@click.argument("name")
@click.argument("graph")
@click.option(
    "--cron", metavar="LINE", help="Minute, hour, day, month and weekday; or a macro such as @daily."
)
@click.option("--every", type=common.DURATION, help="An interval, such as 30m, 6h or 7d.")
@click.option("--timezone", metavar="ZONE", help="For --cron, such as Europe/Paris. Default: this machine's.")
@common.input_option
@common.workspace_option
@click.option("--replace", is_flag=True, help="Replace the schedule of this name, if there is one.")
@common.json_option
def add(
    name: str,
    graph: str,
    cron: str | None,
    every: timedelta | None,
    timezone: str | None,
    inputs: tuple[str, ...],
    workspace: Path,
    replace: bool,
    as_json: bool,
) -> None:
    """Run a graph on a schedule.

    The graph, the inputs and, on the embedded server, your PATH and keys are saved with the schedule. Each
    run takes its own snapshot of the workspace.
    """
    from sealrun.hosts.schedules import Schedules

    loaded_graph, parsed_inputs = graph_arguments.load_graph_and_inputs(graph, inputs, workspace, as_json)
    client = common.get_client()
    add_coroutine = Schedules(client.client).add(
        name,
        loaded_graph,
        parsed_inputs,
        workspace=workspace,
        cron=cron,
        every=every,
        timezone=timezone,
        replace=replace,
    )
    summary = client.call(add_coroutine)
    click.echo(summary.model_dump_json(indent=2) if as_json else _format_schedule(summary))
    if client.client.server.embedded and not as_json:
        click.echo(EMBEDDED_SERVER_NOTICE, err=True)


@schedule.command("list", epilog=format_examples("schedule list", "schedule list --json"))
@common.json_option
def list_schedules(as_json: bool) -> None:
    """Show each schedule, its next time and its last run."""
    from sealrun.hosts.schedules import Schedules

    client = common.get_client()
    summaries = client.call(Schedules(client.client).list())
    if as_json:
        click.echo(json.dumps([summary.model_dump(mode="json") for summary in summaries], indent=2))
    else:
        listing = "\n\n".join(map(_format_schedule, summaries))
        click.echo(listing or "No schedules. Create one with `sealrun schedule add`.")


@schedule.command(epilog=format_examples("schedule remove deps"))
@click.argument("name")
def remove(name: str) -> None:
    """Remove a schedule. A run that it has started continues."""
    from sealrun.contracts.display import escape_unprintable
    from sealrun.hosts.schedules import Schedules

    client = common.get_client()
    run = client.call(Schedules(client.client).remove(name))
    hint = f" Its open run continues; to stop it: sealrun cancel {run}" if run else ""
    click.echo(escape_unprintable(f"Removed.{hint}"))


def _format_schedule(summary: Schedule) -> str:
    from sealrun.contracts.display import escape_unprintable

    next_time = f"{summary.next.astimezone():%a %Y-%m-%d %H:%M %Z}" if summary.next else "never"
    lines = [f"{summary.name}: {summary.when or 'timed through Temporal'}"]
    if summary.workspace:
        lines.append(f"  runs  {summary.graph} in {summary.workspace}")
    lines.append(f"  next  {'paused' if summary.paused else next_time}")
    if summary.last_run:
        lines.append(f"  last  {summary.last_run} ({summary.started:,} started, {summary.skipped:,} skipped)")
    if summary.open_run:
        lines.append(f"  No run starts until this one ends: sealrun wait {summary.open_run}")
    return "\n".join(map(escape_unprintable, lines))
