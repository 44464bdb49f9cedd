"""Record merges: the graph, its stages and the example."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sealrun.contracts.digests import encode_canonical
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.records import stages
from sealrun.hosts.records.merging import captured, count_facts, open_merge, read_artifact
from sealrun.hosts.records.models import Merge
from sealrun.hosts.records.record_directory import RecordDirectory
from support.cli_harness import wait_until
from support.projects import decide_and_wait

EXAMPLE = Path(__file__).parents[3] / "examples" / "safe_change.py"
SOURCE_ONE = {
    "id": "one",
    "kind": "document",
    "metadata": {"n": 1, "on": True, "x": 0.1},
    "body": "café {{ 1 }}\r\n",
}
SOURCE_TWO = {"id": "two", "kind": "historical-entry", "metadata": {}, "body": "sk-ant-" + "a1" * 20}
TARGET = {"id": "all", "revision": 4, "active": True, "content": "[]", "last_action": None}


def compute_digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def write_record(directory, path, record):
    (directory / path).parent.mkdir(exist_ok=True)
    (directory / path).write_bytes(record if isinstance(record, bytes) else json.dumps(record).encode())


def build_merge(*records, content=None, **overrides):
    destination = {
        "id": "all",
        "expected_revision": 4,
        "content": content or json.dumps(records or [SOURCE_ONE, SOURCE_TWO]),
    }
    mappings = [{"source_id": name, "target_id": "all"} for name in ("one", "two")]
    return {"source_ids": ["one", "two"], "destinations": [destination], "mappings": mappings, **overrides}


def get_validation_error(directory, merge):
    with pytest.raises(SealrunError) as raised:
        for stage in (stages.capture_records, stages.check_mappings):
            stage(RecordDirectory(directory), Merge.model_validate(merge))
    return raised.value.message


@pytest.fixture
def directory(tmp_path):
    for path, record in {
        "sources/one.json": SOURCE_ONE,
        "sources/two.json": SOURCE_TWO,
        "targets/all.json": TARGET,
    }.items():
        write_record(tmp_path, path, record)
    return tmp_path


async def test_merge_waits_for_approval_writes_last_action_once_and_can_be_reopened(client, directory):
    large_source = SOURCE_TWO | {"body": SOURCE_TWO["body"] + " it's $HOME `x` %s\\n" * 15_000}
    write_record(directory, "sources/two.json", large_source)
    merge, run = build_merge(SOURCE_ONE, large_source), "merge-complete"
    before = {str(path.relative_to(directory)): path.read_bytes() for path in directory.glob("*/*")}
    hashes = {name: compute_digest(before[f"sources/{name}.json"]) for name in ("one", "two")}

    waiting_report = await open_merge(client, merge, workspace=directory, run=run)

    assert waiting_report.status == "waiting", waiting_report.failure
    assert (directory / "targets/all.json").read_bytes() == before["targets/all.json"]
    capture = captured(waiting_report)
    assert capture.input_hashes == hashes and capture.proof.purpose == "proof-packet"
    assert read_artifact(client.store, capture.sources["two"]) == before["sources/two.json"]
    assert read_artifact(client.store, capture.targets["all"]) == before["targets/all.json"]
    with pytest.raises(SealrunError, match="bytes"):
        read_artifact(client.store, capture.proof.model_copy(update={"byte_length": 1}))
    sources = [
        {"id": name, "bytes": before[f"sources/{name}.json"].decode(), "artifact": artifact.model_dump()}
        for name, artifact in capture.sources.items()
    ]
    packet = {"sources": sources, "input_hashes": hashes, "protected_facts": "complete-source-records"}
    assert read_artifact(client.store, capture.proof) == encode_canonical(packet)
    assert capture.proof.digest.encode() in client.store.get(waiting_report.waiting[0].digest)
    with pytest.raises(SealrunError, match="another input"):
        await open_merge(client, build_merge(large_source, SOURCE_ONE), workspace=directory, run=run)

    final_report = await decide_and_wait(client, waiting_report)

    proposal = {"destinations": merge["destinations"], "mappings": merge["mappings"], "input_hashes": hashes}
    content = merge["destinations"][0]["content"]
    expected_action = {
        "action_id": final_report.nodes["write"].attempts[0].id,
        "proposal_digest": compute_digest(encode_canonical(proposal)),
        "before_digest": compute_digest(before["targets/all.json"]),
        "after_digest": compute_digest(content.encode()),
    }
    written = json.loads((directory / "targets/all.json").read_bytes())
    assert written == TARGET | {"revision": 5, "content": content, "last_action": expected_action}
    expected_counts = {"protected_facts": 2, "lost_protected_facts": 0, "lost": []}
    assert final_report.nodes["retention"].result == expected_counts
    for name, digest in hashes.items():
        assert compute_digest((directory / f"sources/{name}.json").read_bytes()) == digest

    handle = client.temporal.get_workflow_handle(run)
    ctime_ns = (directory / "targets/all.json").stat().st_ctime_ns
    event_count = (await handle.describe()).history_length
    assert await open_merge(client, merge, workspace=directory, run=run) == final_report
    assert (await handle.describe()).history_length == event_count
    assert (directory / "targets/all.json").stat().st_ctime_ns == ctime_ns


@pytest.mark.parametrize(
    ("run", "altered"),
    [
        ("merge-dropped", SOURCE_ONE | {"metadata": {"n": 1, "x": 0.1}}),
        ("merge-altered", SOURCE_ONE | {"body": "cafe {{ 1 }}\r\n"}),
    ],
)
async def test_data_loss_fails_run_before_approval(client, directory, run, altered):
    report = await open_merge(client, build_merge(altered, SOURCE_TWO), workspace=directory, run=run)

    assert report.status == "failed" and "complete source one" in report.failure.message
    statuses = [node.status for node in report.nodes.values()]
    assert statuses == ["completed", "completed", "failed", *["skipped"] * 6]


async def test_source_edited_while_waiting_fails_as_stale(client, directory):
    waiting_report = await open_merge(client, build_merge(), workspace=directory, run="merge-stale")
    write_record(directory, "sources/one.json", SOURCE_ONE | {"body": "newer"})

    assert (await decide_and_wait(client, waiting_report)).failure.code == "STALE"
    assert json.loads((directory / "targets/all.json").read_bytes()) == TARGET


async def test_empty_merge_completes(client, directory):
    empty_merge = {"source_ids": [], "destinations": [], "mappings": []}
    report = await open_merge(client, empty_merge, workspace=directory, run="merge-empty")
    report = await decide_and_wait(client, report) if report.waiting else report
    assert report.status == "completed", report.failure


@pytest.mark.parametrize(
    "overrides",
    [
        {"source_ids": ["one", "one"]},
        {"destinations": build_merge()["destinations"] * 2},
        *({"source_ids": [name]} for name in ("../one", "One", "1a", "a" * 65, "one\n")),
        {"destinations": [{"id": "all", "expected_revision": 4, "content": "\ud800"}]},
    ],
)
async def test_malformed_input_is_rejected_before_start(client, directory, overrides):
    with pytest.raises(SealrunError, match="bad merge"):
        await open_merge(client, build_merge(**overrides), workspace=directory, run="merge-malformed")


@pytest.mark.parametrize(
    ("path", "record", "expected_message"),
    [
        ("sources/one.json", b'{"id": "\xff"}', "not UTF-8"),
        ("sources/one.json", b"\xef\xbb\xbf" + json.dumps(SOURCE_ONE).encode(), "BOM"),
        ("sources/one.json", json.dumps(SOURCE_ONE).replace('"n": 1', '"n": 2, "n": 1').encode(), "repeated"),
        ("sources/one.json", json.dumps(SOURCE_ONE).replace("0.1", "NaN").encode(), "NaN"),
        pytest.param("sources/one.json", b"[" * 100_000, "nested", id="deep"),
        ("sources/one.json", SOURCE_ONE | {"id": "two"}, "its id"),
        ("sources/one.json", SOURCE_ONE | {"kind": "note"}, "kind"),
        ("sources/one.json", SOURCE_ONE | {"metadata": []}, "metadata"),
        ("sources/one.json", SOURCE_ONE | {"body": 1}, "body"),
        ("sources/one.json", SOURCE_ONE | {"extra": 1}, "extra"),
        ("targets/all.json", TARGET | {"id": "other"}, "its id"),
        *(
            ("targets/all.json", TARGET | {"revision": revision}, "record: revision")
            for revision in (0, True, "4", 4.0)
        ),
        ("targets/all.json", TARGET | {"active": 1}, "active"),
        ("targets/all.json", TARGET | {"content": []}, "content"),
        ("targets/all.json", TARGET | {"content": "{}"}, "not an array"),
        ("targets/all.json", TARGET | {"last_action": {"action_id": compute_digest(b"")}}, "proposal_digest"),
        ("targets/all.json", TARGET | {"active": False}, "not active"),
        ("targets/all.json", TARGET | {"revision": 5}, "revision 5, not 4"),
    ],
)
def test_invalid_or_modified_record_is_rejected(directory, path, record, expected_message):
    write_record(directory, path, record)
    assert expected_message in get_validation_error(directory, build_merge())


@pytest.mark.parametrize("path", ["sources/one.json", "targets/all.json", "sources"])
def test_missing_or_symlinked_record_is_rejected(directory, path):
    (directory / path).rename(directory / "elsewhere")
    assert "does not exist" in get_validation_error(directory, build_merge())
    (directory / path).symlink_to(directory / "elsewhere")
    assert "link" in get_validation_error(directory, build_merge())


@pytest.mark.parametrize(
    ("pairs", "expected_message"),
    [
        ([("one", "all")], "two has no mapping"),
        ([("one", "all"), ("two", "all"), ("two", "all")], "more than once"),
        ([("one", "all"), ("two", "all"), ("three", "all")], "not a listed source"),
        ([("one", "all"), ("two", "other")], "not a listed destination"),
    ],
)
def test_each_source_has_exactly_one_mapping(directory, pairs, expected_message):
    mappings = [{"source_id": source, "target_id": target} for source, target in pairs]
    assert expected_message in get_validation_error(directory, build_merge(mappings=mappings))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"n": 1', '"n": true'),
        ('"n": 1', '"n": "1"'),
        ('"on": true', '"on": 1'),
        ("0.1", "0.10000000000000000001"),
        ('"n": 1', '"n": 1, "added": null'),
        ("\\u00e9", "e\\u0301"),
        ("\\r\\n", "\\n"),
    ],
)
def test_equality_is_strict_about_types_and_text(directory, old, new):
    content = json.dumps([SOURCE_ONE, SOURCE_TWO]).replace(old, new)
    assert "complete source one" in get_validation_error(directory, build_merge(content=content))


def test_content_must_be_array_and_formatting_and_key_order_are_ignored(directory):
    object_content = json.dumps({"one": SOURCE_ONE, "two": SOURCE_TWO})
    assert "not an array" in get_validation_error(directory, build_merge(content=object_content))
    assert "not JSON" in get_validation_error(directory, build_merge(content="["))
    reformatted = json.dumps([SOURCE_TWO, "more", SOURCE_ONE], sort_keys=True, indent=1, ensure_ascii=False)
    merge = Merge.model_validate(build_merge(content=reformatted))
    assert stages.check_mappings(RecordDirectory(directory), merge) == {"protected_facts": 2}


def test_proof_packet_depends_on_data_but_not_order():
    packet = stages.build_proof_packet({"one": b"1", "two": b"2"})
    assert packet == stages.build_proof_packet({"two": b"2", "one": b"1"})
    assert packet != stages.build_proof_packet({"one": b"1", "two": b"2 "})


def test_retention_counts_only_facts_in_approved_content_that_was_read_back(directory):
    merge_input, records = build_merge(), RecordDirectory(directory)
    merge = Merge.model_validate(merge_input)
    assert count_facts(merge_input, directory).lost == ("one", "two")
    stages.write_target(
        records, merge.destinations[0], compute_digest(b"proposal"), compute_digest(b"attempt")
    )
    assert count_facts(merge_input, directory).protected_facts == 2

    read_back = [{"path": "targets/all.json", "after": compute_digest(b"other bytes")}]
    assert stages.count_retained_facts(records, merge, read_back).lost_protected_facts == 2
    write_record(directory, "sources/two.json", SOURCE_TWO | {"body": "edited"})
    assert count_facts(merge_input, directory).lost == ("two",)


def test_example_prints_report_and_cleans_up(tmp_path):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    env = os.environ | {"TMPDIR": str(temporary_directory), "SEALRUN_HOME": str(tmp_path / "unused")}
    result = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "status": "complete",
        "source_kinds": ["document", "current-record", "discussion-comment", "historical-entry"],
        "source_count": 4,
        "action_count": 2,
        "protected_facts": 4,
        "lost_protected_facts": 0,
        "target_result_count": 2,
        "backup_verified": True,
        "scripted_proposal_and_review": True,
    }
    assert list(tmp_path.rglob("*")) == [temporary_directory]

    def is_directory_in_use():
        return any(str(temporary_directory) in (p.info["cwd"] or "") for p in psutil.process_iter(["cwd"]))

    wait_until(lambda: not is_directory_in_use(), 10)
