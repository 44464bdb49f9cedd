"""The `doctor` command, which prints the diagnostic checks."""

import json

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples


@click.command(epilog=format_examples("doctor", "doctor --live"))
@click.option("--live", is_flag=True, help="Make one minimal call to each installed engine.")
@common.json_option
def doctor(live: bool, as_json: bool) -> int:
    """Check the engines, the server, git and confinement."""
    import asyncio
    from dataclasses import asdict

    from sealrun.contracts.display import escape_unprintable
    from sealrun.hosts.diagnostics import run_diagnostics

    results = asyncio.run(run_diagnostics(live=live))
    if as_json:
        click.echo(json.dumps({result.name: asdict(result) for result in results}, indent=2))
    else:
        symbols = {"ok": click.style("✓", fg="green"), "note": click.style("-", fg="yellow")}
        for result in results:
            symbol = symbols.get(result.state, click.style("✗", fg="red"))
            click.echo(f"{symbol} {result.name:<12} {escape_unprintable(result.detail)}")
    return common.EXIT_FAILED if any(result.state == "problem" for result in results) else 0
