"""Run start: loads the graph, binds the inputs, snapshots the workspace, and restores state for a retry."""

import contextlib
from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus

from sealrun.activities.base import Activities, define_activity
from sealrun.activities.cluster import translate_rpc_errors
from sealrun.activities.rebase import rebase_run
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.engines.registry import build_lane_identity, find_executable
from sealrun.adapters.environments import get_schedule_environment_name, resolve_environment
from sealrun.adapters.filesystem.private_files import read_or_create_file
from sealrun.adapters.filesystem.state_directory import Subdirectory
from sealrun.adapters.graph_files import load_graph_and_plan, parse_graph_and_plan
from sealrun.adapters.threads import run_in_thread
from sealrun.contracts.attempt import Identity, Lane
from sealrun.contracts.digests import digest_json
from sealrun.contracts.failures import Failure, SealrunError
from sealrun.contracts.graph import Graph
from sealrun.contracts.planner.child_graphs import walk_nodes
from sealrun.contracts.planner.inputs import bind_inputs
from sealrun.contracts.planner.plan import Plan
from sealrun.contracts.run.activity_messages import OpenRunRequest, OpenRunResponse
from sealrun.contracts.run.activity_types import OPEN_RUN
from sealrun.contracts.run.fallback import get_lane_key
from sealrun.contracts.run.resume import restore_previous_state
from sealrun.contracts.run.state import NodeState, RunState
from sealrun.contracts.wire import ResumeRequest, build_run_id_query, strip_schedule_timestamp


class RunStartActivities(Activities):
    @define_activity(OPEN_RUN)
    async def open_run(self, request: OpenRunRequest) -> OpenRunResponse:
        run_id = activity.info().workflow_id
        assert run_id
        previous_state = await _fetch_previous_state(request.start.resume) if request.start.resume else None

        def check_and_open_run() -> OpenRunResponse:
            if self.worker_context.is_single_worker and not request.inheritance:
                self._reject_replayed_start(run_id, request)
            return _build_initial_state(self.worker_context, run_id, request, previous_state)

        return await run_in_thread(check_and_open_run)

    def _reject_replayed_start(self, run_id: str, request: OpenRunRequest) -> None:
        """Reject a replay: another local user can copy an encrypted start argument from history."""
        state_directory = self.worker_context.state_directory
        base_run_id = strip_schedule_timestamp(run_id)
        if request.start.environment == get_schedule_environment_name(base_run_id):
            # Only a schedule may repeat its start argument, each time with a new run id.
            base_run_id = run_id
        marker_name = digest_json([base_run_id, request.start.model_dump()]).removeprefix("sha256:")
        marker_path = state_directory.ensure_subdirectory(Subdirectory.STARTED) / marker_name
        if read_or_create_file(marker_path, request.execution.encode()) != request.execution.encode():
            raise SealrunError(
                "BAD_INPUT", f"the run id {run_id!r} is taken by an identical start; choose another id"
            )


async def _fetch_previous_state(resume: ResumeRequest) -> RunState:
    client = activity.client()

    async def iter_execution_ids() -> AsyncIterator[str]:
        if resume.execution:
            yield resume.execution
        closed_runs_query = (
            f"{build_run_id_query(resume.run)} AND ExecutionStatus NOT IN ('Running', 'ContinuedAsNew')"
        )
        async for closed_execution in client.list_workflows(closed_runs_query, limit=20):
            yield closed_execution.run_id

    with translate_rpc_errors(resume.run):
        async for execution_id in iter_execution_ids():
            handle = client.get_workflow_handle(resume.run, run_id=execution_id)
            if (await handle.describe()).status == WorkflowExecutionStatus.RUNNING:
                raise SealrunError("BAD_INPUT", f"the run {resume.run!r} is still open")
            # A retry that was rejected at its start has no state, so continue with the execution before it.
            if state := await handle.query("state"):
                return RunState.model_validate(state)
    raise SealrunError("BAD_INPUT", f"no closed execution of the run {resume.run!r} reached its first node")


def _build_initial_state(
    worker_context: WorkerContext, run_id: str, request: OpenRunRequest, previous_state: RunState | None
) -> OpenRunResponse:
    start, parent_context = request.start, request.inheritance
    workspace = worker_context.resolve_workspace(start.workspace)
    graph, plan = _load_graph_and_plan(start.graph, previous_state, workspace)
    provided_inputs = worker_context.store.resolve(parent_context.inputs) if parent_context else start.inputs
    if start.stored_inputs:
        provided_inputs = _load_stored_inputs(worker_context, start.stored_inputs) | provided_inputs
    if previous_state:
        previous_inputs = {
            name: worker_context.store.resolve(value)
            for name, value in previous_state.inputs.items()
            if name in graph.inputs
        }
        provided_inputs = previous_inputs | provided_inputs
    inputs = bind_inputs(graph, provided_inputs)
    stored_inputs = dict(zip(inputs, worker_context.store.offload_many(inputs.values()), strict=True))
    identities = {get_lane_key(lane): _resolve_identity(lane) for lane in _list_lanes(graph)}
    if parent_context:
        snapshot = parent_context.tree
    elif previous_state:
        snapshot = previous_state.snapshot
    else:
        environment = resolve_environment(worker_context.state_directory, start.environment)
        snapshot = worker_context.trees.take_snapshot(workspace, environment)
    state = RunState(
        workspace=str(workspace),
        workspace_queue=worker_context.workspace_queue,
        environment=start.environment,
        plan=plan,
        declared_inputs=graph.inputs,
        inputs=stored_inputs,
        identities=identities,
        snapshot=snapshot,
        nodes={name: NodeState() for name in plan.nodes},
    )
    state.initialize(run_id, parent_context)
    if previous_state:
        assert start.resume
        try:
            restore_previous_state(run_id, state, previous_state, start.resume)
            if start.resume.rebase:
                environment = resolve_environment(worker_context.state_directory, start.environment)
                rebase_run(worker_context.trees, state, environment)
        except SealrunError as error:
            if error.code == "TRANSIENT":
                raise
            previous_state.environment = start.environment
            return OpenRunResponse(state=previous_state, failure=error.failure)
    failure = None if parent_context else _find_missing_dependency(worker_context, graph, state)
    return OpenRunResponse(state=state, failure=failure)


def _load_graph_and_plan(
    source: str | dict[str, object] | None, previous_state: RunState | None, workspace: Path
) -> tuple[Graph, Plan]:
    if isinstance(source, str):
        return load_graph_and_plan(workspace / source, root_directory=workspace)
    if source is not None:
        return parse_graph_and_plan(source, base=workspace, root_directory=workspace)
    if previous_state is None:
        raise SealrunError(
            "BAD_INPUT", "bad start argument: 'graph' is missing: pass a path or a graph object"
        )
    nodes = {name: node.definition for name, node in previous_state.plan.nodes.items()}
    graph = Graph.model_validate({"inputs": previous_state.declared_inputs, "nodes": nodes})
    return graph, previous_state.plan


def _load_stored_inputs(worker_context: WorkerContext, digest: str) -> dict[str, object]:
    with contextlib.suppress(ValueError):
        if isinstance(inputs := worker_context.store.get_json(digest), dict):
            return inputs
    raise SealrunError("BAD_INPUT", "bad start argument: 'stored_inputs' does not name a JSON object")


def _list_lanes(graph: Graph) -> list[Lane]:
    return [lane for node in graph.nodes.values() if node.agent for lane in node.agent.lanes]


def _resolve_identity(lane: Lane) -> Identity:
    try:
        return build_lane_identity(lane)
    except SealrunError:  # The engine may be a plugin that is installed only on other workers.
        return Identity(adapter=lane.engine, model=lane.model)


def _find_missing_dependency(worker_context: WorkerContext, graph: Graph, state: RunState) -> Failure | None:
    """Return a failure for a node whose function or engines are missing, before other nodes incur cost.

    Only a single worker can check this: on a cluster, another worker may provide them.
    """
    if not worker_context.is_single_worker:
        return None
    environment = resolve_environment(worker_context.state_directory, state.environment)

    @cache
    def check_lane(lane: Lane) -> SealrunError | None:
        try:
            find_executable(lane, environment)
        except SealrunError as error:
            return error
        return None

    for path, node in walk_nodes(graph):
        if state.nodes[path[0]].status != "pending":
            continue
        try:
            if node.call:
                worker_context.get_function(node.call)
            if node.agent and all(errors := [check_lane(lane) for lane in node.agent.lanes]):
                assert errors[0]
                raise errors[0]
        except SealrunError as error:
            return Failure(code=error.code, message=f"{'.'.join(path)}: {error.message}")
    return None
