"""The mark phase: the runs, schedules and digests that Temporal references, and the objects they reach.

Every digest that occurs anywhere in a history is a root. This conservative scan retains slightly too much,
but it cannot miss a new field of the run state, and it needs no worker to replay a history.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.base import ObjectError, Store
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.wire import WORKFLOW_TYPE
from sealrun.hosts.client import Client
from sealrun.hosts.schedules import Schedules
from sealrun.hosts.temporal.encryption import ENCRYPTED_ENCODING, PayloadCipher
from sealrun.hosts.temporal.run_queries import GC_GRACE_PERIOD, QUERY_TIMEOUT

_DIGEST_PATTERN = re.compile(rb"sha256:[0-9a-f]{64}")
_CHUNK_OVERLAP_BYTES = len("sha256:") + 63


@dataclass
class GcRoots:
    runs: set[str] = field(default_factory=set)
    """Ids of runs that are open or closed after the cutoff, and of their descendants."""
    open_runs: set[str] = field(default_factory=set)
    schedules: set[str] = field(default_factory=set)
    history_ids: set[str] = field(default_factory=set)
    """Every run id and execution id whose history Temporal still stores."""
    digests: set[str] = field(default_factory=set)


class GcRootScanner:
    def __init__(self, client: Client, cutoff: datetime) -> None:
        self.roots = GcRoots()
        self._client, self._cutoff = client, cutoff
        self._scanned_executions: set[str] = set()

    async def scan(self) -> None:
        """Update `roots`. A repeated call reads only the executions that appeared since the previous one."""
        async for schedule in Schedules(self._client).iter_descriptions():
            self.roots.schedules.add(schedule.id)
            self._add_digests(f"the schedule {schedule.id}", schedule.raw_description.schedule)
        with self._client.errors():
            for run, execution in await self._list_retained_executions():
                if execution not in self._scanned_executions:
                    await self._scan_history(run, execution)
                    self._scanned_executions.add(execution)

    async def _list_retained_executions(self) -> list[tuple[str, str]]:
        """Return (run id, execution id) for every execution of a retained run.

        Previous executions are included, because a retry replays them and a reset returns to them.
        """
        roots, executions = self.roots, []
        query = f"WorkflowType = '{WORKFLOW_TYPE}'"
        async for workflow in self._client.temporal.list_workflows(query, rpc_timeout=QUERY_TIMEOUT):
            executions.append((workflow.id, workflow.run_id))
            roots.history_ids.update(executions[-1])
            if not _is_closed_before(workflow, self._cutoff):
                roots.runs.add(workflow.id)
            if _is_open(workflow):
                roots.open_runs.add(workflow.id)
        retained_executions = [
            (run, execution) for run, execution in executions if not roots.runs.isdisjoint(iter_lineage(run))
        ]
        roots.runs.update(run for run, _ in retained_executions)
        return retained_executions

    async def _scan_history(self, run: str, execution: str) -> None:
        handle = self._client.temporal.get_workflow_handle(run, run_id=execution)
        try:
            async for event in handle.fetch_history_events(skip_archival=True, rpc_timeout=QUERY_TIMEOUT):
                self._add_digests(f"the run {run}", event)
                await asyncio.sleep(0)  # A page has many events; yield to the worker that shares this loop.
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # NOT_FOUND: deleted since it was listed.
                raise

    def _add_digests(self, source: str, message: Message) -> None:
        try:
            for payload in _iter_payloads(message):
                self.roots.digests |= extract_digests(_decrypt_payload(payload, self._client.server.cipher))
        except SealrunError as error:
            raise SealrunError("INVALID_CONFIG", f"{source} cannot be read here: {error.message}") from None


def iter_lineage(run: str) -> Iterator[str]:
    """Yield `run` and its possible ancestors' ids. A child's id is its parent's id plus a dotted suffix."""
    while run:
        yield run
        run = run.rpartition(".")[0]


def _is_closed_before(execution: WorkflowExecution, cutoff: datetime) -> bool:
    return execution.close_time is not None and execution.close_time < cutoff


def _is_open(execution: WorkflowExecution) -> bool:
    """Count a recent continue-as-new as open, because its next execution may not be listed yet."""
    is_continued = execution.status == WorkflowExecutionStatus.CONTINUED_AS_NEW
    is_recent = not _is_closed_before(execution, datetime.now(UTC) - GC_GRACE_PERIOD)
    return execution.close_time is None or (is_continued and is_recent)


def _decrypt_payload(payload: Payload, cipher: PayloadCipher | None) -> bytes:
    if payload.metadata.get("encoding") != ENCRYPTED_ENCODING:
        return payload.data
    if cipher is None:
        raise SealrunError("INVALID_CONFIG", "its payloads are encrypted; set SEALRUN_KEY_FILE")
    return cipher.decrypt(payload, None).data


def _iter_payloads(message: Message) -> Iterator[Payload]:
    if isinstance(message, Payload):
        yield message
        return
    for descriptor, value in message.ListFields():
        if isinstance(value, Message):
            yield from _iter_payloads(value)
        elif descriptor.message_type:
            for member in value.values() if descriptor.message_type.GetOptions().map_entry else value:
                if isinstance(member, Message):
                    yield from _iter_payloads(member)


def extract_digests(data: bytes) -> set[str]:
    return {match.decode() for match in _DIGEST_PATTERN.findall(data)}


def find_reachable_digests(store: Store, digests: Iterable[str]) -> set[str]:
    """Return `digests` and every digest that they reference, transitively.

    A digest with no stored object, such as an attempt's id, is included. Subjects, archived records and
    offloaded payload members are JSON and are scanned for digests. Trees are followed too, but the contents
    of the files that they list are not scanned.
    """
    reachable, non_json_digests = set(digests), []
    queue = list(reachable)
    while queue:
        digest = queue.pop()
        first_byte = _read_first_byte(store, digest)
        if first_byte in (b"{", b"["):
            new_digests = _read_referenced_digests(store, digest) - reachable
            reachable |= new_digests
            queue += new_digests
        elif first_byte:
            non_json_digests.append(digest)
    return reachable | indexes.find_reachable(store, non_json_digests)


def _read_first_byte(store: Store, digest: str) -> bytes:
    try:
        return store.peek(digest, 1) if store.get_size(digest) else b""
    except ObjectError:
        return b""


def _read_referenced_digests(store: Store, digest: str) -> set[str]:
    digests, tail = set(), b""
    for chunk in store.iter_chunks(digest):
        digests |= extract_digests(tail + chunk)
        tail = (tail + chunk)[-_CHUNK_OVERLAP_BYTES:]
    return digests
