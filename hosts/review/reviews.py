"""API handlers for reviewing one request. Its URL contains the digest, so its content is immutable."""

from collections import OrderedDict
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.responses import JSONResponse, Response

from sealrun.contracts.approval import Subject
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.change import FileChange
from sealrun.contracts.digests import Digest
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Approval, Report
from sealrun.contracts.run.proof import find_late_baselines, list_unfinished_baselines
from sealrun.hosts.changes import Change
from sealrun.hosts.client import Client
from sealrun.hosts.report_format import Proof, format_proof
from sealrun.hosts.review.answer_form import build_form_fields
from sealrun.hosts.review.api_request import ApiRequest
from sealrun.hosts.review.diffs import build_diff
from sealrun.hosts.review.rendering import render_template
from sealrun.hosts.review.runs import RunArguments

MAX_CACHED_CHANGES = 16


class RequestArguments(RunArguments):
    digest: Digest | None = None
    """None selects the run's latest request or, if there is none, its current change."""


class FileArguments(RequestArguments):
    layout: Literal["unified", "split"] = "unified"
    index: Annotated[int, Field(ge=0)] = 0
    start: Annotated[int, Field(ge=0)] = 0
    expanded: bool = False
    tree: str | None = None


class ReviewHandlers:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._changes: OrderedDict[tuple[str, str | None], Change] = OrderedDict()

    async def render_page(self, api_request: ApiRequest) -> Response:
        arguments = await api_request.parse_arguments(FileArguments)
        report = await self._client.report(arguments.run)
        digest, change = arguments.digest, None
        if not digest or report.find_wait(digest) or _find_approval(report, digest):
            change = await self._load_change(arguments, report)
        digest = digest or (change.digest if change else None)
        wait = report.find_wait(digest)
        return render_template(
            "review.html",
            **_build_status_values(report, digest, api_request.actor),
            change=change,
            proof=await self._load_proof(change.subject, report) if change and change.subject else None,
            tree=None if digest or not report.tree else report.tree.id,
            writer_answer=_find_writer_answer(report, change) if change else None,
            previous_decisions=report.get_previous_decisions(digest),
            fields=build_form_fields(wait.request) if wait and wait.kind == "question" else None,
            diff=await build_diff(change, change.files[0]) if change and change.files else None,
            view=arguments,
        )

    async def render_status_bar(self, api_request: ApiRequest) -> Response:
        arguments = await api_request.parse_arguments(RequestArguments)
        report = await self._client.report(arguments.run)
        status_values = _build_status_values(report, arguments.digest, api_request.actor)
        return render_template("status_bar.html", **status_values)

    async def list_files(self, api_request: ApiRequest) -> Response:
        change = await self._load_change(await api_request.parse_arguments(FileArguments))
        return JSONResponse(
            [[escape_unprintable(file.path), _get_change_kind(file)] for file in change.files]
        )

    async def render_file(self, api_request: ApiRequest) -> Response:
        arguments = await api_request.parse_arguments(FileArguments)
        change = await self._load_change(arguments)
        if arguments.index >= len(change.files):
            raise SealrunError("BAD_INPUT", "the change has no such file")
        diff = await build_diff(
            change, change.files[arguments.index], start=arguments.start, expanded=arguments.expanded
        )
        return render_template("file.html", diff=diff, view=arguments)

    async def _load_proof(self, subject: Subject, report: Report) -> Proof:
        """A `Change` is cached, so the result of a baseline that ended late is read from its run's report."""
        late_baselines: list[AttemptRecord] = []
        for run in filter(None, {evidence.baseline_run for evidence in list_unfinished_baselines(subject)}):
            with suppress(SealrunError):  # A parent's history may have expired.
                baseline_report = report if run == report.run else await self._client.report(run)
                late_baselines += find_late_baselines(subject, baseline_report)
        return format_proof(subject, late_baselines)

    async def _load_change(self, arguments: FileArguments, report: Report | None = None) -> Change:
        """Return the change, cached by digest or tree id, both of which identify immutable content."""
        key = (arguments.run, arguments.digest or arguments.tree)
        if change := self._changes.get(key):
            self._changes.move_to_end(key)
            return change
        report = report or await self._client.report(arguments.run)
        tree, wait = report.tree.id if report.tree else None, report.find_wait(arguments.digest)
        if arguments.tree and arguments.tree != tree:
            raise SealrunError("STALE", "The run's files have changed since. Reload the page.")
        if wait and wait.kind != "approval":
            change = Change(self._client.store, wait.files)
        else:
            change = await self._client.change(arguments.run, arguments.digest)
        if arguments.digest or tree:
            self._changes[arguments.run, arguments.digest or tree] = change
        if len(self._changes) > MAX_CACHED_CHANGES:
            self._changes.popitem(last=False)
        return change


def _get_change_kind(file: FileChange) -> str:
    return "created" if not file.before else "edited" if file.after else "deleted"


def _find_approval(report: Report, digest: str | None) -> Approval | None:
    approvals = (node.approval for node in report.nodes.values() if node.approval)
    return next((approval for approval in approvals if approval.digest == digest), None)


def _build_status_values(report: Report, digest: str | None, actor: str) -> dict[str, Any]:
    wait, approval = report.find_wait(digest), _find_approval(report, digest)
    return {"report": report, "digest": digest, "actor": actor, "wait": wait, "approval": approval}


def _find_writer_answer(report: Report, change: Change) -> tuple[str, str] | None:
    """Return the node name and the answer of the last agent attempt with write access."""
    proof = change.subject.proof if change.subject else ()
    writers = {e.record.id for e in proof if e.kind == "agent" and e.access == "write"}
    answers = [
        (name, attempt.result)
        for name, node in report.nodes.items()
        for attempt in node.attempts
        if attempt.id in writers and isinstance(attempt.result, str) and attempt.result.strip()
    ]
    return answers[-1] if answers else None
