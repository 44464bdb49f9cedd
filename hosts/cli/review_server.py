"""The `serve` command, which runs the review page's HTTP server."""

import functools
import os
import re
from pathlib import Path

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples

_option = functools.partial(click.option, show_envvar=True, show_default=True)


@click.command(
    epilog=format_examples(
        "serve",
        "serve --host 0.0.0.0 --public-url https://review.example.com --user-header X-Forwarded-User",
    )
)
# Not SEALRUN_PORT: Kubernetes sets that for a service named sealrun.
@_option("--host", envvar="SEALRUN_LISTEN_HOST", default="127.0.0.1", help="The address to listen on.")
@_option(
    "--port",
    envvar="SEALRUN_LISTEN_PORT",
    type=click.IntRange(0, 65535),
    default=8377,
    help="0 selects a free port.",
)
@_option(
    "--public-url",
    "public_urls",
    envvar="SEALRUN_PUBLIC_URL",
    multiple=True,
    metavar="URL",
    help="An https address at which browsers reach the page.",
)
@_option(
    "--token-file",
    envvar="SEALRUN_TOKEN_FILE",
    type=common.PATH_TYPE,
    metavar="FILE",
    help="Or set SEALRUN_TOKEN. Default: a generated token, in the state directory.",
)
@_option(
    "--user-header",
    envvar="SEALRUN_USER_HEADER",
    metavar="NAME",
    help="The header in which your proxy sends the user name. The proxy must also send the token.",
)
@_option(
    "--temporal-ui",
    "temporal_uis",
    envvar="SEALRUN_TEMPORAL_UI",
    multiple=True,
    metavar="URL",
    help="The origin of a Temporal UI that may use the codec endpoint.",
)
def serve(
    host: str,
    port: int,
    public_urls: tuple[str, ...],
    token_file: Path | None,
    user_header: str | None,
    temporal_uis: tuple[str, ...],
) -> None:
    """Serve the review page: read changes, follow runs and decide in a browser."""
    import asyncio

    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.hosts.cli.decision_prompts import get_user_name
    from sealrun.hosts.review.server import create_listener, serve_page
    from sealrun.hosts.review.settings import (
        ReviewSettings,
        load_or_create_token,
        normalize_origin,
        validate_public_origin,
    )

    if user_header is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", user_header):
        raise click.BadParameter("give a header's name, such as X-Forwarded-User", param_hint="--user-header")
    provided_token = _read_provided_token(token_file)
    settings = ReviewSettings(
        token=provided_token or load_or_create_token(StateDirectory.locate()),
        actor=get_user_name() or "review page",
        public_origins=tuple(map(validate_public_origin, public_urls)),
        user_header=user_header,
        temporal_ui_origins=tuple(map(normalize_origin, temporal_uis)),
    )
    show_token = not provided_token and not user_header
    with create_listener(host or "127.0.0.1", port) as listener:
        asyncio.run(serve_page(listener, settings, click.echo, show_token=show_token))


def _read_provided_token(token_file: Path | None) -> str | None:
    from sealrun.adapters.filesystem.state_directory import StateDirectory
    from sealrun.hosts.review.settings import check_hidden_from_attempts, read_token_file, validate_token
    from sealrun.hosts.temporal.connection import load_configured_server

    # Remove the variable, so that an embedded worker started by this command does not inherit it.
    env_token = os.environ.pop("SEALRUN_TOKEN", None)
    if not token_file:
        return validate_token(env_token, "SEALRUN_TOKEN") if env_token else None
    token = read_token_file(token_file)
    if not load_configured_server(state_directory := StateDirectory.locate()):
        check_hidden_from_attempts(token_file, state_directory)
    return token
