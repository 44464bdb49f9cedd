"""The `run`, `wait`, `status`, `cancel`, `retry`, `rebase` and `log` commands."""

import codecs
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sealrun.hosts.cli import common, graph_arguments
from sealrun.hosts.cli.common import format_examples

if TYPE_CHECKING:
    from sealrun.contracts.graph import Graph


@click.command(
    epilog=format_examples(
        'run fix.yaml -i task="Make the parser accept tabs"', "run backlog -i tasks=@todo.txt --detach"
    )
)
@click.argument("graph")
@common.input_option
@common.workspace_option
@common.run_id_option
@common.detach_option
@common.json_option
def run(
    graph: str, inputs: tuple[str, ...], workspace: Path, run_id: str | None, detach: bool, as_json: bool
) -> int:
    """Start a run and follow it.

    GRAPH is a YAML or JSON file, or the name of a ready graph. On a terminal it shows the diff and prompts.
    """
    loaded_graph, parsed_inputs = graph_arguments.load_graph_and_inputs(graph, inputs, workspace, as_json)
    return start_run(loaded_graph, parsed_inputs, workspace, run_id, detach, as_json)


def start_run(
    graph: "Graph", inputs: dict[str, Any], workspace: Path, run_id: str | None, detach: bool, as_json: bool
) -> int:
    """Start a run, follow it unless `detach`, and return the command's exit code."""
    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.hosts.cli.progress_display import follow_and_report
    from sealrun.hosts.run_validation import prepare_run
    from sealrun.hosts.temporal.connection import load_configured_server

    is_local = not load_configured_server(StateDirectory.locate())
    prepared = prepare_run(graph, inputs, workspace, run_id, local=is_local)
    client = common.get_client()
    if not detach:
        client.check_served(graph, workspace)
    return follow_and_report(client, client.launch(prepared), as_json, detach=detach, takes_snapshot=True)


@click.command(epilog=format_examples("wait fix-3fa9c1"))
@common.run_argument
@common.json_option
def wait(run: str, as_json: bool) -> int:
    """Follow a run until it ends or needs a decision."""
    from sealrun.hosts.cli.progress_display import follow_and_report

    return follow_and_report(common.get_client(), run, as_json)


@click.command(epilog=format_examples("status", "status --waiting", "status fix-3fa9c1 --json"))
@click.argument("run", required=False)
@click.option("--waiting", is_flag=True, help="List only the runs that wait for a decision.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many runs to list.")
@common.json_option
def status(run: str | None, waiting: bool, limit: int, as_json: bool) -> int:
    """Show a run, or list the latest ones."""
    from sealrun.hosts.cli.report_output import print_report, print_runs

    client = common.get_client()
    if run is None:
        print_runs(client.runs(limit=limit, only_waiting=waiting), as_json)
        return 0
    report = client.report(run)
    print_report(report, as_json)
    return common.get_exit_code(report)


@click.command(epilog=format_examples("cancel fix-3fa9c1"))
@common.run_argument
@common.json_option
def cancel(run: str, as_json: bool) -> None:
    """Stop a run, and wait until its processes have exited."""
    from sealrun.hosts.cli.report_output import print_report

    print_report(common.get_client().cancel(run), as_json)


@click.command(
    epilog=format_examples(
        "retry fix-3fa9c1", "retry fix-3fa9c1 --from test", "retry fix-3fa9c1 --graph fix.yaml"
    )
)
@common.run_argument
@click.option("--from", "node", metavar="NODE", help="Also rerun this node and its descendants.")
@click.option("--graph", help="Resume with this graph. The nodes that differ run again.")
@common.input_option
@common.detach_option
@common.json_option
def retry(
    run: str, node: str | None, graph: str | None, inputs: tuple[str, ...], detach: bool, as_json: bool
) -> int:
    """Resume a run after a failure, reusing the finished nodes."""
    from sealrun.hosts.cli.progress_display import follow_and_report
    from sealrun.hosts.run_validation import load_validated_graph

    if inputs and not graph:
        raise click.UsageError("-i needs --graph, which declares the type of each input")
    loaded_graph = load_validated_graph(graph_arguments.resolve_graph_path(graph)) if graph else None
    client = common.get_client()
    is_ready_graph = graph and graph_arguments.is_ready_graph(graph)
    if loaded_graph and is_ready_graph and (workspace := client.report(run).workspace):
        from sealrun.hosts.cli.project_defaults import configure_ready_graph

        # The run keeps its inputs, including the test command.
        loaded_graph, _ = configure_ready_graph(loaded_graph, None, Path(workspace), as_json)
    parsed_inputs = graph_arguments.parse_inputs(loaded_graph, inputs) if loaded_graph else None
    client.retry(run, node=node, graph=loaded_graph, inputs=parsed_inputs)
    return follow_and_report(client, run, as_json, detach=detach)


@click.command(epilog=format_examples("rebase fix-3fa9c1"))
@common.run_argument
@common.detach_option
@common.json_option
def rebase(run: str, detach: bool, as_json: bool) -> int:
    """Merge a stale change onto the current files.

    The checks run again and a new approval is requested. The writer is not called again.
    """
    from sealrun.hosts.cli.progress_display import follow_and_report

    client = common.get_client()
    client.rebase(run)
    return follow_and_report(client, run, as_json, detach=detach, takes_snapshot=True)


@click.command(epilog=format_examples("log fix-3fa9c1 test", "log fix-3fa9c1 edit --follow"))
@common.run_argument
@click.argument("node")
@click.option("-f", "--follow", is_flag=True, help="Follow the log until the node has ended.")
@click.option("--item", type=click.IntRange(0), help="Only this item of a for_each, counted from 0.")
@click.option("--raw", is_flag=True, help="The stored bytes: an agent's JSON events, and no headings.")
def log(run: str, node: str, follow: bool, item: int | None, raw: bool) -> None:
    """Show what a node's attempts printed, with secrets redacted."""
    from sealrun.contracts.display import escape_unprintable

    chunks = common.get_client().log(run, node, follow=follow, item=item, raw=raw)
    if raw and not sys.stdout.isatty():
        for chunk in chunks:
            click.echo(chunk, nl=False)
        return
    for text in codecs.iterdecode(chunks, "utf-8", errors="backslashreplace"):
        click.echo(escape_unprintable(text, keep_newlines=True), nl=False)
