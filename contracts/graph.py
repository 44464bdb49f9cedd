"""Models of the graph file. `planner/builder.py` validates the relations between nodes."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    StrictFloat,
    StrictInt,
    StringConstraints,
    model_validator,
)

from sealrun.contracts.attempt import Access, Lane, Limits, Tool
from sealrun.contracts.base import Model, Text
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.quantities import Duration, Size

Kind = Literal["agent", "run", "value", "call", "approve", "ask", "apply", "graph"]
KINDS: tuple[Kind, ...] = get_args(Kind)

MAX_NODES = 10_000
MAX_GRAPH_BYTES = 8 * 2**20
MAX_GRAPH_DEPTH = 5
MAX_NESTING_DEPTH = 64
MAX_ITEMS = 20_000
MAX_ROUNDS = 1_000
MAX_TIMER_SECONDS = 2_147_483.647

DEFAULT_TOOLS: dict[Access, tuple[Tool, ...]] = {
    "none": (),
    "read": ("read", "search"),
    "write": ("read", "search", "edit"),
}
_ALLOWED_TOOLS_BY_ACCESS: dict[Access, set[Tool]] = {
    "none": {"web"},
    "read": {"read", "search", "shell", "web"},
    "write": {"read", "search", "edit", "shell", "web"},
}
TOOL_RULE_PATTERN = re.compile(r"([a-z]+)(?:\((.+)\))?")


def _check_glob(glob: str) -> str:
    if not glob or glob.startswith("/") or ".." in glob.split("/") or re.search(r"[\\\x00-\x1f\x7f]", glob):
        raise ValueError(f"{glob!r} must be relative, with no '..', backslash or control character")
    return glob


def _check_unique(items: tuple[Any, ...]) -> tuple[Any, ...]:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"{item!r} is listed twice")
        seen.add(item)
    return items


def _check_external_path(path: str) -> str:
    if not path.startswith(("/", "~/")) or "\0" in path:
        raise ValueError(f"{path!r} must be an absolute path, or start with ~/")
    return path


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command or a variable cannot contain a NUL character")
    return text


def _check_command(command: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if not command[0].strip() and not isinstance(command, str):
        raise ValueError("a command's first item names the program, and cannot be blank")
    _check_no_nul("".join(command))
    return command


def _check_json(value: Any) -> Any:
    encode_canonical(value)
    return value


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Unique = AfterValidator(_check_unique)
Json = AfterValidator(_check_json)
OneOrMany = BeforeValidator(
    lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
)
Globs = Annotated[tuple[Annotated[str, AfterValidator(_check_glob)], ...], Unique, OneOrMany]
ExternalPaths = Annotated[tuple[Annotated[str, AfterValidator(_check_external_path)], ...], OneOrMany]
GroupName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")]
Command = Annotated[Text | Annotated[tuple[str, ...], Field(min_length=1)], AfterValidator(_check_command)]
Positive = Field(gt=0)


class FileText(Model):
    """Text that is read from a file, relative to the graph file, when the graph is loaded."""

    file: Text


class Agent(Lane):
    prompt: Text | FileText
    system: str | FileText | None = None
    fallback: Lane | None = Field(default=None, description="The lane to use when this one is unavailable.")
    tools: Annotated[tuple[Tool, ...], Unique] | None = Field(default=None, description="Default: by access.")
    allowed_tools: Annotated[tuple[str, ...], Unique] = Field(
        default=(), description="Rules such as 'shell(pytest *)' that narrow a tool."
    )
    repository_settings: bool = Field(
        default=False, description="Let the repository's own hooks, plugins and MCP servers run."
    )

    @property
    def lanes(self) -> tuple[Lane, ...]:
        primary = Lane(engine=self.engine, model=self.model, executable=self.executable, version=self.version)
        return (primary, self.fallback) if self.fallback else (primary,)

    @model_validator(mode="after")
    def _check_executables(self) -> Self:
        for lane in self.lanes:
            if lane.executable and "/" in lane.executable and not lane.executable.startswith("/"):
                raise ValueError(f"executable {lane.executable!r} must be an absolute path or a bare name")
        return self


def _check_approver_keys(approvers: dict[str, str]) -> dict[str, str]:
    for name, key in approvers.items():
        if not re.fullmatch(r"(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/=]+( .*)?", key.strip()):
            raise ValueError(f"the approver {name!r} needs the line from an SSH public key file")
    _check_unique(tuple(key.split()[1] for key in approvers.values()))
    return approvers


Approvers = Annotated[dict[Text, Text], AfterValidator(_check_approver_keys)]


class Approve(Model):
    question: str | None = Field(default=None, description="Shown above the diff. A template.")
    expires: Annotated[Duration, Positive] | None = Field(default=None, description="Denied after this time.")
    quorum: StrictInt = Field(default=1, ge=1, le=20, description="The required number of approvers.")
    approvers: Approvers = Field(
        default_factory=dict, description="Name to SSH public key. If set, decisions must be signed."
    )
    when: str | None = Field(default=None, description="A condition for automatic approval.")

    @model_validator(mode="after")
    def _check_quorum(self) -> Self:
        if self.approvers and self.quorum > len(self.approvers):
            raise ValueError(f"a quorum of {self.quorum} needs at least as many approvers")
        return self


class Ask(Model):
    question: Text = Field(description="A template. The node's schema describes the answer.")
    expires: Annotated[Duration, Positive] | None = None


class Apply(Model):
    branch: Text | None = Field(default=None, description="Commit on this new branch. A template.")
    message: Text | None = Field(default=None, description="The commit message. A template.")
    include_uncommitted: bool = Field(default=False, description="Commit your own uncommitted work too.")

    @model_validator(mode="after")
    def _check_branch(self) -> Self:
        if not self.branch and (self.message or self.include_uncommitted):
            raise ValueError("'message' and 'include_uncommitted' require 'branch'")
        return self


class SendBack(Model):
    to: Name = Field(description="This node, or one before it.")
    max: StrictInt = Field(ge=1, le=MAX_ROUNDS, description="How many times the work may be sent back.")


class Retry(Model):
    max: StrictInt = Field(ge=1, le=100, description="Retries after RATE_LIMIT or TRANSIENT.")
    backoff: Duration = Field(default=10, description="The first delay. It doubles, up to an hour.")


class Allowance(Model):
    tokens: StrictInt = Field(gt=0, description="Reserved from the budget for each call.")
    mode: Literal["observed", "hard"] = "observed"


class Budget(Model):
    tokens: StrictInt | None = Field(default=None, gt=0)
    dollars: StrictFloat | None = Field(default=None, gt=0, allow_inf_nan=False)
    time: Annotated[Duration, Positive] | None = Field(default=None, description="Total time of attempts.")


_PROCESS_KINDS: set[Kind] = {"agent", "run"}
_ATTEMPT_KINDS: set[Kind] = {*_PROCESS_KINDS, "call"}
_KINDS_BY_KEY: dict[str, set[Kind]] = {
    **dict.fromkeys(("access", "writes", "max_files", "writable", "env", "secrets"), _PROCESS_KINDS),
    **dict.fromkeys(("timeout", "grace", "max_input", "retry_safe", "retry"), _ATTEMPT_KINDS),
    **dict.fromkeys(("share", "readable", "clean_build", "concurrency_group"), _PROCESS_KINDS),
    "baseline": {"run"},
    "max_memory": _PROCESS_KINDS,
    "max_output": {*_ATTEMPT_KINDS, "value"},
    "allowance": {"agent"},
    "inputs": {"call", "graph"},
    "schema": {*_ATTEMPT_KINDS, "value", "ask"},
    "require": {*_ATTEMPT_KINDS, "value", "ask", "graph"},
    "for_each": {*_ATTEMPT_KINDS, "value", "graph"},
    "send_back": set(KINDS) - {"apply"},
}
_DEFAULT_LIMITS = Limits()


class Node(Model):
    """Exactly one of agent, run, value, call, approve, ask, apply and graph, with the keys of that kind."""

    agent: Agent | None = Field(default=None, description="One fresh engine CLI process.")
    run: Command | None = Field(default=None, description="A list is argv, of templates. Text goes to sh -c.")
    value: Annotated[Any, Json] = Field(default=None, description="JSON whose strings are templates.")
    call: Text | None = Field(default=None, description="A Python function registered with the worker.")
    approve: Approve | None = Field(default=None, description="Waits for a decision on the change.")
    ask: Ask | None = Field(default=None, description="Waits for a person's answer.")
    apply: Apply | None = Field(default=None, description="Writes the approved change.")
    graph: "Graph | Text | None" = Field(default=None, description="A graph or its file, run as a child.")

    needs: Annotated[tuple[Name, ...], Unique, OneOrMany] = ()
    when: str | bool | None = Field(default=None, description="The node is skipped unless this is true.")
    for_each: Text | Annotated[list[Any], Field(max_length=MAX_ITEMS), Json] | None = Field(
        default=None, description="One instance per item."
    )
    pick: str | None = Field(default=None, description="Take this need's change, instead of merging all.")
    require: str | None = Field(default=None, description="The node fails unless its result satisfies this.")
    allow_failure: bool = Field(default=False, description="The run continues if this node fails.")
    send_back: SendBack | None = None
    retry: Retry | None = None
    inputs: Annotated[dict[str, Any], Json] = Field(
        default_factory=dict, description="For the function or the child graph."
    )

    access: Access = "read"
    writes: Globs | None = Field(default=None, description="The change must stay within these.")
    max_files: StrictInt | None = Field(
        default=None, ge=0, description="How many files the attempt may change."
    )
    writable: ExternalPaths = ()
    readable: ExternalPaths = Field(
        default=(), description="Paths outside the workspace. Adds to the graph's."
    )
    share: Globs = Field(default=(), description="Ignored files or directories. Adds to the graph's.")
    clean_build: bool = Field(default=False, description="Share no build output. Default: the graph's.")
    concurrency_group: GroupName | None = Field(
        default=None,
        description="Attempts in one group never run at once on a machine. Default: the graph's.",
    )
    baseline: bool = Field(
        default=False, description="Checks the unmodified snapshot. Failing tests are no error."
    )
    result_schema: Annotated[dict[str, Any], Json] | None = Field(
        default=None, alias="schema", description="JSON Schema of the result."
    )
    env: dict[VariableName, Annotated[str, AfterValidator(_check_no_nul)]] = Field(
        default_factory=dict, description="Extra variables. Templates."
    )
    secrets: Annotated[tuple[VariableName, ...], OneOrMany] = Field(
        default=(), description="Variables to forward from the caller, excluded from history and logs."
    )
    timeout: Annotated[Duration, Positive] = _DEFAULT_LIMITS.timeout
    grace: Duration = _DEFAULT_LIMITS.grace
    max_input: Size | None = None
    max_output: Size = _DEFAULT_LIMITS.max_output
    max_memory: Annotated[Size, Positive] = _DEFAULT_LIMITS.max_memory
    allowance: Allowance | None = None
    retry_safe: bool = Field(default=False, description="May be retried automatically if its worker dies.")

    @model_validator(mode="before")
    @classmethod
    def _default_empty_keys(cls, data: Any) -> Any:
        """Treat `approve:` or `apply:` without a value as an empty mapping."""
        if not isinstance(data, dict):
            return data
        return {**data, **{key: {} for key in ("approve", "apply") if key in data and data[key] is None}}

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        kinds = self._get_kinds()
        if len(kinds) != 1:
            detail = f"; it has {_format_names(kinds)}" if kinds else ""
            raise ValueError(f"a node needs exactly one of {', '.join(KINDS)}{detail}")
        for field in sorted(self.model_fields_set):
            key = "schema" if field == "result_schema" else field
            if kinds[0] not in _KINDS_BY_KEY.get(key, KINDS):
                raise ValueError(f"{key!r} has no meaning for the kind {kinds[0]!r}")
        if self.access != "write" and (self.writes is not None or self.max_files is not None):
            raise ValueError("'writes' and 'max_files' need 'access: write'")
        if duplicates := [name for name in self.secrets if name in self.env]:
            raise ValueError(f"{_format_names(duplicates)} cannot be in both 'env' and 'secrets'")
        if self.timeout + self.grace > MAX_TIMER_SECONDS:
            raise ValueError("timeout plus grace may be at most 2,147,483,647 ms")
        if self.agent:
            self._check_tools(self.agent)
        return self

    def _check_tools(self, agent: Agent) -> None:
        allowed_tools = _ALLOWED_TOOLS_BY_ACCESS[self.access]
        if disallowed_tools := [tool for tool in self.tools if tool not in allowed_tools]:
            tool_names = _format_names(disallowed_tools)
            raise ValueError(f"'access: {self.access}' does not allow the tool {tool_names}")
        for rule in agent.allowed_tools:
            match = TOOL_RULE_PATTERN.fullmatch(rule)
            if not match:
                raise ValueError(f"the rule {rule!r} must have the form 'name' or 'name(pattern)'")
            if match[1] not in self.tools:
                raise ValueError(f"the rule {rule!r} names a tool that is not in 'tools'")

    def _get_kinds(self) -> list[Kind]:
        provided_keys = self.model_fields_set
        return [k for k in KINDS if k in provided_keys and (k == "value" or getattr(self, k) is not None)]

    @property
    def kind(self) -> Kind:
        return self._get_kinds()[0]

    @property
    def tools(self) -> tuple[Tool, ...]:
        declared = self.agent.tools if self.agent else ()
        return DEFAULT_TOOLS[self.access] if declared is None else declared

    @property
    def limits(self) -> Limits:
        return Limits(
            timeout=self.timeout, grace=self.grace, max_output=self.max_output, max_memory=self.max_memory
        )

    def to_document(self) -> dict[str, Any]:
        """Return the node as JSON data, in the format of a graph file."""
        return self.model_dump(mode="json", exclude_unset=True)

    def copy_without_for_each(self) -> Self:
        copy = self.model_copy(update={"for_each": None})
        copy.model_fields_set.remove("for_each")
        return copy


class Graph(Model):
    """Work for coding agents, its checks and its approvals."""

    name: Annotated[str, Field(max_length=100)] = "graph"
    description: str | None = None
    inputs: dict[Name, Annotated[dict[str, Any], Json]] = Field(
        default_factory=dict, description="A JSON Schema for each input. An input with a default is optional."
    )
    nodes: Annotated[dict[Name, Node], Field(min_length=1, max_length=MAX_NODES)]
    sources: Globs = Field(default=(), description="Files that must be unchanged at apply.")
    setup: Command | None = Field(default=None, description="Its git-ignored output reaches every attempt.")
    share: Globs = Field(default=(), description="Further ignored files or directories; copy-on-write.")
    readable: ExternalPaths = Field(
        default=(), description="Paths outside the workspace that attempts may read."
    )
    clean_build: bool = Field(default=False, description="Share no build output.")
    concurrency_group: GroupName | None = Field(
        default=None, description="Attempts in one group never run at once on a machine."
    )
    secrets: Annotated[tuple[VariableName, ...], OneOrMany] = Field(
        default=(), description="The caller's variables for setup and for every agent and run node."
    )
    budget: Budget | None = None
    parallel: StrictInt = Field(default=16, ge=1, le=500, description="How many attempts may run at once.")
    quota_wait: Duration = Field(default=12 * 3600, description="The maximum wait for a quota reset.")

    def to_document(self) -> dict[str, Any]:
        """Return the graph as JSON data, in the format of a graph file."""
        return self.model_dump(mode="json", exclude_unset=True)


NodeSpec = Annotated[Node, PlainSerializer(Node.to_document)]
"""A node inside a message. Only its set keys are serialized, since they determine its kind."""


def join_command(command: str | Sequence[str] | None) -> str | None:
    return command if command is None or isinstance(command, str) else shlex.join(command)


def _format_names(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))
