"""The page's Jinja environment. Values other than Markup have control characters and HTML escaped."""

import shlex
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.report import UNDECIDABLE_MESSAGE, Totals
from sealrun.contracts.run.proof import is_unfinished
from sealrun.hosts import report_format
from sealrun.hosts.file_warnings import NodeAttempt, format_file_warnings


class WaitLabels(NamedTuple):
    """The labels of one kind of wait: its name, its two buttons, and the effect of each button."""

    name: str
    approve_label: str
    deny_label: str
    approve_effect: str
    deny_effect: str


WAIT_LABELS = {
    "approval": WaitLabels(
        "Approval", "Approve", "Deny", "", "This change is not written, and the node fails."
    ),
    "action": WaitLabels(
        "Permission",
        "Allow",
        "Deny",
        "Allowing lets this one action start.",
        "It does not start, and the node fails.",
    ),
    "interrupted": WaitLabels(
        "Interrupted",
        "Run again",
        "Give up",
        "Running again starts the attempt from its beginning.",
        "It does not run again, and the node fails.",
    ),
    "mismatch": WaitLabels(
        "Mismatch",
        "Write again",
        "Stop",
        "The current files are backed up, and the approved bytes are written again.",
        "The files stay as they are now, and the node fails.",
    ),
    "question": WaitLabels("Question", "Answer", "Decline", "", "The node fails without an answer."),
}


def render_template(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def build_run_url(run: str, **query: str) -> str:
    return f"/runs/{quote(run, safe='')}" + (f"?{urlencode(query, safe=':')}" if query else "")


def _format_attempt_warnings(node_kind: str, record: AttemptRecord) -> list[str]:
    return format_file_warnings([NodeAttempt("this attempt", node_kind, record)])


def _get_wait_name(kind: str) -> str:
    return WAIT_LABELS[kind].name if kind in WAIT_LABELS else kind


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _escape_value(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_unprintable(value, keep_newlines=True)
    return "" if value is None else value


_TEMPLATES = Environment(
    loader=PackageLoader("sealrun.hosts.review"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_escape_value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "run_url": build_run_url,
    "report_format": report_format,
    "compute_totals": Totals.from_usage,
    "LABELS": WAIT_LABELS,
    "UNDECIDABLE_MESSAGE": UNDECIDABLE_MESSAGE,
    "format_attempt_warnings": _format_attempt_warnings,
    "is_unfinished": is_unfinished,
}
_TEMPLATES.filters |= {
    "line": escape_unprintable,
    "text": report_format.format_value,
    "truncate_text": report_format.format_truncated_value,
    "wait_name": _get_wait_name,
    "format_count": _format_count,
    "shell_quote": shlex.quote,
}
