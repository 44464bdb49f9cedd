"""A run's attempts and decisions in chronological order."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sealrun.contracts.approval import RecordedDecision
from sealrun.contracts.attempt import AttemptRecord
from sealrun.contracts.report import Report

MAX_EVENTS = 200


@dataclass(frozen=True)
class Event:
    node: str
    at: datetime
    attempt: AttemptRecord | None = None
    decision: RecordedDecision | None = None
    seconds: float = 0


@dataclass(frozen=True)
class Timeline:
    bars: list[tuple[Event, float, float]]
    """(event, start, length). Start and length are percentages of the timeline's width."""
    omitted_count: int


def build_timeline(report: Report, selected_node: str | None) -> Timeline:
    events = []
    for name, node in report.nodes.items():
        if selected_node in (None, name):
            events += [
                Event(name, a.started, a, seconds=_get_duration_seconds(report, a))
                for a in node.attempts
                if a.started
            ]
            decisions = node.earlier_decisions + (node.approval.decisions if node.approval else ())
            events += [Event(name, decision.at, decision=decision) for decision in decisions]
    # A decision and the attempt that it starts have the same timestamp. The decision sorts first.
    displayed_events = sorted(events, key=lambda event: (event.at, event.decision is None))[-MAX_EVENTS:]
    return Timeline(_compute_bars(displayed_events), len(events) - len(displayed_events))


def _get_duration_seconds(report: Report, attempt: AttemptRecord) -> float:
    if attempt.status == "running" and attempt.started and not report.ended:
        return max((datetime.now(UTC) - attempt.started).total_seconds(), 0)
    return attempt.seconds


def _compute_bars(events: list[Event]) -> list[tuple[Event, float, float]]:
    """Scale the bars with idle time removed. Otherwise an overnight wait would shrink them all."""
    starts, busy, idle = [], 0.0, 0.0
    for event in events:
        elapsed = (event.at - events[0].at).total_seconds()
        idle = max(idle, elapsed - busy)
        starts.append(elapsed - idle)
        busy = max(busy, starts[-1] + event.seconds)
    scale = 98 / (busy or 1)
    return [
        (event, round(start * scale, 1), round(max(event.seconds * scale, 2), 1))
        for event, start in zip(events, starts, strict=True)
    ]
