"""The task queues that a worker polls, with the activities and slots of each."""

import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio.worker import CustomSlotSupplier, FixedSizeSlotSupplier

from sealrun.activities.apply import ApplyActivities
from sealrun.activities.approval import ApprovalActivities
from sealrun.activities.attempt.activity import AttemptActivities
from sealrun.activities.cluster import ClusterActivities
from sealrun.activities.local import LocalActivities
from sealrun.activities.notifications import NotificationActivities
from sealrun.activities.run_start import RunStartActivities
from sealrun.activities.values import ValueActivities
from sealrun.activities.worker_context import WorkerContext
from sealrun.adapters.engines.registry import find_executable, list_engine_names
from sealrun.adapters.filesystem.private_files import read_or_create_file
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts import wire
from sealrun.contracts.attempt import Lane
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.workers.slots import SharedSlots

IDEMPOTENT_ACTIVITY_SLOTS = 200

Activity = Callable[..., Any]


@dataclass(frozen=True)
class Queue:
    name: str
    activities: list[Activity]
    slots: CustomSlotSupplier | FixedSizeSlotSupplier


def build_queues(
    worker_context: WorkerContext, workspaces: Sequence[Path], engines: Sequence[str] | None
) -> list[Queue]:
    """Return the queues to poll. The workflow queue is first."""
    config = worker_context.config.read()
    attempt = AttemptActivities(worker_context).run_attempt
    open_run = RunStartActivities(worker_context).open_run
    common_activities = _list_common_activities(worker_context)
    owner_activities: list[Activity] = [
        open_run,
        ApprovalActivities(worker_context).propose_change,
        ApplyActivities(worker_context).apply_approved_change,
    ]
    if worker_context.workspace_queue is None:
        activities = [*common_activities, *owner_activities, attempt]
        slot_count = 2 * config.slots + IDEMPOTENT_ACTIVITY_SLOTS
        return [_build_fixed_size_queue(wire.DEFAULT_QUEUE, activities, slot_count)]

    limits = {wire.COMMAND_QUEUE: config.slots}
    limits |= {
        wire.get_engine_queue(engine): config.engine_slots.get(engine, config.slots)
        for engine in _find_installed_engines(engines)
    }
    limits |= {
        wire.get_function_queue(name): config.slots
        for name in {**config.functions, **worker_context.functions}
    }
    shared_slots = SharedSlots(config.slots, attempt)
    queues = [_build_fixed_size_queue(wire.DEFAULT_QUEUE, common_activities, IDEMPOTENT_ACTIVITY_SLOTS)]
    queues += [
        Queue(name, [shared_slots.run_attempt], shared_slots.create_supplier(name, limit))
        for name, limit in limits.items()
    ]
    workspace_paths = [str(path) for workspace in workspaces for path in (workspace, workspace.resolve())]
    for name in dict.fromkeys(map(wire.get_workspace_queue, workspace_paths)):
        queues.append(_build_fixed_size_queue(name, [open_run], IDEMPOTENT_ACTIVITY_SLOTS))
    if workspaces:
        activities = [*owner_activities, shared_slots.run_attempt]
        slot_count = config.slots + IDEMPOTENT_ACTIVITY_SLOTS
        queues.append(_build_fixed_size_queue(worker_context.workspace_queue, activities, slot_count))
    return queues


def get_owner_queue_name(state_directory: StateDirectory) -> str:
    """Return the name of the queue that is unique to `state_directory`.

    Two machines may have a workspace at the same path. A run stays on the one that took its snapshot.
    """
    token = read_or_create_file(
        state_directory.ensure_subdirectory("identity") / "id", secrets.token_hex(8).encode()
    )
    return f"sealrun-owner-{token.decode()}"


def _list_common_activities(worker_context: WorkerContext) -> list[Activity]:
    """Return the activities that every worker runs."""
    local, values = LocalActivities(worker_context), ValueActivities(worker_context)
    cluster, notifications = ClusterActivities(worker_context), NotificationActivities(worker_context)
    return [
        *(local.get_settings, local.yield_control, local.delete_environment),
        *(values.evaluate_expression, values.offload_value, values.archive_records, values.merge_trees),
        *(cluster.has_worker, cluster.request_budget, cluster.list_closed_runs),
        *(notifications.list_endpoints, notifications.send_notification),
        ApprovalActivities(worker_context).verify_decision,
    ]


def _build_fixed_size_queue(name: str, activities: list[Activity], slot_count: int) -> Queue:
    return Queue(name, activities, FixedSizeSlotSupplier(slot_count))


def _find_installed_engines(required_engines: Sequence[str] | None) -> list[str]:
    """Return the installed engines among `required_engines`, or among all engines if it is None.

    Raise if a required engine is missing, because this worker would accept its attempts and fail them.
    """
    installed = []
    for engine in list_engine_names() if required_engines is None else required_engines:
        try:
            find_executable(Lane(engine=engine), os.environ)
            installed.append(engine)
        except SealrunError:
            if required_engines is not None:
                raise
    return installed
