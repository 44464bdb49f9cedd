"""Format usage, attempts and proof for the CLI and the review page. Control characters are escaped."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sealrun.contracts.approval import Evidence, RecordedDecision, Subject
from sealrun.contracts.attempt import AttemptRecord, Identity
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.report import Totals
from sealrun.contracts.run.proof import (
    classify_coverage,
    is_unchecked,
    is_unfinished,
    ran_on_snapshot,
    select_relevant_evidence,
)
from sealrun.hosts.file_warnings import NodeAttempt, format_file_warnings

MAX_COMMAND_CHARACTERS, MAX_VALUE_CHARACTERS = 200, 8_000


@dataclass(frozen=True)
class ProofLine:
    """`state` is `passed` or `failed` only for a check that ran on the tree submitted for approval."""

    node: str
    state: Literal["passed", "failed", "other"]
    text: str


@dataclass(frozen=True)
class Proof:
    lines: list[ProofLine]
    warnings: list[str]


def describe_totals(totals: Totals) -> str:
    if totals.partial and not totals.input_tokens + totals.output_tokens:
        return "unknown"
    text = f"{totals.input_tokens:,} tokens in, {totals.output_tokens:,} out"
    if totals.cost_usd is not None:
        dollars = f"${totals.cost_usd:.2f}" if totals.cost_usd >= 0.1 else f"${totals.cost_usd:.4f}"
        text += f", at least {dollars}" if totals.cost_partial else f", {dollars}"
    return text + (" (partial: some usage is unknown)" if totals.partial else "")


def describe_identity(requested: Identity, effective: Identity | None) -> str:
    effective_model = effective.model if effective else None
    adapter = effective.adapter if effective else requested.adapter
    is_other_model = requested.model and requested.model not in (effective_model or "")
    requested_suffix = f" (requested {requested.model})" if is_other_model else ""
    return escape_unprintable(f"{adapter}, model {effective_model or 'unknown'}{requested_suffix}")


def describe_attempt(record: AttemptRecord) -> str:
    details = []
    if calls := [call for call in record.calls if call.spawned]:
        usage = describe_totals(sum((Totals.from_usage(call.usage) for call in calls), Totals()))
        details.append(describe_identity(calls[-1].requested, calls[-1].effective))
        details.append("usage unknown" if usage == "unknown" else usage)
    if record.unavailable:
        adapters = ", ".join(identity.adapter for identity in record.unavailable)
        details.append(f"unavailable: {escape_unprintable(adapters)}")
    if record.transport_failure:
        details.append(f"then {escape_unprintable(record.transport_failure.code)}")
    if record.cached:
        details.append("cached")
    if record.seconds:
        details.append(f"{record.seconds:.1f} s")
    return " · ".join(details)


def describe_decision(decision: RecordedDecision) -> str:
    """Return the decision as a past participle, or verbatim if it is unknown to this version."""
    return {"approve": "approved", "deny": "denied"}.get(decision.decision, decision.decision)


def describe_destination(subject: Subject) -> str:
    destination = subject.destination
    if destination is None:
        return "Approving writes nothing: no apply follows."
    if not destination.branch:
        return escape_unprintable(f"Approving writes these bytes to {subject.workspace}.")
    suffix = ", together with your uncommitted work" if destination.include_uncommitted else ""
    return escape_unprintable(
        f"Approving commits these bytes on the new branch {destination.branch}{suffix}."
    )


def shorten_command(command: str | None, max_characters: int = MAX_COMMAND_CHARACTERS) -> str | None:
    """Return one line. The middle is cut, since a record's `command` starts with the node's variables."""
    line = command and " ".join(command.split())
    if not line or len(line) <= max_characters:
        return line
    return f"{line[: max_characters // 2]}…{line[-(max_characters // 2) :]}"


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def format_truncated_value(value: Any) -> str:
    """Return `value` as unescaped text of at most MAX_VALUE_CHARACTERS, with a notice if it is longer."""
    text = format_value(value).rstrip()
    if (omitted_count := len(text) - MAX_VALUE_CHARACTERS) <= 0:
        return text
    return f"{text[:MAX_VALUE_CHARACTERS]}\n… {omitted_count:,} more characters; --json prints them all"


def format_proof(subject: Subject, late_baselines: Iterable[AttemptRecord] = ()) -> Proof:
    late_records = {record.id: record for record in late_baselines}
    lines = [
        _format_baseline_line(evidence, late_records.get(evidence.record.id), subject)
        if evidence.baseline_run
        else _format_proof_line(evidence, subject)
        for evidence in subject.proof
    ]
    warnings = []
    if is_unchecked(subject):
        warnings.append("No command has checked these very files.")
    if unconfined := sorted({e.node for e in subject.proof if e.record.confined is False}):
        warnings.append(f"Not confined, and so able to access your files: {', '.join(unconfined)}.")
    attempts = [NodeAttempt(e.node, e.kind, e.record) for e in select_relevant_evidence(subject)]
    return Proof(lines, warnings + format_file_warnings(attempts))


def _format_baseline_line(
    evidence: Evidence, late_record: AttemptRecord | None, subject: Subject
) -> ProofLine:
    record = late_record or evidence.record
    if is_unfinished(record):
        result = f"no result yet; see `sealrun status {evidence.baseline_run}`"
    elif record.status == "cancelled":
        result = "stopped without a result"
    elif record.failure:
        result = f"failed ({record.failure.code})"
    else:
        result = "passed" if record.status == "completed" else record.status
    details = [
        f"before the change: {result}",
        None if ran_on_snapshot(record, subject) else "on another snapshot",
        "ended after this request, so the digest does not cover it" if late_record else None,
        shorten_command(record.command or evidence.command),
        describe_attempt(record),
    ]
    return ProofLine(evidence.node, "other", escape_unprintable(" · ".join(filter(None, details))))


def _format_proof_line(evidence: Evidence, subject: Subject) -> ProofLine:
    record = evidence.record
    result = f"failed ({record.failure.code})" if record.failure else "passed"
    state: Literal["passed", "failed", "other"] = "other"
    coverage = classify_coverage(evidence, subject)
    if coverage == "edited":
        summary = f"{result}; its edits were dropped" if record.failure else "made edits"
    elif coverage == "no_files":
        summary = f"{result}, without seeing the files"
    elif coverage == "subject_tree":
        summary, state = f"{result} on these very files", "failed" if record.failure else "passed"
    else:
        summary = f"{result} on other files"
    command = shorten_command(record.command or evidence.command)
    details = [
        summary,
        f"round {record.round}" if record.round > 1 else None,
        command,
        describe_attempt(record),
    ]
    node = evidence.node + ("" if record.item is None else f"[{record.item}]")
    return ProofLine(node, state, escape_unprintable(" · ".join(filter(None, details))))
