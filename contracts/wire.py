"""The Temporal interface for external programs: workflow type, task queue names and start argument."""

import json
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from sealrun.contracts.base import Model, Text
from sealrun.contracts.digests import digest_json

WORKFLOW_TYPE = "Graph"
DEFAULT_QUEUE = "sealrun"
COMMAND_QUEUE = "sealrun-commands"
MEMO_KEY = "sealrun"


class ResumeRequest(Model):
    """Resume a closed run, retaining the nodes that it finished."""

    run: Text
    execution: str | None = None
    """Temporal's run id. Default: the latest closed one."""
    node: str | None = None
    """Also run this node and its descendants again."""
    rebase: bool = False
    """Merge the change onto the workspace's current files, and run the checks and approvals again."""


class StartRequest(Model):
    """The workflow's only argument."""

    workspace: Text
    graph: Text | dict[str, Any] | None = None
    inputs: dict[str, Any] = {}  # noqa: RUF012
    stored_inputs: str | None = None
    """The digest of an object of additional inputs. Large inputs are too slow to parse in workflow code."""
    resume: ResumeRequest | None = None
    environment: str | None = None
    """The name of a private file with the caller's variables, in the embedded worker's state directory."""


@dataclass(frozen=True)
class UndecodablePayload:
    """A placeholder for a payload that cannot be decoded, so that the run reports it instead of hanging."""

    reason: str


def get_single_argument(args: tuple[Any, ...] | list[Any]) -> Any:
    """Return the only item of `args`. Raise ValueError unless `args` is exactly one JSON object."""
    if len(args) != 1:
        raise ValueError(f"expected one JSON argument, got {len(args)}")
    if isinstance(args[0], UndecodablePayload):
        raise ValueError(args[0].reason)
    if not isinstance(args[0], dict):
        raise ValueError("the argument must be a JSON object")
    return args[0]


def format_validation_error(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problems = error.errors(include_url=False, include_input=False)[:5]
    return "; ".join(f"{'.'.join(map(str, p['loc']))[:80]}: {p['msg']}".removeprefix(": ") for p in problems)


def get_workspace_queue(path: str) -> str:
    return "sealrun-workspace-" + digest_json(posixpath.normpath(path))[-12:]


def get_engine_queue(engine: str) -> str:
    return f"sealrun-engine-{engine}"


def get_function_queue(name: str) -> str:
    return f"sealrun-call-{name}"


def build_worker_identity(name: str, queues: Iterable[str]) -> str:
    """Encode `queues` in a worker identity. Temporal lists pollers' identities, so other workers see it."""
    return " ".join([name, *map(_hash_queue_name, queues)])


def identity_has_queue(identity: str, queue: str) -> bool:
    return _hash_queue_name(queue) in identity.split()[1:]


def strip_schedule_timestamp(run: str) -> str:
    """Remove the timestamp that a Temporal Schedule appends to the workflow id."""
    return re.sub(r"-\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\Z", "", run)


def build_run_id_query(run: str) -> str:
    """Return a visibility query for all executions with the workflow id `run`."""
    return "WorkflowId = " + json.dumps(run, ensure_ascii=False)


def _hash_queue_name(queue: str) -> str:
    return digest_json(queue)[-6:]
