"""Merge four records into two, with a scripted proposal and approval, and count the preserved facts.

It calls no model, and stores everything, including Sealrun's state, in a temporary directory.
"""

import asyncio
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from sealrun.adapters.apply.backups import list_backups
from sealrun.adapters.apply.plans import WritePlan
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.hosts.client import Client
from sealrun.hosts.embedded import control
from sealrun.hosts.records.merging import count_facts, open_merge

SOURCES: list[dict[str, Any]] = [
    {
        "id": "opening-guide",
        "kind": "document",
        "metadata": {"title": "Opening the café", "tags": ["morning", "keys"]},
        "body": "Unlock the side door, then warm up the machine:\n\n```sh\nespresso --warm-up\n```\n",
    },
    {
        "id": "opening-hours",
        "kind": "current-record",
        "metadata": {"confirmed": True, "version": 3},
        "body": "Crêpes are served from 08:00 to 11:30.",
    },
    {
        "id": "sign-comment",
        "kind": "discussion-comment",
        "metadata": {"thread": "signs", "reply_to": None},
        "body": "The sign should say “déjà ouvert”, not ‘open’.",
    },
    {
        "id": "first-menu",
        "kind": "historical-entry",
        "metadata": {"year": 2019, "prices": {"café": 2.5}},
        "body": "The first menu had three items.",
    },
]
GROUPS = {"handbook": SOURCES[:2], "archive": SOURCES[2:]}
MERGE = {
    "source_ids": [source["id"] for source in SOURCES],
    "destinations": [
        {"id": name, "expected_revision": 1, "content": json.dumps(group, ensure_ascii=False)}
        for name, group in GROUPS.items()
    ],
    "mappings": [
        {"source_id": source["id"], "target_id": name} for name, group in GROUPS.items() for source in group
    ],
}


def write_records(workspace: Path) -> None:
    targets = [
        {"id": name, "revision": 1, "active": True, "content": "[]", "last_action": None} for name in GROUPS
    ]
    for directory, records in (("sources", SOURCES), ("targets", targets)):
        (workspace / directory).mkdir(parents=True)
        for record in records:
            text = json.dumps(record, indent=2, ensure_ascii=False) + "\n"
            (workspace / directory / f"{record['id']}.json").write_bytes(text.encode())


def read_files(workspace: Path) -> dict[str, bytes]:
    return {str(path.relative_to(workspace)): path.read_bytes() for path in workspace.glob("*/*.json")}


def read_backup(state_directory: StateDirectory) -> dict[str, bytes]:
    [backup] = list_backups(state_directory)
    originals = WritePlan.load(backup.journal).backup_entries
    with backup.journal.backup_path.open("rb") as file:
        return {path.decode(): b"".join(original.iter_chunks(file)) for path, original in originals.items()}


async def merge_records(workspace: Path, state_directory: StateDirectory) -> dict[str, Any]:
    write_records(workspace)
    original_files = read_files(workspace)
    client = await Client.connect(state_directory.root)

    waiting_report = await open_merge(client, MERGE, workspace=workspace, run="safe-change")
    if waiting_report.status != "waiting" or read_files(workspace) != original_files:
        raise SystemExit(f"expected a waiting run with unmodified targets; failure: {waiting_report.failure}")
    # A real host would show `await client.change(waiting_report.run)` to a person here.
    await client.decide(waiting_report.run, waiting_report.waiting[0].digest, "approve", actor="scripted")
    report = await open_merge(client, MERGE, workspace=workspace, run="safe-change")
    if report.failure:
        raise SystemExit(report.failure.message)

    merged_records = {path: json.loads(data) for path, data in read_files(workspace).items()}
    sources = [merged_records[f"sources/{name}.json"] for name in MERGE["source_ids"]]
    facts, approval = count_facts(MERGE, workspace), report.nodes["approval"].approval
    action_ids = {merged_records[f"targets/{name}.json"]["last_action"]["action_id"] for name in GROUPS}
    assert approval
    is_scripted_approval = all(decision.actor == "scripted" for decision in approval.decisions)
    return {
        "status": "complete" if report.status == "completed" else report.status,
        "source_kinds": [source["kind"] for source in sources],
        "source_count": len(sources),
        "action_count": len(action_ids),
        "protected_facts": facts.protected_facts,
        "lost_protected_facts": facts.lost_protected_facts,
        "target_result_count": len(report.nodes["apply"].result),
        "backup_verified": read_backup(state_directory) == original_files,
        "scripted_proposal_and_review": report.usage.calls == 0 and is_scripted_approval,
    }


def main() -> None:
    # Ignore the user's configuration, so that the example uses a private server and store.
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "SEALRUN_"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    with tempfile.TemporaryDirectory(prefix="sealrun-records-") as name:
        directory = Path(name).resolve()
        state_directory = StateDirectory(directory / "state")
        try:
            print(json.dumps(asyncio.run(merge_records(directory / "records", state_directory)), indent=2))
        finally:
            control.shut_down(state_directory)


if __name__ == "__main__":
    main()
