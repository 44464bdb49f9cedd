"""The `restore`, `export` and `verify` commands, for use after an apply."""

from pathlib import Path

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples


@click.command(epilog=format_examples("restore fix-3fa9c1"))
@common.run_argument
@click.option(
    "--workspace", type=common.PATH_TYPE, metavar="DIR", help="Needed if several workspaces used the run id."
)
@click.option("--keep-edited", is_flag=True, help="Skip the files that were modified after the apply.")
@common.json_option
def restore(run: str, workspace: Path | None, keep_edited: bool, as_json: bool) -> int:
    """Restore the files that a run replaced. It needs no server."""
    from sealrun.contracts.display import escape_unprintable
    from sealrun.contracts.failures import SealrunError
    from sealrun.hosts import changes

    try:
        restored = changes.restore(run, workspace=workspace, keep_edited=keep_edited)
    except SealrunError as error:
        if error.code == "BAD_INPUT":
            raise
        click.echo(f"{error.code}: {escape_unprintable(error.message, keep_newlines=True)}", err=True)
        return common.EXIT_FAILED
    if as_json:
        click.echo(restored.model_dump_json(indent=2))
        return 0
    groups = {
        "restored": restored.restored,
        "already original": restored.already_original,
        "kept": restored.kept,
    }
    for line in (*(f"{label}: {path}" for label, paths in groups.items() for path in paths), *restored.notes):
        click.echo(escape_unprintable(line))
    return 0


@click.command(epilog=format_examples("export fix-3fa9c1", "export fix-3fa9c1 -o audit/fix.receipt"))
@common.run_argument
@click.option("-o", "--output", type=common.PATH_TYPE, metavar="FILE", help="Default: RUN.receipt.")
def export(run: str, output: Path | None) -> None:
    """Write a self-contained receipt: change, proof, decisions and results. Prints its path."""
    output = output or Path(f"{run.replace('/', '_')}.receipt")
    common.get_client().export(run, output)
    click.echo(output)


@click.command(
    epilog=format_examples("verify fix-3fa9c1.receipt", "verify fix-3fa9c1.receipt --workspace /srv/app")
)
@click.argument("receipt", type=common.PATH_TYPE)
@click.option(
    "--workspace", type=common.PATH_TYPE, default=".", metavar="DIR", help="Default: the current directory."
)
@common.json_option
def verify(receipt: Path, workspace: Path, as_json: bool) -> int:
    """Recheck a receipt against a directory, offline."""
    from sealrun.adapters.receipts.verification import verify_receipt

    verification = verify_receipt(receipt, workspace)
    if as_json:
        click.echo(verification.model_dump_json(indent=2))
    else:
        for line in verification.checked:
            click.echo(f"{click.style('✓', fg='green')} {line}")
        for finding in verification.findings:
            click.echo(f"{click.style('✗', fg='red')} {finding.name}: {finding.problem}")
    return 0 if verification.ok else common.EXIT_FAILED
