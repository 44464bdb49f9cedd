"""Combines the sandbox keys of a graph with those of one of its nodes."""

from typing import NamedTuple

from sealrun.contracts.graph import Node
from sealrun.contracts.planner.plan import Plan


class SandboxOptions(NamedTuple):
    """The effective values for one node. The field names are those of `AttemptRequest`."""

    share: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    setup_secrets: tuple[str, ...] = ()
    clean_build: bool = False
    concurrency_group: str | None = None


def resolve_sandbox_options(plan: Plan, node: Node) -> SandboxOptions:
    """Concatenate the lists. A scalar that `node` sets, even to false or null, overrides the graph's."""
    if not (node.agent or node.run):
        return SandboxOptions()
    node_keys = node.model_fields_set
    return SandboxOptions(
        share=merge_unique(plan.share, node.share),
        readable=merge_unique(plan.readable, node.readable),
        secrets=merge_unique(plan.secrets, node.secrets),
        setup_secrets=plan.secrets,
        clean_build=(node if "clean_build" in node_keys else plan).clean_build,
        concurrency_group=(node if "concurrency_group" in node_keys else plan).concurrency_group,
    )


def merge_unique(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first, *second)))
