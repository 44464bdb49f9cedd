"""Interactive terminal prompts for a decision or an answer."""

import getpass
import json
from typing import Any

import click

from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.planner.inputs import parse_by_schema
from sealrun.contracts.report import Waiting
from sealrun.hosts.blocking import BlockingClient
from sealrun.hosts.cli.review_output import print_review

_QUESTIONS = {
    "approval": "Approve exactly these bytes?",
    "action": "Allow it?",
    "interrupted": "Run it again?",
    "mismatch": "Back up the current files, and write again?",
}


def prompt_for_request(client: BlockingClient, run: str, request: Waiting) -> bool:
    """Prompt for a decision on `request`. Return False if the user defers it or cannot decide it here."""
    if not request.is_decidable or get_user_name() in request.approved_by:
        return False
    click.secho(f"\n{escape_unprintable(request.run)}: {request.node} waits ({request.kind})", bold=True)
    if request.kind == "approval":
        try:
            print_review(client.change(run, request.digest))
        except SealrunError as error:
            if error.code != "BAD_INPUT":
                raise
            click.echo(escape_unprintable(error.message), err=True)  # Such as a newer version's subject.
            return False
    else:
        click.echo(escape_unprintable(request.message or "", keep_newlines=True))
        if request.request is not None and request.request != {"type": "string"}:
            request_json = json.dumps(request.request, indent=2, ensure_ascii=False)
            click.echo(escape_unprintable(request_json, keep_newlines=True))
    if request.approvers:
        return False
    prompt = _prompt_for_answer if request.kind == "question" else _prompt_for_decision
    while True:
        try:
            return prompt(client, run, request)
        except SealrunError as error:
            click.echo(escape_unprintable(error.message), err=True)
            if not client.report(run).find_wait(request.digest):
                return True


def parse_answer(schema: Any, text: str) -> Any:
    try:
        return parse_by_schema(schema or {"type": "string"}, text)
    except (ValueError, RecursionError) as error:
        raise SealrunError("BAD_INPUT", f"the answer cannot be read: {error}") from None


def get_user_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return None


def _prompt_for_answer(client: BlockingClient, run: str, request: Waiting) -> bool:
    text = click.prompt("Your answer (empty: later)", default="", show_default=False)
    if text:
        answer = parse_answer(request.request, text)
        client.decide(run, request.digest, "approve", actor=get_user_name(), answer=answer)
    return bool(text)


def _prompt_for_decision(client: BlockingClient, run: str, request: Waiting) -> bool:
    choices = ["yes", "no", *(["send back"] if request.sends_back else []), "later"]
    choices_text = ", ".join(f"[{option[0]}]{option[1:]}" for option in choices)
    choice = None
    while choice is None:
        response = click.prompt(f"{_QUESTIONS[request.kind]} {choices_text}").strip().lower()
        choice = next((option for option in choices if response in (option, option[0])), None)
    if choice == "later":
        return False
    note = click.prompt("What should change") if choice == "send back" else None
    client.decide(
        run, request.digest, "approve" if choice == "yes" else "deny", actor=get_user_name(), note=note
    )
    return True
