"""API handlers that submit a decision, build a signing command or cancel a run."""

import shlex
from typing import Literal

from starlette.responses import JSONResponse, Response

from sealrun.contracts.approval import MAX_NOTE_LENGTH
from sealrun.contracts.base import Model, Text
from sealrun.contracts.digests import Digest
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import UNDECIDABLE_MESSAGE, Waiting
from sealrun.hosts.review.answer_form import parse_answer
from sealrun.hosts.review.api_request import ApiRequest
from sealrun.hosts.review.runs import RunArguments

MAX_QUOTED_CHARACTERS = 200


class Comment(Model):
    path: str
    side: Literal["old", "new"]
    line: int
    code: str
    text: Text

    def __str__(self) -> str:
        location = f"{self.path}:{self.line}" + (" (before the change)" if self.side == "old" else "")
        return f"{location}\n> {self.code.strip()[:MAX_QUOTED_CHARACTERS]}\n{self.text.strip()}"


class DecisionArguments(RunArguments):
    digest: Digest
    """The digest of the request that the page displayed."""
    choice: Literal["approve", "deny", "send back"]
    note: str = ""
    comments: tuple[Comment, ...] = ()
    form: dict[int, str] = {}  # noqa: RUF012

    @property
    def decision(self) -> Literal["approve", "deny"]:
        return "approve" if self.choice == "approve" else "deny"


async def submit_decision(api_request: ApiRequest) -> Response:
    arguments, wait, note = await _parse_decision(api_request)
    is_answer = wait.kind == "question" and arguments.choice == "approve"
    answer = parse_answer(wait.request, arguments.form) if is_answer else None
    await api_request.client.decide(
        wait.run, wait.digest, arguments.decision, actor=api_request.actor, note=note, answer=answer
    )
    return JSONResponse({})


async def get_signing_command(api_request: ApiRequest) -> Response:
    """Return the CLI command for a signed decision. The private key never leaves the approver's machine."""
    arguments, wait, note = await _parse_decision(api_request)
    command_prefix = ["sealrun", arguments.decision, "--sign"]
    command_suffix = ["--note", "@" + note if note.startswith("@") else note] if note else []
    command_suffix += ["--"] * wait.run.startswith("-") + [wait.run, wait.digest]
    return JSONResponse(
        {"command": f"{shlex.join(command_prefix)} ~/.ssh/id_ed25519 {shlex.join(command_suffix)}"}
    )


async def cancel_run(api_request: ApiRequest) -> Response:
    report = await api_request.client.cancel((await api_request.parse_arguments(RunArguments)).run)
    return JSONResponse({"status": report.status})


async def _parse_decision(api_request: ApiRequest) -> tuple[DecisionArguments, Waiting, str | None]:
    arguments = await api_request.parse_arguments(DecisionArguments)
    wait = (await api_request.client.report(arguments.run)).find_wait(arguments.digest)
    if wait is None:
        raise SealrunError("STALE", "What this page shows is no longer current, so nothing was decided.")
    comments = sorted(arguments.comments, key=lambda comment: (comment.path, comment.line))
    note = "\n\n".join([arguments.note.strip(), *map(str, comments)]).strip()
    if error_message := _validate_decision(arguments, wait, note):
        raise SealrunError("BAD_INPUT", error_message)
    return arguments, wait, note or None


def _validate_decision(arguments: DecisionArguments, wait: Waiting, note: str) -> str | None:
    """Return an error message, or None. A send-back is a denial with a note, so both must agree."""
    if not wait.is_decidable:
        return UNDECIDABLE_MESSAGE
    if arguments.choice == "send back" and not wait.sends_back:
        return "This work cannot be sent back: the node has no send_back, or it has no remaining rounds."
    if arguments.choice == "send back" and not note:
        return "Say what should change, here or in a comment on a line."
    if arguments.choice == "deny" and wait.sends_back and note:
        return "A denial with a note would send the work back. Choose Send back, or omit the note."
    if len(note) > MAX_NOTE_LENGTH:
        return f"The note and the comments have {len(note):,} characters; the limit is {MAX_NOTE_LENGTH:,}."
    return None
