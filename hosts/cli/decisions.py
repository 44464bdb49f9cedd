"""The `approve`, `deny`, `answer` and `diff` commands."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from sealrun.hosts.cli import common
from sealrun.hosts.cli.common import format_examples


def _add_decision_options(command: Callable[..., int]) -> Callable[..., int]:
    options = (
        common.run_argument,
        click.argument("digest"),
        click.option("--note", help="Recorded with the decision. @FILE reads a file."),
        click.option("--actor", help="The name to record as the decider. Default: your user name."),
        click.option(
            "--sign", type=common.PATH_TYPE, metavar="KEY", help="Sign the decision with this SSH key."
        ),
        common.detach_option,
        common.json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(
    epilog=format_examples(
        "approve fix-3fa9c1 sha256:9b…", "approve fix-3fa9c1 sha256:9b… --sign ~/.ssh/id_ed25519"
    )
)
@_add_decision_options
def approve(**options: Any) -> int:
    """Approve the request with this digest, then follow the run."""
    return _submit_decision("approve", **options)


@click.command(epilog=format_examples('deny fix-3fa9c1 sha256:9b… --note "Keep the old signature"'))
@_add_decision_options
def deny(**options: Any) -> int:
    """Deny the request with this digest, then follow the run.

    With a note, a node that has send_back returns the work to the agent.
    """
    return _submit_decision("deny", **options)


@click.command(
    epilog=format_examples(
        "answer plan-77e0b2 sha256:4c… postgres", "answer plan-77e0b2 sha256:4c… '{\"keep\": true}'"
    )
)
@_add_decision_options
@click.argument("text")
def answer(**options: Any) -> int:
    """Answer a question, then follow the run. TEXT is JSON unless the question asks for text."""
    return _submit_decision("approve", **options)


def _submit_decision(
    decision: Literal["approve", "deny"],
    run: str,
    digest: str,
    note: str | None,
    actor: str | None,
    sign: Path | None,
    detach: bool,
    as_json: bool,
    text: str | None = None,
) -> int:
    from sealrun.hosts.cli.decision_prompts import get_user_name, parse_answer
    from sealrun.hosts.cli.progress_display import follow_and_report

    client, parsed_answer = common.get_client(), None
    if text is not None:
        wait = client.report(run).find_wait(digest)
        schema = wait.request if wait and wait.is_decidable else None
        parsed_answer = parse_answer(schema, common.read_text_argument(text))
    note = note and common.read_text_argument(note)
    client.decide(
        run, digest, decision, actor=actor or get_user_name(), note=note, answer=parsed_answer, sign=sign
    )
    return follow_and_report(client, run, as_json, detach=detach, interactive=False)


@click.command(epilog=format_examples("diff fix-3fa9c1", "diff fix-3fa9c1 | git apply"))
@common.run_argument
@click.argument("digest", required=False)
@click.option("--patch/--review", default=None, help="Default: a review on a terminal, otherwise a patch.")
def diff(run: str, digest: str | None, patch: bool | None) -> None:
    """Show a run's change: as a review with its proof, or as a patch for `git apply`."""
    from sealrun.hosts.cli.review_output import print_review

    change = common.get_client().change(run, digest)
    if patch or (patch is None and not sys.stdout.isatty()):
        change.write_patch(sys.stdout.buffer)
    else:
        print_review(change)
