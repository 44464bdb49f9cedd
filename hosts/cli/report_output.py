"""Print reports and run lists. Control characters in text from a user or a model are escaped."""

import json
from collections.abc import Iterator
from typing import TypeVar

import click

from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import BASELINE_START_FAILURE, Failure
from sealrun.contracts.report import (
    UNDECIDABLE_MESSAGE,
    NodeProgress,
    NodeReport,
    Report,
    RunSummary,
    Waiting,
)
from sealrun.hosts.file_warnings import NodeAttempt, format_file_warnings
from sealrun.hosts.report_format import (
    describe_attempt,
    describe_decision,
    describe_totals,
    format_truncated_value,
    shorten_command,
)

NodeT = TypeVar("NodeT", bound=NodeProgress)

_INACTIVE_STATUSES = ("pending", "completed", "cancelled", "skipped")
_UNKNOWN_STATUS_SYMBOL = ("·", None)
_STATUS_SYMBOLS = {
    "pending": ("·", None),
    "running": ("▸", "cyan"),
    "waiting": ("?", "yellow"),
    "completed": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("✗", "red"),
    "skipped": ("-", None),
}
MAX_DISPLAYED_NODES, MAX_DISPLAYED_FILES, MAX_DISPLAYED_WAITS = 50, 20, 10
MAX_COMMAND_CHARACTERS = 80


def print_report(report: Report, as_json: bool, *, with_hints: bool = True) -> None:
    if as_json:
        click.echo(report.model_dump_json(indent=2, ensure_ascii=True))
    else:
        click.echo("\n".join([*_format_report(report), *(_format_hints(report) if with_hints else ())]))


def print_runs(runs: list[RunSummary], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([run.model_dump(mode="json") for run in runs], indent=2))
        return
    width = max((len(run.run) for run in runs), default=0)
    for run in runs:
        waits = ", ".join(f"{node}: {kind}" for node, kind in run.waiting)
        start_time = f"{run.started.astimezone():%Y-%m-%d %H:%M}"
        details = escape_unprintable(f"{run.workspace or ''}  {waits}".rstrip())
        status = _style_by_status(run.status, f"{run.status:<9}")
        click.echo(f"{escape_unprintable(run.run):<{width}}  {status}  {start_time}  {details}")
    if not runs:
        click.echo("No runs. Try: sealrun demo", err=True)


def select_displayed_nodes(nodes: dict[str, NodeT], max_count: int) -> dict[str, NodeT]:
    """Return all `nodes` if there are at most `max_count`, else the first that are active or failed."""
    if len(nodes) <= max_count:
        return nodes
    names = [name for name, node in nodes.items() if node.status not in _INACTIVE_STATUSES]
    return {name: nodes[name] for name in names[:max_count]}


def format_node_line(name: str, node: NodeProgress, width: int = 0, detail: str | None = None) -> str:
    details = [
        f"round {node.round}" if node.round > 1 else None,
        f"{node.items[0]} of {node.items[1]} items" if node.items else None,
        node.failure.code if node.failure else None,
        detail,
        node.note,
    ]
    symbol = _style_by_status(node.status, _STATUS_SYMBOLS.get(node.status, _UNKNOWN_STATUS_SYMBOL)[0])
    detail_text = escape_unprintable(" · ".join(filter(None, details)))
    return f"{symbol} {name:<{width}}  {escape_unprintable(node.status):<9}  {detail_text}".rstrip()


def _format_report(report: Report) -> Iterator[str]:
    yield f"Run {escape_unprintable(report.run)}: {_style_by_status(report.status, report.status)}"
    if report.note:
        yield escape_unprintable(report.note)
    displayed_nodes = select_displayed_nodes(report.nodes, MAX_DISPLAYED_NODES)
    width = max(map(len, displayed_nodes), default=0)
    for name, node in displayed_nodes.items():
        yield "  " + format_node_line(name, node, width, _format_node_detail(node))
    if len(displayed_nodes) < len(report.nodes):
        yield f"  … and {len(report.nodes) - len(displayed_nodes):,} more nodes; --json lists them all"
    for warning in format_file_warnings(_select_last_attempts(report)):
        yield click.style(f"  ! {warning}", fg="yellow")
    if report.usage.calls:
        yield f"Usage: {describe_totals(report.usage)}"
    for rejected in report.rejected[-3:]:
        yield f"Rejected signal: {escape_unprintable(rejected.reason)}"
    yield from _format_results(report)
    if report.failure:
        message = escape_unprintable(report.failure.message, keep_newlines=True)
        yield f"\n{_style_by_status('failed', report.failure.code)}: {message}"


def _select_last_attempts(report: Report) -> list[NodeAttempt]:
    return [
        NodeAttempt(name, node.kind, record)
        for name, node in report.nodes.items()
        for record in {attempt.item: attempt for attempt in node.attempts}.values()
    ]


def _format_node_detail(node: NodeReport) -> str | None:
    if node.written and node.written.commit:
        return f"commit {node.written.commit[:12]} on {node.written.branch}"
    if node.kind == "apply" and node.written and node.result is not None:
        file_count = sum(target["outcome"] == "verified" for target in node.result)
        return f"{file_count:,} {'file' if file_count == 1 else 'files'} written and read back"
    if node.approval and node.approval.decisions:
        last_decision = node.approval.decisions[-1]
        decider = "rule" if last_decision.route == "rule" else last_decision.decider or "an unnamed actor"
        return f"{describe_decision(last_decision)} by {decider}"
    if node.attempts and node.kind != "value" and not node.items and node.status != "pending":
        record = node.attempts[-1]
        command = shorten_command(record.command, MAX_COMMAND_CHARACTERS)
        return " · ".join(filter(None, [command, describe_attempt(record)]))
    return None


def _format_results(report: Report) -> Iterator[str]:
    """Yield the results of the nodes that no other node needs: the output of a run without an apply."""
    dependencies = {need for node in report.nodes.values() for need in node.needs}
    sink_nodes = [
        (name, node)
        for name, node in report.nodes.items()
        if name not in dependencies and node.result is not None
    ]
    for name, node in sink_nodes[:5] if report.ended else ():
        result = node.result
        if node.kind == "run" and isinstance(result, dict) and "stdout" in result:
            result = None if node.failure else result["stdout"]
        if node.kind in ("approve", "apply") or result in (None, ""):
            continue
        text = escape_unprintable(format_truncated_value(result), keep_newlines=True)
        yield f"\n{click.style(name, bold=True)}:\n{text}"


def _format_hints(report: Report) -> Iterator[str]:
    run = escape_unprintable(report.run)
    for request in report.waiting[:MAX_DISPLAYED_WAITS]:
        yield from _format_request(run, request)
    if len(report.waiting) > MAX_DISPLAYED_WAITS:
        yield f"\n… and {len(report.waiting) - MAX_DISPLAYED_WAITS:,} more wait"
    if report.failure and report.nodes:
        yield f"\n{_format_recovery_hint(run, report.failure, report)}"
    elif report.status == "completed" and _has_unapplied_edits(report):
        yield f"\nThe edits were not applied to your files. See them: sealrun diff {run}"
    if report.ended and any(node.written and node.written.backup for node in report.nodes.values()):
        yield f"Undo: sealrun restore {run}"


def _has_unapplied_edits(report: Report) -> bool:
    may_have_applied = any(node.written or node.children for node in report.nodes.values())
    return bool(report.tree and report.tree.change) and not may_have_applied


def _format_recovery_hint(run: str, failure: Failure, report: Report) -> str:
    if failure.code == "STALE":
        return f"Merge it onto the current files: sealrun rebase {run}"
    # A CONFLICT that no node reports comes from a rebase, and a retry would fail with STALE again.
    node_failure_codes = {node.failure.code for node in report.nodes.values() if node.failure}
    if failure.code == "CONFLICT" and "CONFLICT" not in node_failure_codes:
        return f"Or merge it manually: sealrun diff {run} | git apply --reject"
    if BASELINE_START_FAILURE in failure.message:
        return (
            f"Install what is missing, then: sealrun retry {run}\n"
            "Or correct the command (--test, or `test` in sealrun.yaml) or the settings, and start a new run."
        )
    return f"Resume: sealrun retry {run}   (if you have edited the graph, add: --graph FILE)"


def _format_request(run: str, request: Waiting) -> Iterator[str]:
    location = request.node if request.run == run else f"{escape_unprintable(request.run)}: {request.node}"
    message = escape_unprintable(request.message or request.kind, keep_newlines=True)
    yield f"\n{click.style(location, bold=True)} waits: {message}"
    if not request.is_decidable:
        yield f"  {escape_unprintable(request.kind)}: {UNDECIDABLE_MESSAGE}"
        return
    if request.kind == "approval" and not request.files:
        yield "  No file changes."
    for file in request.files[:MAX_DISPLAYED_FILES]:
        yield f"  {'A' if not file.before else 'M' if file.after else 'D'} {escape_unprintable(file.path)}"
    if len(request.files) > MAX_DISPLAYED_FILES:
        yield f"  … and {len(request.files) - MAX_DISPLAYED_FILES:,} more files"
    if request.quorum > 1:
        names = escape_unprintable(", ".join(request.approved_by))
        yield f"  approved by {len(request.approved_by)} of {request.quorum}: {names}"
    sign_option = " --sign KEY" if request.approvers else ""
    if request.kind == "approval":
        yield f"  sealrun diff {run} {request.digest}"
    if request.kind == "question":
        yield f"  sealrun answer {run} {request.digest} TEXT"
    else:
        yield f"  sealrun approve {run} {request.digest}{sign_option}"
    yield f"  sealrun deny {run} {request.digest}{sign_option}"


def _style_by_status(status: str, text: str) -> str:
    return click.style(escape_unprintable(text), fg=_STATUS_SYMBOLS.get(status, _UNKNOWN_STATUS_SYMBOL)[1])
