"""Models of the worker's configuration file. A graph cannot override any of these settings."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sealrun.contracts.attempt import Access, Tool
from sealrun.contracts.base import Model, Text
from sealrun.contracts.graph import Approvers, Globs, OneOrMany, VariableName
from sealrun.contracts.quantities import Duration

Strings = Annotated[tuple[str, ...], OneOrMany]
Event = Literal["waiting", "completed", "failed", "cancelled"]


class RuleMatch(Model):
    """Matches an action if, for every key that is set, any entry matches. Strings are shell patterns."""

    kind: Annotated[tuple[Literal["agent", "run", "call", "apply"], ...], OneOrMany] = ()
    access: Annotated[tuple[Access, ...], OneOrMany] = ()
    tools: Annotated[tuple[Tool, ...], OneOrMany] = ()
    node: Strings = ()
    workspace: Strings = ()
    engine: Strings = ()
    model: Strings = ()
    executable: Strings = ()
    command: Strings = ()
    setup: Strings = ()
    function: Strings = ()
    writable: Strings = ()
    readable: Strings = ()
    share: Strings = ()
    branch: Strings = ()
    paths: Globs = ()


class Rule(Model):
    match: RuleMatch = RuleMatch()
    then: Literal["allow", "wait", "deny"]
    reason: Text | None = None

    @model_validator(mode="after")
    def _check_reason(self) -> Self:
        if self.then != "allow" and not self.reason:
            raise ValueError(f"a rule with then: {self.then!r} needs a reason")
        return self


class Endpoint(Model):
    webhook: Annotated[str, Field(pattern=r"^https?://")] | None = None
    format: Literal["json", "slack"] = "json"
    secret: Text | None = None
    command: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    events: Annotated[tuple[Event, ...], OneOrMany] = ("waiting", "completed", "failed", "cancelled")

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.webhook is None) == (self.command is None):
            raise ValueError("set exactly one of 'webhook' and 'command'")
        if self.webhook and self.format == "json" and not self.secret:
            raise ValueError("a webhook needs a 'secret' to sign with")
        return self


class Config(Model):
    rules: tuple[Rule, ...] = ()
    policy: Text | None = None
    approvers: Approvers = Field(default_factory=dict)
    functions: dict[Text, Text] = Field(default_factory=dict)
    secrets: Annotated[tuple[VariableName, ...], OneOrMany] = ()
    confine: bool = True
    sandbox: Literal["namespaces", "landlock", "seatbelt"] | None = None
    """Forces a backend. Default: the strongest that works on the machine."""
    hidden: Strings = ()
    denied_ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
    slots: int = Field(default=128, ge=1)
    engine_slots: dict[Text, Annotated[int, Field(ge=1)]] = Field(default_factory=dict)
    drain: Duration = 600
    heartbeat_timeout: Annotated[Duration, Field(ge=1)] = 27
    notify: tuple[Endpoint, ...] = ()
    review_url: Text = "http://127.0.0.1:8377"
    retention: Duration = 30 * 86400

    @field_validator("retention")
    @classmethod
    def _check_retention(cls, seconds: float) -> float:
        if seconds < 3600:
            raise ValueError("must be at least 1h; a bare number is seconds, so write 7d for a week")
        return seconds

    @property
    def effective_denied_ports(self) -> frozenset[int]:
        """`denied_ports` plus the review page's port, where a listener would receive a browser's login."""
        review_url_match = re.match(r"https?://(?:localhost|127\.0\.0\.1|\[::1\]):(\d+)", self.review_url)
        return frozenset([*self.denied_ports, *([int(review_url_match[1])] if review_url_match else [])])
