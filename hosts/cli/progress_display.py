"""Display a run's progress on the terminal, and prompt when it needs a decision."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import click

from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.report import NodeProgress, Progress, Report
from sealrun.hosts.blocking import BlockingClient
from sealrun.hosts.cli.common import can_prompt, get_exit_code
from sealrun.hosts.cli.report_output import format_node_line, print_report, select_displayed_nodes

MAX_LIVE_NODES = 20
NO_SNAPSHOT_WARNING = "warning: no worker has taken the snapshot yet, so later edits may still reach the run"


def follow_and_report(
    client: BlockingClient,
    run: str,
    as_json: bool,
    *,
    detach: bool = False,
    interactive: bool = True,
    takes_snapshot: bool = False,
) -> int:
    """Follow `run` unless `detach`, print its report, and return the command's exit code."""
    try:
        if detach:
            if takes_snapshot and not client.wait_for_snapshot(run):
                click.echo(NO_SNAPSHOT_WARNING, err=True)
            if as_json:
                print_report(client.report(run), as_json)
            else:
                click.echo(run)
                click.echo(f"Follow it with: sealrun wait {run}", err=True)
            return 0
        report = follow_run(client, run)
        while report.waiting and interactive and can_prompt(as_json, sys.stdout):
            from sealrun.hosts.cli.decision_prompts import prompt_for_request

            if not any(prompt_for_request(client, run, request) for request in report.waiting):
                report = client.report(run)
                break
            report = follow_run(client, run)
    except (KeyboardInterrupt, click.Abort):
        click.echo(
            f"\nThe run continues. Follow it: sealrun wait {run}   Stop it: sealrun cancel {run}", err=True
        )
        raise click.Abort from None
    print_report(report, as_json)
    if report.failure:
        _print_sign_in_hints(report)
    return get_exit_code(report)


def _print_sign_in_hints(report: Report) -> None:
    engines = {
        call.requested.adapter
        for node in report.nodes.values()
        if node.failure
        for attempt in node.attempts
        for call in attempt.calls
        if call.failure and call.failure.code == "AUTH"
    }
    if engines:
        from sealrun.adapters.engines.selection import ENGINE_PREFERENCE, get_sign_in_hint

        for name in filter(engines.__contains__, ENGINE_PREFERENCE):
            click.echo(get_sign_in_hint(name), err=True)


def follow_run(client: BlockingClient, run: str) -> Report:
    is_terminal = sys.stderr.isatty()
    display = _open_live_display(run) if is_terminal else contextlib.nullcontext(_create_line_display())
    with display as display_progress:
        while True:
            for progress in client.follow(run):
                display_progress(progress)
            if (report := client.report(run)).status != "running":
                return report


def _create_line_display() -> Callable[[Progress], None]:
    displayed_states: dict[str, tuple[object, ...]] = {}

    def display_progress(progress: Progress) -> None:
        if progress.note:
            click.echo(escape_unprintable(progress.note), err=True)
        for name, node in progress.nodes.items():
            state = (node.status, node.round, node.note)
            if node.status != "pending" and displayed_states.get(name) != state:
                displayed_states[name] = state
                click.echo(format_node_line(name, node), err=True)

    return display_progress


@contextlib.contextmanager
def _open_live_display(run: str) -> Iterator[Callable[[Progress], None]]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress import Progress as Spinners
    from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.text import Text

    nodes: dict[str, NodeProgress] = {}
    header = Spinners(SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    task = header.add_task(escape_unprintable(run))

    def display_progress(progress: Progress) -> None:
        nodes.update(progress.nodes)
        displayed_nodes = select_displayed_nodes(nodes, MAX_LIVE_NODES)
        finished_count = sum(node.status not in ("pending", "running", "waiting") for node in nodes.values())
        summary = f"{finished_count} of {len(nodes)} nodes" if nodes else "taking the snapshot"
        header.update(task, description=escape_unprintable(f"{run}: {progress.note or summary}"))
        width = max(map(len, displayed_nodes), default=0)
        lines = [
            Text.from_ansi(format_node_line(name, node, width), no_wrap=True)
            for name, node in displayed_nodes.items()
        ]
        live.update(Group(header, *lines))

    with Live(header, console=Console(stderr=True), transient=True, refresh_per_second=8) as live:
        yield display_progress
