"""Models of engine requests, call results, token usage and attempt records."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from sealrun.contracts.base import Count, Model, Text, omit_if_default, omit_if_none
from sealrun.contracts.failures import Failure, TransportFailure
from sealrun.contracts.values import InlineOrReference

Access = Literal["none", "read", "write"]
Tool = Literal["read", "search", "edit", "shell", "web"]

# Limit on `denied_access`, `ignored_new_files`, `unshared_paths` and `dropped_files` in a record.
MAX_RECORDED_PATHS = 100


class Lane(Model):
    """An engine CLI and the model to call through it."""

    engine: Text = Field(description="claude, codex, grok, opencode, gemini, or an installed plugin.")
    model: Text | None = Field(default=None, description="Default: the engine's default model.")
    executable: Text | None = Field(default=None, description="An absolute path, or a name on PATH.")
    version: Text | None = Field(default=None, description="Replaces the version probe.")


class Limits(Model):
    """Resource limits of an attempt. `timeout` and `grace` are in seconds, the others in bytes."""

    timeout: float = 600
    grace: float = 5
    max_output: int = 16 * 2**20
    max_memory: int = 4 * 2**30


class EngineRequest(Model):
    """One call to an engine, with its templates rendered and its defaults filled in."""

    lane: Lane
    prompt: Text
    system: str | None = None
    access: Access = "none"
    tools: tuple[Tool, ...] = ()
    allowed_tools: tuple[str, ...] = ()
    result_schema: dict[str, Any] | None = None
    repository_settings: bool = False
    hard_token_limit: int | None = None


class Identity(Model):
    adapter: Text
    adapter_version: Text | None = None
    provider: Text | None = None
    model_family: Text | None = None
    model: Text | None = None
    capabilities: tuple[Text, ...] = ()
    executable: str | None = None


class AssistantPart(Model):
    kind: Literal["assistant"] = "assistant"
    text: str
    final: bool


class StructuredPart(Model):
    kind: Literal["structured"] = "structured"
    value: Any
    final: Literal[True] = True


Part = Annotated[AssistantPart | StructuredPart, Field(discriminator="kind")]


class UnknownUsage(Model):
    kind: Literal["unknown"] = "unknown"


class ReportedUsage(Model):
    """`input_tokens` includes both cache counts, and `output_tokens` includes reasoning."""

    kind: Literal["reported"] = "reported"
    input_tokens: Count
    output_tokens: Count
    cache_creation_input_tokens: Count | None = omit_if_none()
    cache_read_input_tokens: Count | None = omit_if_none()
    cost_usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = omit_if_none()


# A report reads an unknown `kind` as the first member.
Usage = Annotated[UnknownUsage | ReportedUsage, Field(discriminator="kind")]


class CallResult(Model):
    """The result of one engine call or command. A failed call retains its partial output and usage."""

    failure: Failure | None = None
    result: Any = None
    parts: tuple[Part, ...] = ()
    usage: Usage = UnknownUsage()
    requested: Identity | None = None
    effective: Identity | None = None
    transport_failure: TransportFailure | None = None
    resets_at: datetime | None = Field(default=None, description="When an exhausted quota resets.")
    request_at_fault: bool = Field(default=False, description="INVALID_CONFIG affects only this request.")
    spawned: bool = False
    confined: bool = False
    cached: bool = omit_if_default(False)
    """The cached result of a baseline check that passed. No process ran."""
    seconds: float = Field(default=0, description="Monotonic time on the attempt's clock.")


class CallRecord(Model):
    """One of the at most two engine calls of an attempt."""

    requested: Identity
    effective: Identity | None = None
    usage: Usage = UnknownUsage()
    failure: Failure | None = None
    spawned: bool = True


class AttemptRecord(Model):
    """The record of one attempt.

    In a workflow, large values of `result`, `parts` and `changed` are references. The client resolves them.
    """

    id: str
    status: Literal["running", "waiting", "completed", "failed", "cancelled"]
    round: int = 1
    item: int | None = omit_if_none()
    decision: dict[str, Any] | None = None
    failure: Failure | None = None
    transport_failure: TransportFailure | None = None
    result: InlineOrReference = None
    parts: InlineOrReference = ()
    usage: Usage = UnknownUsage()
    requested: Identity | None = None
    effective: Identity | None = None
    unavailable: tuple[Identity, ...] = ()
    calls: tuple[CallRecord, ...] = ()
    changed: InlineOrReference = ()
    tree: str | None = Field(default=None, description="The id of the tree that the attempt started on.")
    confined: bool | None = Field(default=None, description="None if no process ran.")
    log: str | None = omit_if_none()
    started: datetime | None = None
    seconds: float = 0
    command: str | None = omit_if_none()
    """As rendered, preceded by the node's variables, with secrets redacted."""
    sandbox: str | None = omit_if_none()
    """The sandbox backend that confined the attempt."""
    denied_access: tuple[str, ...] = omit_if_default(())
    """Hosts and paths to which the attempt was denied access, if known."""
    ignored_new_files: tuple[str, ...] = omit_if_default(())
    """New ignored files that are not build output."""
    unshared_paths: tuple[str, ...] = omit_if_default(())
    """The workspace's ignored paths that were not shared with the attempt."""
    dropped_files: tuple[str, ...] = omit_if_default(())
    """New files, not ignored, that were discarded: a read-only node's, or outside the workspace."""
    cached: bool = omit_if_default(False)
    """A baseline check whose pass was taken from the cache."""
