"""The asynchronous Python client, on which every host is built.

Modules that only some methods need are imported lazily, since every command pays this module's import time.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from temporalio.client import Client as Temporal
from temporalio.client import WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from sealrun.adapters.environments import delete_environment, save_environment
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.base import Store
from sealrun.adapters.stores.factory import open_store
from sealrun.contracts.approval import Decision
from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import UNDECIDABLE_MESSAGE, Progress, Report, RunSummary, WaitKind
from sealrun.contracts.values import MAX_PAYLOAD_BYTES
from sealrun.contracts.wire import (
    DEFAULT_QUEUE,
    WORKFLOW_TYPE,
    ResumeRequest,
    StartRequest,
    format_validation_error,
    get_engine_queue,
    identity_has_queue,
)
from sealrun.hosts.temporal import connection
from sealrun.hosts.temporal.memo import build_memo, read_memo
from sealrun.hosts.temporal.progress import ProgressPoller
from sealrun.hosts.temporal.run_list import list_runs
from sealrun.hosts.temporal.run_queries import (
    QUERY_TIMEOUT,
    RUN_STATUS_BY_EXECUTION_STATUS,
    RunHandle,
    query_open_run,
    read_report,
)
from sealrun.hosts.temporal.snapshot_wait import wait_for_snapshot
from sealrun.hosts.temporal.worker_identity import describe_key_mismatch

if TYPE_CHECKING:
    from sealrun.adapters.apply.restore import RestoreResult
    from sealrun.contracts.graph import Graph
    from sealrun.hosts.changes import Change
    from sealrun.hosts.run_validation import PreparedRun

    GraphSource = Graph | Path | str | dict[str, Any]

DECISION_TIMEOUT_SECONDS = 30
DIGEST_LENGTH = len("sha256:") + 64


class Client:
    """Starts, queries and decides runs. Methods raise `SealrunError`; a failed run is only reported."""

    def __init__(
        self,
        state_directory: StateDirectory,
        store: Store,
        server: connection.ServerConfig,
        temporal: Temporal,
    ) -> None:
        self.state_directory = state_directory
        self.store = store
        self.server = server
        self.temporal = temporal
        self._progress_poller = ProgressPoller(state_directory, server)
        self._resolved_digests: set[str] = set()

    @classmethod
    async def connect(cls, home: Path | None = None) -> Self:
        """Connect to the configured Temporal server, or else to the embedded one, starting it if needed."""
        state_directory = StateDirectory(home.resolve()) if home else StateDirectory.locate()
        store, server = open_store(state_directory), await connection.find_server(state_directory)
        return cls(state_directory, store, server, await connection.connect_to_server(server, store))

    async def start(
        self,
        graph: GraphSource,
        inputs: Mapping[str, Any] | None = None,
        *,
        workspace: Path | str = ".",
        run: str | None = None,
    ) -> str:
        """Validate `graph` and `inputs`, start the run, and return its id once its snapshot exists."""
        from sealrun.hosts.run_validation import load_validated_graph, prepare_run

        validated_graph = load_validated_graph(graph)
        prepared = prepare_run(validated_graph, inputs or {}, workspace, run, local=self.server.embedded)
        run = await self.launch(prepared)
        await self.wait_for_snapshot(run)
        return run

    async def launch(self, prepared: PreparedRun) -> str:
        """Start a run that was validated before connecting. Do not wait for its snapshot."""
        await self._launch(*prepared, WorkflowIDReusePolicy.REJECT_DUPLICATE)
        return prepared.run

    async def wait_for_snapshot(self, run: str) -> bool:
        """Return True once `run` has its snapshot or has closed, or False if no worker takes the snapshot."""
        embedded_state_directory = self.state_directory if self.server.embedded else None
        return await wait_for_snapshot(self.temporal, run, embedded_state_directory)

    async def list_available_engines(self, names: Sequence[str]) -> list[str]:
        """Return the engines in `names` that have a recently seen cluster worker."""
        from sealrun.activities.cluster import list_worker_identities

        with self.errors():
            workers = await list_worker_identities(self.temporal)
        return [
            name
            for name in names
            if any(identity_has_queue(worker, get_engine_queue(name)) for worker in workers)
        ]

    async def check_served(self, graph: Graph, workspace: Path | str = ".") -> None:
        """Raise unless recently seen workers can run every node. The embedded worker checks this itself."""
        if not self.server.embedded:
            from sealrun.activities.cluster import list_worker_identities
            from sealrun.hosts.run_validation import check_worker_coverage

            with self.errors():
                workers = await list_worker_identities(self.temporal)
            key_mismatches = [describe_key_mismatch(self.server, worker) for worker in workers]
            if key_mismatches and all(key_mismatches):
                raise SealrunError("INVALID_CONFIG", str(key_mismatches[0]))
            check_worker_coverage(graph, workspace, workers)

    async def retry(
        self,
        run: str,
        *,
        node: str | None = None,
        graph: GraphSource | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> None:
        """Resume the closed `run` under the same id, reusing the finished nodes that are unmodified."""
        await self._resume(ResumeRequest(run=run, node=node), graph, inputs or {})

    async def rebase(self, run: str) -> None:
        """Merge the change of `run` onto the current files, rerun the checks and request a new approval."""
        report = await self.report(run)
        if report.status == "waiting" and report.tree and all(w.kind == "approval" for w in report.waiting):
            await self.cancel(run)
        await self._resume(ResumeRequest(run=run, rebase=True), None, {})

    async def report(self, run: str) -> Report:
        with self.errors(run):
            return await read_report(self._get_handle(run), self.store)

    async def follow(
        self, run: str, *, past_waits: bool = False, nodes: bool = True
    ) -> AsyncIterator[Progress]:
        """Yield progress updates until `run` ends or, unless `past_waits`, needs a decision."""
        updates = self._progress_poller.poll(self._get_handle(run), with_nodes=nodes)
        async with contextlib.aclosing(updates):
            async for progress in updates:
                yield progress
                if not past_waits and not self._resolved_digests.issuperset(progress.waiting):
                    return

    async def wait(self, run: str) -> Report:
        """Return the report once `run` ends or needs a decision."""
        while True:
            async for _ in self.follow(run, nodes=False):
                pass
            if (report := await self.report(run)).status != "running":
                return report

    async def decide(
        self,
        run: str,
        digest: str,
        decision: Literal["approve", "deny"],
        *,
        actor: str | None = None,
        note: str | None = None,
        answer: Any = None,
        sign: Path | None = None,
    ) -> None:
        """Submit a decision, signed with the SSH key `sign` if set. Raise BAD_INPUT if it is refused."""
        try:
            message = Decision(digest=digest, decision=decision, actor=actor, note=note, answer=answer)
        except ValueError as error:
            if len(digest) == DIGEST_LENGTH:
                cause = format_validation_error(error)
            else:
                cause = "digest must be 'sha256:' and 64 hex digits"
            raise SealrunError("BAD_INPUT", f"refused: {cause}") from None
        if sign:
            from sealrun.adapters.apply import signatures

            signature = await asyncio.to_thread(signatures.sign_decision, sign, message)
            message = message.model_copy(update={"signature": signature})
        with self.errors(run):
            report = await query_open_run(self._get_handle(run), "status")
            if report is None:
                raise SealrunError("BAD_INPUT", f"refused: the run {run} has ended")
            wait = next((w for w in report["waiting"] if w["digest"] == digest), None)
            if wait and wait["kind"] not in get_args(WaitKind):
                raise SealrunError("BAD_INPUT", f"refused: {UNDECIDABLE_MESSAGE}")
            owner_run = wait["run"] if wait else run
            try:
                async with asyncio.timeout(DECISION_TIMEOUT_SECONDS):
                    reply = await self._get_handle(owner_run).execute_update("decide", message)
            except WorkflowUpdateFailedError as error:
                rejection = error.cause
                reason = rejection.message if isinstance(rejection, ApplicationError) else str(rejection)
                raise SealrunError("BAD_INPUT", f"refused: {reason}") from None
        if reply["outcome"]:
            self._resolved_digests.add(digest)  # A parent run still lists its child's resolved wait briefly.

    async def cancel(self, run: str) -> Report:
        """Cancel `run`. Return its report once it has closed, which means that its processes have exited."""
        with self.errors(run):
            handle = self._get_handle(run)
            if RUN_STATUS_BY_EXECUTION_STATUS.get((await handle.describe()).status, "running") == "running":
                await handle.cancel()
        async for _ in self.follow(run, past_waits=True, nodes=False):
            pass
        return await self.report(run)

    async def runs(
        self, *, limit: int = 20, only_waiting: bool = False, search: str = ""
    ) -> list[RunSummary]:
        """List open runs, then the latest closed ones. `search` matches ids, graph names and workspaces."""
        with self.errors():
            return await list_runs(self.temporal, limit, only_waiting, search)

    async def change(self, run: str, digest: str | None = None) -> Change:
        """Return the change that awaits approval, else the last one submitted, else the current edits."""
        from sealrun.hosts.changes import load_change

        report = await self.report(run)
        return await asyncio.to_thread(load_change, self.store, self.state_directory, report, digest)

    async def log(
        self, run: str, node: str, *, follow: bool = False, item: int | None = None, raw: bool = False
    ) -> AsyncIterator[bytes]:
        """Yield the redacted output of the attempts of `node`. Unless `raw`, format agent events as text."""
        from sealrun.hosts.logs import read_logs

        chunks = read_logs(
            self.state_directory,
            self.store,
            lambda: self.report(run),
            node,
            follow=follow,
            item=item,
            raw=raw,
        )
        async for chunk in chunks:
            yield chunk

    async def export(self, run: str, receipt: Path) -> None:
        from sealrun.hosts.changes import export_run_receipt

        await asyncio.to_thread(export_run_receipt, self.store, await self.report(run), receipt)

    async def restore(self, run: str, *, keep_edited: bool = False) -> RestoreResult:
        """Restore files, on the workspace's machine. `sealrun.hosts.changes.restore` needs no server."""
        from sealrun.hosts.changes import restore

        return await asyncio.to_thread(restore, run, home=self.state_directory.root, keep_edited=keep_edited)

    def errors(self, run: str | None = None) -> contextlib.AbstractContextManager[None]:
        """Translate Temporal's exceptions to `SealrunError` with a hint."""
        return connection.translate_errors(self.server, run)

    def _get_handle(self, run: str) -> RunHandle:
        return self.temporal.get_workflow_handle(run)

    async def _resume(
        self, resume: ResumeRequest, graph: GraphSource | None, inputs: Mapping[str, Any]
    ) -> None:
        from sealrun.hosts.run_validation import load_validated_graph

        report = await self.report(resume.run)
        if not report.ended:
            raise SealrunError("BAD_INPUT", f"the run {resume.run} is still {report.status}; cancel it first")
        if resume.node and not graph and report.nodes and resume.node not in report.nodes:
            raise SealrunError(
                "BAD_INPUT", f"no node {resume.node!r}; there are {', '.join(report.nodes)[:300]}"
            )
        if report.status == "completed" and not (resume.node or graph or inputs):
            hint = "there is nothing to rebase" if resume.rebase else "name a node to run again from"
            raise SealrunError("BAD_INPUT", f"the run {resume.run} completed; {hint}")
        with self.errors(resume.run):
            description = await self._get_handle(resume.run).describe()
        workspace = report.workspace or (await read_memo(description)).get("workspace")
        if not workspace:
            raise SealrunError("BAD_INPUT", f"the run {resume.run} has no workspace; start a new run")
        start = StartRequest(
            workspace=workspace,
            graph=load_validated_graph(graph).to_document() if graph else None,
            inputs=dict(inputs),
            resume=resume.model_copy(update={"execution": description.run_id}),
        )
        await self._launch(
            resume.run, report.name or resume.run, start, WorkflowIDReusePolicy.ALLOW_DUPLICATE
        )

    async def _launch(
        self, run: str, name: str, start: StartRequest, reuse_policy: WorkflowIDReusePolicy
    ) -> None:
        try:
            inputs = encode_canonical(start.inputs)
        except ValueError as error:
            raise SealrunError("BAD_INPUT", f"the inputs are {error}") from None
        if len(inputs) > MAX_PAYLOAD_BYTES:  # Too large to process in workflow code.
            inputs_digest = await asyncio.to_thread(self.store.put, inputs)
            start = start.model_copy(update={"inputs": {}, "stored_inputs": inputs_digest})
        environment = None
        if self.server.embedded:
            environment = await asyncio.to_thread(
                save_environment, self.state_directory, run, dict(os.environ)
            )
        try:
            with self.errors():
                await self.temporal.start_workflow(
                    WORKFLOW_TYPE,
                    start.model_copy(update={"environment": environment}).model_dump(exclude_none=True),
                    id=run,
                    task_queue=DEFAULT_QUEUE,
                    id_reuse_policy=reuse_policy,
                    id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
                    static_summary=name[:80],
                    memo=build_memo(name, start.workspace),
                    rpc_timeout=QUERY_TIMEOUT,
                )
        except WorkflowAlreadyStartedError:
            if environment:
                delete_environment(self.state_directory, environment)
            raise SealrunError("BAD_INPUT", f"the run id {run} is taken; choose another") from None
