"""Garbage collection with the embedded server."""

import asyncio
import contextlib
import dataclasses
import io
import os
import time
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import Client as Temporal

from sealrun.adapters.environments import save_environment, save_schedule_environment
from sealrun.adapters.stores.local import LocalStore
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.collecting import collect_before, collect_daily, collection, tenancy
from sealrun.hosts.collecting.gc_roots import find_reachable_digests
from sealrun.hosts.schedules import Schedules
from sealrun.hosts.temporal import run_queries
from sealrun.hosts.temporal.connection import ServerConfig
from sealrun.hosts.temporal.encryption import PayloadCipher
from support.async_wait import wait_until_async
from support.cli_harness import CliHarness
from support.projects import decide_and_wait, read_log

LARGE_TEXT = "x" * 300_000
TEXT_INPUT_SCHEMA = {"text": {"type": "string"}}


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    """Override the shared harness, because these tests delete the data of every closed run."""
    with CliHarness(tmp_path_factory.mktemp("collection")) as dedicated_harness:
        yield dedicated_harness


@pytest.fixture(scope="module")
async def client(harness):
    return await harness.connect()


async def wait_until_listed(client, *runs):
    """Wait until Temporal's eventually consistent listing shows the current status of `runs`."""

    async def is_listing_current():
        is_closed_by_run = {
            summary.run: summary.closed is not None for summary in await client.runs(limit=1000)
        }
        return all([is_closed_by_run.get(run) == (await client.report(run)).ended for run in runs])

    await wait_until_async(is_listing_current)


async def collect_now(client, *runs, **options):
    await wait_until_listed(client, *runs)
    result = await collect_before(client, datetime.now(UTC), **options)
    assert result.held_back is None
    return result


def backdate_file(path, days):
    timestamp = time.time() - days * 86400
    os.utime(path, (timestamp, timestamp))
    return path


def put_old_object(store, data):
    digest = store.put(data)
    backdate_file(store.get_path(digest), 40)
    return digest


def has_object(store, digest):
    return os.path.exists(store.get_path(digest))


async def test_open_run_retains_data_and_resumes_after_restart(harness, client, project):
    child = {"nodes": {"big": {"run": "seq 20000"}, "last": {"needs": ["big"], "value": 1}}}
    nodes = project.build_apply_nodes(
        {"a.txt": "fixed for the open run\n"},
        inner={"graph": child},
        test={"needs": ["edit", "inner"], "run": "echo tested"},
        after={"needs": ["land"], "run": ["cat", "a.txt", "b.txt"]},
        size={"needs": ["land"], "value": "{{ inputs.text | length }}"},
    )
    waiting_report = await project.run(client, nodes, {"text": LARGE_TEXT}, inputs=TEXT_INPUT_SCHEMA)
    [closed_child] = waiting_report.nodes["inner"].children
    garbage_digest = put_old_object(client.store, b"unreferenced")

    result = await collect_now(client, waiting_report.run, closed_child)
    harness.run_cli("down")
    harness.up()

    assert result.freed["checkouts"].count and not has_object(client.store, garbage_digest)
    assert await read_log(client, waiting_report.run, "test") == b"tested\n"
    assert (await client.report(closed_child)).nodes["big"].result["stdout"].endswith("\n20000\n")
    final_report = await decide_and_wait(client, waiting_report)
    assert final_report.nodes["after"].result["stdout"] == "fixed for the open run\ntwo\n"
    assert final_report.nodes["size"].result == len(LARGE_TEXT)


@pytest.mark.slow
async def test_archived_records_are_retained_after_continue_as_new(harness, client, project):
    nodes = {
        "big": {"run": "seq 7 20000"},
        "many": {
            "needs": ["big"],
            "for_each": list(range(210)),
            "call": "add",
            "inputs": {"a": "{{ item }}", "b": 1},
        },
        "ok": {"needs": ["many"], "approve": {}},
    }
    waiting_report = await project.run(client, nodes)
    state = await client.temporal.get_workflow_handle(waiting_report.run).query("state")
    assert "$ref" in state["nodes"]["big"]["attempts"][0]

    await collect_now(client, waiting_report.run)

    assert (await client.report(waiting_report.run)).nodes == waiting_report.nodes
    assert (await read_log(client, waiting_report.run, "big")).startswith(b"7\n")
    assert (await decide_and_wait(client, waiting_report)).status == "completed"


async def test_closed_run_is_retained_until_cutoff_then_reported_as_expired(
    harness, client, project, monkeypatch
):
    nodes = project.build_apply_nodes(
        {"a.txt": "soon to expire\n"}, test={"needs": ["edit"], "run": "seq 3 20000"}
    )
    waiting_report = await project.run(client, nodes)
    cutoff = datetime.now(UTC)
    run = (await decide_and_wait(client, waiting_report)).run
    await wait_until_listed(client, run)

    assert (await collect_before(client, cutoff)).held_back is None
    (await client.change(run)).write_patch(patch := io.BytesIO())
    assert b"+soon to expire" in patch.getvalue() and await read_log(client, run, "test")

    files = sorted(harness.state_path.rglob("*"))
    dry_run_result = await collect_now(client, dry_run=True)
    assert sorted(harness.state_path.rglob("*")) == files
    result = await collect_now(client)
    for kind in ("objects", "logs", "backups"):
        assert result.freed[kind] == dry_run_result.freed[kind] and result.freed[kind].bytes
    assert list(harness.state_path.glob("started/*")) and list(harness.state_path.glob("backups/*/*/intent"))
    assert not list(harness.state_path.glob("backups/*/*/originals"))
    assert not list(harness.state_path.glob("python-hooks/*"))

    with pytest.raises(SealrunError, match="missing"):  # Missing data is an error within GC_GRACE_PERIOD.
        await client.report(run)
    monkeypatch.setattr(run_queries, "GC_GRACE_PERIOD", timedelta())
    expired = await client.report(run)
    assert (expired.status, expired.note) == ("completed", run_queries.EXPIRED_MESSAGE)
    assert (expired.nodes["test"].result, expired.nodes["edit"].result) == (None, "Done.")
    new_report = await project.run(client, {"read": {"run": "cat b.txt"}})
    assert new_report.nodes["read"].result["stdout"] == "two\n"


@pytest.mark.slow
async def test_run_with_expired_report_still_has_status(harness, client, project, monkeypatch):
    nodes = {f"n{n}": {"value": f"{n}" + "y" * 15_000} for n in range(20)}
    completed = await project.run(client, nodes, name="wide")
    waiting_report = await project.run(
        client, {"ok": {"approve": {}}}, {"text": LARGE_TEXT + "!"}, inputs=TEXT_INPUT_SCHEMA
    )
    await client.cancel(waiting_report.run)
    await collect_now(client, completed.run, waiting_report.run)
    harness.run_cli("down")
    harness.up()
    monkeypatch.setattr(run_queries, "GC_GRACE_PERIOD", timedelta())

    report = await client.report(completed.run)
    assert (report.status, report.name, report.note) == ("completed", "wide", run_queries.EXPIRED_MESSAGE)
    report = await client.report(waiting_report.run)
    assert report.status == "cancelled" and "expired" in report.note


async def test_schedule_data_is_retained_and_orphaned_environments_are_deleted(client, project):
    schedules, state_directory = Schedules(client), client.state_directory
    graph = {"inputs": TEXT_INPUT_SCHEMA, "nodes": {"size": {"value": "{{ inputs.text | length }}"}}}
    await schedules.add("yearly", graph, {"text": LARGE_TEXT + "?"}, workspace=project.path, cron="@yearly")
    waiting_report = await project.run(client, {"ok": {"approve": {}}})
    referenced_paths = set(state_directory.ensure_subdirectory("environments").iterdir())
    save_environment(state_directory, "never-started", {})
    save_schedule_environment(state_directory, "deleted-elsewhere", {})
    await wait_until_async(schedules.list)

    await collect_now(client, waiting_report.run)

    assert set(state_directory.ensure_subdirectory("environments").iterdir()) == referenced_paths
    assert len(referenced_paths) == 2
    await client.temporal.get_schedule_handle("yearly").trigger()

    async def get_last_run():
        return (await schedules.get("yearly")).last_run

    report = await client.wait(await wait_until_async(get_last_run))
    assert report.nodes["size"].result == len(LARGE_TEXT) + 1
    await schedules.remove("yearly")
    await client.cancel(waiting_report.run)


async def test_replay_guards_are_deleted_only_after_history_is_deleted(client, project):
    run = (await project.run(client, {"one": {"value": 1}})).run
    started, claims = map(client.state_directory.ensure_subdirectory, ("started", "claims"))
    (claims / "known").write_text(run)
    retained_markers = {backdate_file(path, 400) for path in (*started.iterdir(), claims / "known")}
    for name, days in (("expired", 400), ("recent", 100)):
        (started / name).write_text("an execution that Temporal no longer has")
        backdate_file(started / name, days)

    await collect_now(client, run)

    assert {*started.iterdir(), *claims.iterdir()} == {*retained_markers, started / "recent"}


async def test_hook_of_existing_checkout_is_retained_and_worker_log_is_rotated(harness, client, project):
    harness.configure(sandbox="landlock")
    await project.run(client, {"job": {"run": "true"}})
    harness.configure()
    hooks = [backdate_file(hook, 40) for hook in harness.state_path.glob("python-hooks/*")]
    log = harness.state_path / "server" / "worker.log"
    with log.open("ab") as file:
        file.write(b"a line of the log\n" * 500_000 + b"the last line\n")

    assert harness.run_json("gc", expect=0)["freed"]["worker_log"]["count"] == 1
    assert hooks and all(hook.exists() for hook in hooks)
    assert log.stat().st_size < 10_000 and b"the last line" in log.with_suffix(".log.1").read_bytes()


@pytest.mark.slow
async def test_gc_command_reads_age_from_option_or_config(harness, client):
    garbage_digest = put_old_object(client.store, b"forty days old")
    harness.configure(retention="50d")
    assert "Nothing" in harness.run_cli("gc").stdout
    harness.configure()

    assert "Would free 14 bytes" in harness.run_cli("gc", "--dry-run").stdout
    assert "at least 1h" in harness.run_cli("gc", "--older-than", "5m", expect=2).stderr
    assert has_object(client.store, garbage_digest)
    assert harness.run_json("gc", "--older-than", "39d")["freed"]["objects"] == {"count": 1, "bytes": 14}


@pytest.mark.slow
async def test_store_is_skipped_when_history_is_unreadable_or_server_is_down(harness, client, project):
    run = (await project.run(client, {"one": {"value": 1}})).run
    await wait_until_listed(client, run)
    garbage_digest = put_old_object(client.store, b"possibly referenced")
    yesterday = datetime.now(UTC) - timedelta(days=1)
    for cipher in (None, PayloadCipher([os.urandom(32)])):
        server = dataclasses.replace(client.server, cipher=cipher)
        wrong_key_client = Client(client.state_directory, client.store, server, client.temporal)
        assert "cannot be read" in (await collect_before(wrong_key_client, yesterday)).held_back

    harness.run_cli("down")
    result = await collect_before(client, yesterday)
    harness.up()

    assert "cannot reach" in result.held_back and "objects" not in result.freed
    assert has_object(client.store, garbage_digest)


@pytest.mark.slow
async def test_store_shared_by_two_namespaces_is_skipped(harness, client):
    harness.run_temporal_cli("operator", "namespace", "create", "--namespace", "other")
    temporal = await Temporal.connect(client.server.address, namespace="other")
    server = ServerConfig(client.server.options, None, embedded=False)
    other_client = Client(client.state_directory, client.store, server, temporal)
    garbage_digest = put_old_object(client.store, b"of the other namespace")
    assert "no worker of this" in (await collect_before(other_client, datetime.now(UTC))).held_back

    await tenancy.register_namespace(other_client)

    assert "--sole-user" in harness.run_cli("gc", expect=1).stderr
    assert has_object(client.store, garbage_digest)
    harness.run_cli("gc", "--sole-user")
    assert not has_object(client.store, garbage_digest)
    await collect_now(client)
    await collect_now(client)


async def test_daily_collection_skips_startup_runs_once_per_day_and_survives_errors(
    harness, client, monkeypatch
):
    iterations, timestamp_file = asyncio.Queue(), harness.state_path / "collected" / "last"

    async def fake_register_namespace(client):
        iterations.put_nowait(timestamp_file.exists())
        if iterations.qsize() == 3:
            raise OSError("a full disk")

    async def wait_for_iterations(count):
        async def has_enough_iterations():
            return iterations.qsize() >= count

        await wait_until_async(has_enough_iterations)

    monkeypatch.setattr(collection, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(collection, "register_namespace", fake_register_namespace)
    first = put_old_object(client.store, b"for the first day")
    collection_task = asyncio.create_task(collect_daily(client))
    try:
        await wait_for_iterations(4)
        second = put_old_object(client.store, b"for the second day")
        await wait_for_iterations(iterations.qsize() + 3)
        assert not has_object(client.store, first) and has_object(client.store, second)
        backdate_file(timestamp_file, 1.1)
        await wait_for_iterations(iterations.qsize() + 3)
        assert not has_object(client.store, second)
    finally:
        collection_task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await collection_task
    assert [iterations.get_nowait() for _ in range(3)] == [False, False, True]


def test_digest_is_found_across_chunk_boundary(tmp_path):
    store = LocalStore(tmp_path)
    inner = store.put(b"inner")
    outer = store.put_json(["x" * (2**20 - 40), inner])
    assert find_reachable_digests(store, [outer]) == {outer, inner}


async def test_cached_baseline_is_collected(client, project):
    nodes = {"baseline": project.build_command("baseline", baseline=True)}
    report = await project.run(client, nodes)

    result = await collect_now(client, report.run)

    assert result.freed["baselines"].count == 1
    await project.run(client, nodes)
    assert len(project.list_launches("baseline")) == 2
