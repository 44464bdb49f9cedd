"""Waiting for a baseline check, and listing it in the proof."""

from collections.abc import Iterable
from datetime import timedelta

from temporalio import workflow

from sealrun.contracts.planner.topology import find_reachable
from sealrun.contracts.run.baselines import BASELINE_WAIT_SECONDS
from sealrun.contracts.run.state import EvidenceSource
from sealrun.workflows.run_context import RunContext


async def wait_for_baseline(run: RunContext, name: str) -> None:
    """Return when the baseline `name` has ended, or at its deadline, which survives continue-as-new."""
    node = run.state.nodes[name]
    node.overdue_at = node.overdue_at or workflow.now() + timedelta(seconds=BASELINE_WAIT_SECONDS)
    if (remaining := node.overdue_at - workflow.now()) > timedelta(0):
        try:
            await workflow.wait_condition(
                lambda: node.status != "running", timeout=remaining, timeout_summary=f"{name}: baseline"
            )
        except TimeoutError:
            return


def describe_baseline(run: RunContext, name: str) -> EvidenceSource:
    """Return the proof entry of the baseline `name`, including an attempt that is still running."""
    node = run.state.nodes[name]
    running_records = [step.record for step in node.work.steps.values() if step.record] if node.work else []
    return EvidenceSource(
        node=name,
        kind="run",
        command=run.state.plan.nodes[name].command,
        access="read",
        attempts=[*node.attempts, *running_records],
        baseline_run=run.id,
    )


def collect_child_baselines(run: RunContext, needs: Iterable[str]) -> tuple[EvidenceSource, ...]:
    """Return the baselines that precede a child graph, for the proof of that child's approvals."""
    ancestors = find_reachable(run.needs, needs) if run.baseline_nodes else {}
    local_baselines = (describe_baseline(run, name) for name in run.baseline_nodes if name in ancestors)
    return (*run.state.inherited_baselines, *local_baselines)
