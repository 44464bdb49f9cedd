"""Print a change's diff and proof on the terminal."""

import sys
import textwrap
from collections.abc import Iterable, Iterator

import click

from sealrun.adapters.diffs.review import FileReview
from sealrun.contracts.approval import Subject
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.display import escape_unprintable
from sealrun.hosts.changes import Change
from sealrun.hosts.report_format import describe_destination, format_proof

MAX_LINES_WITHOUT_PAGER = 1000
_DIFF_STYLES = {"added": ("+", "green"), "removed": ("-", "red"), "context": (" ", None)}
_PROOF_SYMBOLS = {"passed": ("✓", "green"), "failed": ("✗", "red"), "other": ("·", None)}


def print_review(change: Change, *, err: bool = False) -> None:
    """Print the diff, then the proof and the digest, so that those are still on screen at the prompt."""
    reviews = [change.review(file) for file in change.files]
    diff = "".join(line + "\n" for review in reviews for line in _format_file_diff(review))
    if sys.stdout.isatty() and not err and diff.count("\n") > MAX_LINES_WITHOUT_PAGER:
        click.echo_via_pager(diff)
    else:
        click.echo(diff, nl=False, err=err)
    added, removed = sum(r.added for r in reviews), sum(r.removed for r in reviews)
    file_count_text = f"{len(reviews):,} {'file changes' if len(reviews) == 1 else 'files change'}"
    lines = [f"\n{file_count_text}: +{added:,} -{removed:,}" if reviews else "No file changes."]
    for decision in change.earlier:
        if decision.note:
            decider = escape_unprintable(decision.decider or "someone")
            note = escape_unprintable(decision.note, keep_newlines=True)
            lines.append(f"In an earlier round, {decider} wrote:\n{textwrap.indent(note, '  > ')}")
    if change.subject:
        lines += [
            *_format_subject(change.subject, change.late_baselines),
            f"Digest: {click.style(change.digest, bold=True)}",
        ]
    click.echo("\n".join(lines), err=err)


def _format_file_diff(review: FileReview) -> Iterator[str]:
    yield click.style(f"\n{review.path} ({review.kind})", bold=True)
    for note in review.notes:
        yield click.style(f"! {note}", fg="yellow")
    for hunk in review.hunks:
        yield click.style(hunk.header, fg="cyan")
        for line in hunk.lines:
            sign, color = _DIFF_STYLES[line.kind]
            yield click.style(sign + line.text, fg=color)
            if line.no_newline:
                yield "\\ No newline at end of file"


def _format_subject(subject: Subject, late_baselines: Iterable[AttemptRecord]) -> Iterator[str]:
    proof = format_proof(subject, late_baselines)
    yield "Proof:"
    for line in proof.lines:
        symbol, color = _PROOF_SYMBOLS[line.state]
        yield f"  {click.style(symbol, fg=color)} {line.node}: {line.text}"
    for warning in proof.warnings:
        yield click.style(f"  ! {warning}", fg="yellow")
    if subject.question:
        yield escape_unprintable(subject.question, keep_newlines=True)
    yield describe_destination(subject)
