"""The `check`, `init` and `schema` commands, for writing graphs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sealrun.hosts.cli import common, graph_arguments
from sealrun.hosts.cli.common import format_examples

if TYPE_CHECKING:
    from sealrun.contracts.planner.plan import Plan


@click.command(epilog=format_examples("check fix.yaml", "check fix.yaml --mermaid"))
@click.argument("graph")
@click.option("--mermaid", is_flag=True, help="Print the plan as a Mermaid flowchart.")
@common.json_option
def check(graph: str, mermaid: bool, as_json: bool) -> None:
    """Validate a graph and print its plan. It starts nothing."""
    from sealrun.adapters.graph_files import load_graph_and_plan
    from sealrun.contracts.planner.plan_format import format_plan_mermaid, format_plan_text
    from sealrun.hosts.run_validation import check_engine_names

    loaded_graph, plan = load_graph_and_plan(graph_arguments.resolve_graph_path(graph))
    check_engine_names(loaded_graph)
    if as_json:
        click.echo(json.dumps(loaded_graph.to_document(), indent=2))
    else:
        click.echo((format_plan_mermaid(plan) if mermaid else format_plan_text(plan)).rstrip("\n"))
    for name in _find_unapplied_writers(plan):
        click.echo(
            f"note: no apply comes after {name}, so its edits are never written; see 'needs'", err=True
        )


def _find_unapplied_writers(plan: "Plan") -> list[str]:
    """Return the writers that no apply node depends on, if there is one. File order implies no dependency."""
    from sealrun.contracts.planner.topology import find_reachable, map_needs

    apply_nodes = [name for name, node in plan.nodes.items() if node.kind == "apply"]
    dependencies = find_reachable(map_needs(plan), apply_nodes)
    return [name for name in plan.writers if apply_nodes and name not in dependencies]


@click.command(epilog=format_examples("init", "init fix", "init repair -o ci/repair.yaml"))
@click.argument("name", required=False)
@click.option("-o", "--output", type=common.PATH_TYPE, metavar="FILE", help="Default: NAME.yaml.")
def init(name: str | None, output: Path | None) -> None:
    """List the ready graphs, or copy one to a file for editing."""
    from sealrun.adapters.graph_files import load_graph
    from sealrun.hosts.graphs import get_ready_graphs

    ready_paths = get_ready_graphs()
    if name is None:
        for graph_name, path in ready_paths.items():
            click.echo(f"{graph_name:<8} {' '.join((load_graph(path).description or '').split())}")
        return
    if name not in ready_paths:
        raise click.UsageError(f"there is no ready graph {name!r}; there are {', '.join(ready_paths)}")
    output = output or Path(f"{name}.yaml")
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        with output.open("xb") as file:
            file.write(ready_paths[name].read_bytes())
    except FileExistsError:
        raise click.UsageError(f"{output} already exists; pass another path with -o") from None
    required = [key for key, schema in load_graph(output).inputs.items() if "default" not in schema]
    input_options = "".join(f' -i {key}="…"' for key in required)
    click.echo(f"Wrote {output}. Read it, then: sealrun run {output}{input_options}")


@click.command(epilog=format_examples("schema > graph.schema.json"))
def schema() -> None:
    """Print the JSON Schema of a graph file, for an editor's completion."""
    from sealrun.contracts.graph_schema import build_graph_schema

    click.echo(json.dumps(build_graph_schema(), indent=2))
