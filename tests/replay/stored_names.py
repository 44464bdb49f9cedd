"""Collects the names that histories and the state directory store, and compares them with a snapshot.

`python tests/replay/stored_names.py NAME` writes the snapshot `snapshots/NAME.json`. Never replace a
released snapshot. Class names in a snapshot are only labels: models are compared by structure.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import sys
import typing
from pathlib import Path

from pydantic import BaseModel
from temporalio import activity, workflow

import sealrun.activities
from sealrun.adapters.apply.journal import EntryName, JournalHeader
from sealrun.adapters.receipts.receipt_file import Receipt
from sealrun.adapters.trees.objects import Snapshot
from sealrun.adapters.trees.repository import GitState
from sealrun.contracts import wire
from sealrun.contracts.approval import Decision, Subject
from sealrun.contracts.graph import Graph
from sealrun.contracts.report import Progress, Report, RunSummary
from sealrun.contracts.run.state import ChildStatus, ParentContext, PendingRequest, RunState
from sealrun.hosts.embedded.control import WorkerInfo
from sealrun.hosts.embedded.installation import Installation
from sealrun.hosts.embedded.server import ServerProcess
from sealrun.worker import WORKFLOWS

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")

# Stored types that no activity or handler signature names. Snapshots refer to the keys.
STORED_TYPES = {
    "state": RunState,
    "start": wire.StartRequest,
    "inheritance": ParentContext,
    "child_status": ChildStatus,
    "waiting_request": PendingRequest,
    "decision": Decision,
    "graph": Graph,
    "subject": Subject,
    "report": Report,
    "progress": Progress,
    "run_summary": RunSummary,
    "receipt": Receipt,
    "journal_head": JournalHeader,
    "journal_entry": EntryName,
    "git_state": GitState,
    "snapshot": Snapshot,
    "running_server": WorkerInfo,
    "installation": Installation,
    "server_process": ServerProcess,
}


def collect_constants():
    return {
        "queue": wire.DEFAULT_QUEUE,
        "command_queue": wire.COMMAND_QUEUE,
        "engine_queue": wire.get_engine_queue("example"),
        "function_queue": wire.get_function_queue("example"),
        "workspace_queue": wire.get_workspace_queue("/example"),
        "worker_identity": wire.build_worker_identity("example", [wire.DEFAULT_QUEUE]),
        "memo": wire.MEMO_KEY,
    }


def find_activity_definitions():
    for module_info in pkgutil.walk_packages(sealrun.activities.__path__, "sealrun.activities."):
        for member in vars(importlib.import_module(module_info.name)).values():
            for candidate in vars(member).values() if inspect.isclass(member) else [member]:
                if inspect.isfunction(candidate) and (
                    definition := activity._Definition.from_callable(candidate)
                ):
                    yield definition


def collect_root_types():
    """Map each stored type, activity, workflow and handler to the annotations of its payloads."""
    roots = {f"type {name}": [annotation] for name, annotation in STORED_TYPES.items()}
    for definition in find_activity_definitions():
        roots[f"activity {definition.name}"] = definition.arg_types or []
        roots[f"activity {definition.name} result"] = [definition.ret_type]
    for workflow_class in WORKFLOWS:
        definition = workflow._Definition.must_from_class(workflow_class)
        roots[f"workflow {definition.name}"] = definition.arg_types or []
        handlers = {"query": definition.queries, "signal": definition.signals, "update": definition.updates}
        for kind, by_name in handlers.items():
            for name in filter(None, by_name):
                payload_types = [*(by_name[name].arg_types or []), getattr(by_name[name], "ret_type", None)]
                roots[f"workflow {definition.name} {kind} {name}"] = payload_types
    return roots


def get_fields(annotation):
    """Return `{stored name: (annotation, is_required)}`, or None if `annotation` is not a model."""
    if not inspect.isclass(annotation):
        return None
    if issubclass(annotation, BaseModel):
        annotation.model_rebuild()
        return {
            field.serialization_alias or name: (field.annotation, field.is_required())
            for name, field in annotation.model_fields.items()
            if not field.exclude
        }
    if dataclasses.is_dataclass(annotation) or hasattr(annotation, "_fields"):
        hints = typing.get_type_hints(annotation)
        return {
            name: (hints[name], parameter.default is parameter.empty)
            for name, parameter in inspect.signature(annotation).parameters.items()
        }
    return None


def describe_annotations(annotations, models):
    """Return the `Literal` values and model labels within `annotations`. Adds each model to `models`."""
    description = {}
    pending = list(annotations)
    while pending:
        annotation = pending.pop(0)
        if typing.get_origin(annotation) is typing.Literal:
            description.setdefault("values", []).extend(typing.get_args(annotation))
        elif (fields := get_fields(annotation)) is not None:
            label = f"{annotation.__module__.removeprefix('sealrun.')}.{annotation.__name__}"
            description.setdefault("models", []).append(label)
            if label not in models:
                models[label] = {}
                for name, (field_type, is_required) in fields.items():
                    required = {"required": True} if is_required else {}
                    models[label][name] = describe_annotations([field_type], models) | required
        else:
            pending.extend(typing.get_args(annotation))
    return description


def build_snapshot(root_types):
    models = {}
    roots = {name: describe_annotations(types, models) for name, types in sorted(root_types.items())}
    return {"constants": collect_constants(), "roots": roots, "models": dict(sorted(models.items()))}


def find_incompatibilities(pinned, current):
    """Return an error for each name or value in the snapshot `pinned` that `current` cannot read."""
    results = {}

    def compare_descriptions(path, expected, actual):
        errors = [
            f"{path}: the value {value!r} was removed"
            for value in expected.get("values", [])
            if value not in actual.get("values", [])
        ]
        for label in expected.get("models", []):
            candidates = [compare_models(label, other) for other in actual.get("models", [])]
            errors += min(candidates, key=len, default=[f"{path}: no longer contains {label}"])
        return errors

    def compare_models(label, current_label):
        if (label, current_label) not in results:
            results[label, current_label] = []  # Ends the recursion of a model that contains itself.
            expected, actual = pinned["models"][label], current["models"][current_label]
            errors = [
                f"{label}.{name}: the field is required, but stored data may lack it"
                for name, field in actual.items()
                if field.get("required") and not expected.get(name, {}).get("required")
            ]
            for name, field in expected.items():
                if name in actual:
                    errors += compare_descriptions(f"{label}.{name}", field, actual[name])
                else:
                    errors.append(f"{label}.{name}: the field was renamed or removed")
            results[label, current_label] = list(dict.fromkeys(errors))
        return results[label, current_label]

    errors = [
        f"constant {name}: expected {value!r}, got {current['constants'].get(name)!r}"
        for name, value in pinned["constants"].items()
        if current["constants"].get(name) != value
    ]
    for name, description in pinned["roots"].items():
        if name in current["roots"]:
            errors += compare_descriptions(name, description, current["roots"][name])
        else:
            errors.append(f"{name}: it was renamed or removed")
    return sorted(set(errors))


def format_snapshot(snapshot):
    """Return JSON with one line for each constant, root and model."""
    sections = (
        f'"{section}": {{\n' + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in entries.items()) + "\n}"
        for section, entries in snapshot.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    SNAPSHOT_DIRECTORY.mkdir(exist_ok=True)
    with (SNAPSHOT_DIRECTORY / f"{sys.argv[1]}.json").open("x") as file:
        file.write(format_snapshot(build_snapshot(collect_root_types())))
