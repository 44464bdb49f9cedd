"""The graph of a record merge, and the public functions that run and inspect it."""

import asyncio
import shlex
import sys
from pathlib import Path
from typing import Any

from sealrun.adapters.stores.base import Store
from sealrun.contracts.digests import digest_bytes, digest_json
from sealrun.contracts.failures import SealrunError
from sealrun.contracts.report import Report
from sealrun.contracts.wire import format_validation_error
from sealrun.hosts.client import Client
from sealrun.hosts.records import stages
from sealrun.hosts.records.models import Artifact, Capture, Merge, Retention
from sealrun.hosts.records.record_directory import RecordDirectory, get_source_path, get_target_path

APPROVAL_QUESTION = (
    "Merge {{ nodes.map.result.protected_facts }} records, each kept whole? "
    "The proposal is {{ nodes.propose.result.proposal_digest }}."
)


def merge_graph(merge: Merge, python: str = sys.executable) -> dict[str, Any]:
    """Return the graph, whose only input is `merge`.

    `python` is the path of an interpreter on the worker's machine that has Sealrun installed.
    """

    def build_stage_node(
        name: str, dependency: str, arguments: str = "merge=inputs.merge", **node_options: Any
    ) -> dict[str, Any]:
        # Pipe through the shell's builtin printf: exec limits each argument and variable to 128 KiB.
        command = f'printf %s "$GIVEN" | {shlex.quote(python)} -I -m sealrun.hosts.records {name}'
        # The leading space makes the template render as a string, which serializes the dict as JSON.
        env = {"GIVEN": f" {{{{ dict({arguments}) }}}}"}
        return {
            "needs": [dependency],
            "run": command,
            "env": env,
            "schema": {"type": "object"},
            "retry_safe": True,
            **node_options,
        }

    no_loss_condition = "result.lost_protected_facts == 0"
    nodes = {
        "input": {"value": digest_json(merge.model_dump())},
        "capture": build_stage_node("capture", "input"),
        "map": build_stage_node("map", "capture"),
        "propose": build_stage_node("propose", "map"),
        "write": build_stage_node(
            "write",
            "propose",
            "destination=item, proposal_digest=nodes.propose.result.proposal_digest",
            for_each="inputs.merge.destinations",
            access="write",
            writes=[get_target_path("*")],
        ),
        "check": build_stage_node("retention", "write", require=no_loss_condition),
        "approval": {"needs": ["check"], "approve": {"question": APPROVAL_QUESTION}},
        "apply": {"needs": ["approval"], "apply": {}},
        "retention": build_stage_node(
            "retention",
            "apply",
            "merge=inputs.merge, read_back=nodes.apply.result",
            require=no_loss_condition,
        ),
    }
    sources = {"sources": [get_source_path(name) for name in merge.source_ids]} if merge.source_ids else {}
    return {"name": "merge-records", "inputs": {"merge": {"type": "object"}}, **sources, "nodes": nodes}


async def open_merge(
    client: Client,
    merge: Merge | dict[str, Any],
    *,
    workspace: Path | str,
    run: str,
    python: str = sys.executable,
) -> Report:
    """Start `run` or attach to it, and return its report when it ends or waits for approval."""
    merge = _validate_merge(merge)
    try:
        await client.start(
            merge_graph(merge, python), {"merge": merge.model_dump()}, workspace=workspace, run=run
        )
    except SealrunError as start_error:
        await _require_matching_run(client, run, merge, workspace, start_error)
    report = await client.wait(run)
    if report.status == "waiting" and report.nodes["capture"].status == "completed":
        await asyncio.to_thread(_store_proof, client.store, captured(report))
    return report


def captured(report: Report) -> Capture:
    return Capture.model_validate(report.nodes["capture"].result)


def read_artifact(store: Store, artifact: Artifact) -> bytes:
    """Return the bytes of `artifact`, checking `byte_length`. The store verifies the digest."""
    data = store.get(artifact.digest)
    if len(data) != artifact.byte_length:
        raise SealrunError(
            "BAD_INPUT", f"{artifact.digest} has {len(data)} bytes, not {artifact.byte_length}"
        )
    return data


def count_facts(merge: Merge | dict[str, Any], workspace: Path | str) -> Retention:
    """Count the protected facts that the files in `workspace` currently contain."""
    return stages.count_retained_facts(RecordDirectory(Path(workspace)), _validate_merge(merge))


def _validate_merge(merge: Merge | dict[str, Any]) -> Merge:
    try:
        validated = Merge.model_validate(merge)
        digest_json(validated.model_dump())
    except ValueError as error:
        raise SealrunError("BAD_INPUT", f"bad merge: {format_validation_error(error)}") from None
    return validated


async def _require_matching_run(
    client: Client, run: str, merge: Merge, workspace: Path | str, start_error: SealrunError
) -> None:
    try:
        report = await client.wait(run)
    except SealrunError:
        raise start_error from None
    node = report.nodes.get("input")
    is_same_workspace = report.workspace in (str(Path(workspace).absolute()), str(Path(workspace).resolve()))
    if not (is_same_workspace and node and node.result == digest_json(merge.model_dump())):
        raise SealrunError("BAD_INPUT", f"the run {run} was started with another input or workspace")


def _store_proof(store: Store, capture: Capture) -> None:
    """Rebuild the proof packet from the stored sources and store it. An attempt cannot access the store."""
    packet = stages.build_proof_packet(
        {name: read_artifact(store, artifact) for name, artifact in capture.sources.items()}
    )
    if digest_bytes(packet) != capture.proof.digest:
        raise SealrunError(
            "BAD_RESULT", f"the proof packet built from the stored sources is not {capture.proof.digest}"
        )
    store.put(packet)
