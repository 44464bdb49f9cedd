"""Models of a plan: a validated graph in the form that the workflow runs. `builder.py` creates it."""

from functools import cached_property
from typing import Any, cast

from pydantic import Field

from sealrun.contracts.attempt import Access
from sealrun.contracts.base import Model, omit_if_default
from sealrun.contracts.digests import Digest
from sealrun.contracts.graph import Budget, Command, Kind, Node


class TemplateDependencies(Model):
    """The context that a group of templates reads."""

    reads: tuple[str, ...] = Field(default=(), description="The names of the nodes that the templates read.")
    reads_inputs: tuple[str, ...] = ()
    reads_change: bool = False
    light: bool = Field(default=False, description="Cheap to render on any context up to 64 KiB.")


class PlannedNode(TemplateDependencies):
    kind: Kind
    needs: tuple[str, ...] = ()
    spec: dict[str, Any] = Field(description="The node's JSON. Read it through `definition`.")
    size: int = Field(description="The size of `spec` in bytes.")
    before_items: TemplateDependencies | None = Field(
        default=None, description="With for_each: the dependencies of the keys that are evaluated only once."
    )
    prompt_has_feedback: bool = False
    approval: str | None = Field(default=None, description="For an apply: the approve node that covers it.")
    apply: str | None = Field(default=None, description="For an approve: the apply node that it permits.")
    blocking: bool = omit_if_default(False)
    """True for a baseline whose result decides what runs. It is awaited to completion, and never cached."""

    @cached_property
    def definition(self) -> Node:
        """Validated on first use: 10,000 nodes at once would block a workflow task for half a second."""
        return Node.model_validate(self.spec)

    # Code that scans every node of a plan uses the next four properties, which skip that validation.

    @property
    def access(self) -> Access:
        return cast(Access, self.spec.get("access", "read"))

    @property
    def command(self) -> str | list[str] | None:
        return self.spec.get("run")

    @property
    def send_back_target(self) -> str | None:
        return (self.spec.get("send_back") or {}).get("to")

    @property
    def is_baseline(self) -> bool:
        return bool(self.spec.get("baseline"))

    @property
    def condition_dependencies(self) -> TemplateDependencies:
        """The dependencies of `when`, `pick` and `for_each`."""
        return self.before_items or self


class Plan(Model):
    """A validated graph. `nodes` is in topological order, with ties in the order of the graph file."""

    name: str
    digest: Digest
    nodes: dict[str, PlannedNode]
    sources: tuple[str, ...] = ()
    setup: Command | None = None
    share: tuple[str, ...] = ()
    readable: tuple[str, ...] = omit_if_default(())
    secrets: tuple[str, ...] = omit_if_default(())
    clean_build: bool = omit_if_default(False)
    concurrency_group: str | None = omit_if_default(None)
    budget: Budget | None = None
    parallel: int
    quota_wait: float

    @property
    def writers(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.access == "write"]
