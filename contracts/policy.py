"""The `Action` that a policy evaluates before each attempt and each apply, and the policy's results."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sealrun.contracts.approval import RecordedDecision
from sealrun.contracts.attempt import Access
from sealrun.contracts.base import Model, Text, omit_if_default


class Action(Model):
    run: str
    node: str
    id: str
    kind: Literal["agent", "run", "call", "apply"]
    workspace: str
    access: Access | None = None
    engine: str | None = None
    model: str | None = None
    executable: str | None = None
    tools: tuple[str, ...] = ()
    prompt: str | None = None
    command: str | None = None
    """The shell command, or argv joined with shell quoting."""
    setup: str | None = None
    function: str | None = None
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = omit_if_default(())
    share: tuple[str, ...] = omit_if_default(())
    paths: tuple[str, ...] = ()
    branch: str | None = None
    decisions: tuple[RecordedDecision, ...] = ()


class Allow(Model):
    kind: Literal["allow"] = "allow"


class Wait(Model):
    kind: Literal["wait"] = "wait"
    reason: Text
    request: Any


class Deny(Model):
    kind: Literal["deny"] = "deny"
    reason: Text


PolicyResult = Annotated[Allow | Wait | Deny, Field(discriminator="kind")]
