"""The stages of a record merge: one function for each command node of its graph."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from sealrun.contracts.digests import digest_bytes, digest_json, encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.records.models import (
    Artifact,
    Capture,
    Destination,
    Merge,
    Retention,
    WriteAction,
    find_duplicates,
)
from sealrun.hosts.records.record_directory import (
    RecordDirectory,
    compute_element_fingerprints,
    get_target_path,
)

MAX_DISPLAYED_ERRORS = 5


def capture_records(records: RecordDirectory, merge: Merge) -> Capture:
    """Return references to the record files. The run's snapshot has already stored the same bytes."""
    sources = _read_sources(records, merge)
    return Capture(
        sources={name: _build_artifact(data, "source") for name, data in sources.items()},
        targets={
            destination.id: _build_artifact(records.read_target(destination.id)[1], "target")
            for destination in merge.destinations
        },
        input_hashes=_hash_sources(sources),
        proof=_build_artifact(build_proof_packet(sources), "proof-packet"),
    )


def build_proof_packet(sources: dict[str, bytes]) -> bytes:
    source_entries = [
        {"id": name, "bytes": data.decode(), "artifact": _build_artifact(data, "source").model_dump()}
        for name, data in sorted(sources.items())
    ]
    return encode_canonical(
        {
            "sources": source_entries,
            "input_hashes": _hash_sources(sources),
            "protected_facts": "complete-source-records",
        }
    )


def check_mappings(records: RecordDirectory, merge: Merge) -> dict[str, int]:
    _raise_if_errors([*_iter_mapping_errors(merge), *_iter_destination_errors(records, merge)])
    contents = {entry.id: entry.content for entry in merge.destinations}
    lost_ids = set(_find_lost_sources(records, merge, contents))
    _raise_if_errors(
        [
            f"the content of {entry.target_id} has no element equal to the complete source {entry.source_id}"
            for entry in merge.mappings
            if entry.source_id in lost_ids
        ]
    )
    return {"protected_facts": len(merge.source_ids)}


def compute_proposal_digest(records: RecordDirectory, merge: Merge) -> dict[str, str]:
    proposal = merge.model_dump(include={"destinations", "mappings"})
    proposal["input_hashes"] = _hash_sources(_read_sources(records, merge))
    return {"proposal_digest": digest_json(proposal)}


def write_target(
    records: RecordDirectory, destination: Destination, proposal_digest: str, action_id: str
) -> WriteAction:
    """Write the target in the attempt's checkout: `content`, `revision` and `last_action` in one write."""
    target, previous_bytes = records.read_target(destination.id)
    action = WriteAction(
        action_id=action_id,
        proposal_digest=proposal_digest,
        before_digest=digest_bytes(previous_bytes),
        after_digest=digest_bytes(destination.content.encode()),
    )
    update = {"revision": target.revision + 1, "content": destination.content, "last_action": action}
    text = json.dumps(target.model_copy(update=update).model_dump(), indent=2, ensure_ascii=False)
    (records.path / get_target_path(target.id)).write_bytes(text.encode() + b"\n")
    return action


def count_retained_facts(
    records: RecordDirectory, merge: Merge, read_back: list[dict[str, Any]] | None = None
) -> Retention:
    """Count the facts whose target is active, has the proposed content and contains the complete source.

    `read_back` is an apply's result. If it is set, a target counts only if the workspace had the same bytes.
    """
    applied_digests = None if read_back is None else {result["path"]: result["after"] for result in read_back}
    contents = {}
    for destination in merge.destinations:
        target, data = records.read_target(destination.id)
        path = get_target_path(target.id)
        is_applied = applied_digests is None or applied_digests.get(path) == digest_bytes(data)
        if is_applied and target.active and target.content == destination.content:
            contents[target.id] = target.content
    lost_ids = _find_lost_sources(records, merge, contents)
    return Retention(
        protected_facts=len(merge.source_ids) - len(lost_ids),
        lost_protected_facts=len(lost_ids),
        lost=tuple(lost_ids),
    )


def _iter_mapping_errors(merge: Merge) -> Iterator[str]:
    sources, mapped_ids = set(merge.source_ids), [entry.source_id for entry in merge.mappings]
    destinations = {entry.id for entry in merge.destinations}
    yield from (f"the source {name} has no mapping" for name in sorted(sources.difference(mapped_ids)))
    yield from (f"the source {name} is mapped more than once" for name in find_duplicates(mapped_ids))
    for entry in merge.mappings:
        if entry.source_id not in sources:
            yield f"{entry.source_id} is mapped, but is not a listed source"
        if entry.target_id not in destinations:
            yield f"{entry.source_id} is mapped to {entry.target_id}, which is not a listed destination"


def _iter_destination_errors(records: RecordDirectory, merge: Merge) -> Iterator[str]:
    for destination in merge.destinations:
        target, _ = records.read_target(destination.id)
        if not target.active:
            yield f"the target {target.id} is not active"
        if target.revision != (expected := destination.expected_revision):
            yield f"the target {target.id} is at revision {target.revision}, not {expected}"


def _find_lost_sources(records: RecordDirectory, merge: Merge, contents: dict[str, str]) -> list[str]:
    fingerprints_by_target = {
        name: compute_element_fingerprints(content, f"the destination {name}")
        for name, content in contents.items()
    }
    fingerprints_by_source = {
        mapping.source_id: fingerprints_by_target.get(mapping.target_id, set()) for mapping in merge.mappings
    }
    return [
        name
        for name in merge.source_ids
        if records.read_source(name)[0] not in fingerprints_by_source.get(name, ())
    ]


def _raise_if_errors(errors: list[str]) -> None:
    if errors:
        suffix = f"; and {len(errors) - MAX_DISPLAYED_ERRORS:,} more" * (len(errors) > MAX_DISPLAYED_ERRORS)
        raise SealrunError("BAD_INPUT", "; ".join(errors[:MAX_DISPLAYED_ERRORS]) + suffix)


def _read_sources(records: RecordDirectory, merge: Merge) -> dict[str, bytes]:
    return {name: records.read_source(name)[1] for name in merge.source_ids}


def _hash_sources(sources: dict[str, bytes]) -> dict[str, str]:
    return {name: digest_bytes(data) for name, data in sources.items()}


def _build_artifact(data: bytes, purpose: Literal["source", "target", "proof-packet"]) -> Artifact:
    return Artifact(digest=digest_bytes(data), byte_length=len(data), purpose=purpose)
