"""The `up` and `down` commands for the embedded server, and `worker` for a cluster."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples


@click.command(epilog=format_examples("up", "up --json") + '\n  eval "$(sealrun up)"; temporal workflow list')
@common.json_option
def up(as_json: bool) -> None:
    """Start the embedded server and worker, and print the settings for Temporal's own tools."""
    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.hosts.embedded import control
    from sealrun.hosts.temporal.connection import load_configured_server

    state_directory = StateDirectory.locate()
    if server := load_configured_server(state_directory):
        raise click.UsageError(f"Temporal is configured at {server.address}; for that, use `sealrun worker`")
    worker_info = control.ensure_running(state_directory)
    settings = {"TEMPORAL_ADDRESS": worker_info.address, "TEMPORAL_CODEC_ENDPOINT": worker_info.codec}
    if as_json:
        click.echo(json.dumps({**worker_info._asdict(), "env": settings}, indent=2))
        return
    click.echo(f"# Sealrun is up. Temporal's UI: {worker_info.ui}")
    click.echo("# Payloads are encrypted. Give the UI the codec endpoint below, and keep that private.")
    for name, value in settings.items():
        click.echo(f"export {name}={value}")


@click.command(epilog=format_examples("down"))
def down() -> None:
    """Stop the embedded server and worker.

    Open runs resume at the next command. An attempt that is running is stopped, and counts as interrupted.
    """
    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.hosts.embedded import control

    click.echo("Stopped." if control.shut_down(StateDirectory.locate()) else "Not running.")


def _make_env_option(*names: str, **attributes: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a click option that also reads the environment variable SEALRUN_<last of `names`>."""
    return click.option(*names, envvar=f"SEALRUN_{names[-1].upper()}", show_envvar=True, **attributes)


@click.command(epilog="\b\nExamples:\n  TEMPORAL_ADDRESS=temporal:7233 sealrun worker --workspace /srv/app")
@_make_env_option(
    "--workspace",
    "workspaces",
    type=common.PATH_TYPE,
    multiple=True,
    metavar="DIR",
    help="Serve this directory.",
)
@_make_env_option("--engine", "engines", multiple=True, metavar="NAME", help="Default: every engine on PATH.")
@_make_env_option(
    "--config",
    "config",
    type=common.PATH_TYPE,
    metavar="FILE",
    help="Default: config.yaml in the state directory.",
)
@_make_env_option("--health", "health", metavar="[IP:]PORT", help="Serve /healthz and /readyz.")
@_make_env_option("--metrics", "metrics", metavar="[IP:]PORT", help="Serve /metrics for Prometheus.")
@_make_env_option(
    "--traces", "traces", is_flag=True, help="Export traces, as configured by the OTEL_* variables."
)
@_make_env_option(
    "--log-format", "log_format", type=click.Choice(["json", "text"]), help="Default: text on a terminal."
)
def worker(
    workspaces: tuple[Path, ...], engines: tuple[str, ...], log_format: str | None, **options: Any
) -> None:
    """Run a worker for a Temporal server of your own. SIGTERM lets its attempts drain."""
    from sealrun.hosts.workers.cluster_worker import run_cluster_worker
    from sealrun.hosts.workers.process import configure_logging, run_main_loop

    configure_logging(as_json=log_format == "json" if log_format else not sys.stderr.isatty())
    names = " ".join(engines).replace(",", " ").split()
    run_main_loop(run_cluster_worker(workspaces, engines=names or None, **options))
