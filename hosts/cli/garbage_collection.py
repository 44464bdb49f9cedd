"""The `gc` command."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples

if TYPE_CHECKING:
    from sealrun.hosts.collecting import CollectionResult


@click.command(epilog=format_examples("gc", "gc --older-than 7d --dry-run"))
@click.option(
    "--older-than", type=common.DURATION, help="At least 1h. Default: `retention` in config.yaml, or 30d."
)
@click.option("--dry-run", is_flag=True, help="Only print what would be deleted.")
@click.option(
    "--sole-user", is_flag=True, help="State that no other Temporal server or namespace needs this store now."
)
@common.json_option
def gc(older_than: timedelta | None, dry_run: bool, sole_user: bool, as_json: bool) -> int:
    """Delete the data of old runs.

    Their diffs, logs and backups are deleted, so they can no longer be retried or restored. What an open run
    or a schedule needs is always retained. The worker does this automatically once a day.
    """
    from sealrun.contracts.display import escape_unprintable
    from sealrun.hosts.collecting import collect
    from sealrun.hosts.collecting.tenancy import register_namespace

    if sole_user and dry_run:
        raise click.UsageError("--sole-user is saved permanently, so it cannot be used with --dry-run")
    client = common.get_client()
    if sole_user:
        client.call(register_namespace(client.client, sole_user=True))
    collected = client.call(collect(client.client, older_than, dry_run=dry_run))
    click.echo(collected.model_dump_json(indent=2) if as_json else _format_gc_result(collected))
    if collected.held_back:
        click.echo(
            f"The store, logs and backups were skipped: {escape_unprintable(collected.held_back)}",
            err=True,
        )
    return common.EXIT_FAILED if collected.held_back else 0


def _format_gc_result(collected: CollectionResult) -> str:
    from rich.filesize import decimal

    cutoff = f"{collected.cutoff.astimezone():%Y-%m-%d %H:%M}"
    freed = {kind.replace("_", " "): amount for kind, amount in collected.freed.items() if amount.count}
    if not freed:
        return f"Nothing from before {cutoff} to remove."
    total = decimal(sum(amount.bytes for amount in freed.values()))
    lines = [
        f"  {kind:<12} {amount.count:>9,}  {decimal(amount.bytes):>10}" for kind, amount in freed.items()
    ]
    verb = "Would free" if collected.dry_run else "Freed"
    return "\n".join([f"{verb} {total} from before {cutoff}:", *lines])
