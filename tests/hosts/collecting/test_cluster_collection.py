"""Schedules and garbage collection with an external Temporal server and an S3 store."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from sealrun.contracts.failures import SealrunError
from sealrun.hosts.client import Client
from sealrun.hosts.collecting import collect_before, tenancy
from sealrun.hosts.schedules import Schedules
from support import s3
from support.async_wait import wait_until_async
from support.cluster import Cluster
from support.projects import decide_and_wait

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not s3.WEED_EXECUTABLE, reason=s3.SKIP_REASON)]


async def test_scheduled_run_survives_garbage_collection_of_s3_store(tmp_path_factory, project, monkeypatch):
    with (
        s3.S3Server(tmp_path_factory.mktemp("s3")) as s3_server,
        Cluster(tmp_path_factory.mktemp("cluster")) as cluster,
    ):
        cluster.settings |= {**s3_server.env, "SEALRUN_STORE": f"s3://{s3_server.bucket}/runs"}
        for name, value in cluster.settings.items():
            monkeypatch.setenv(name, value)
        worker = cluster.start_worker("first", "--workspace", project.path)
        client = await Client.connect(cluster.harness.state_path)
        await tenancy.register_namespace(client)
        schedules, garbage_digest = Schedules(client), client.store.put(b"unreferenced")
        nodes = project.build_apply_nodes(
            test={"needs": ["edit"], "run": "echo tested"}, after={"needs": ["land"], "run": "cat b.txt"}
        )
        await schedules.add("shared", {"nodes": nodes}, workspace=project.path, every=timedelta(seconds=1))

        async def get_open_run():
            return (await schedules.get("shared")).open_run

        waiting_report = await client.wait(await wait_until_async(get_open_run))
        await schedules.remove("shared")
        await wait_until_async(client.runs)
        await asyncio.sleep(1)  # S3 timestamps have 1 s resolution, and objects must predate the cutoff.

        result = await collect_before(client, datetime.now(UTC))

        assert result.held_back is None and result.freed["cache"].count
        assert not list(client.state_directory.root.glob("environments/*"))
        with pytest.raises(SealrunError, match="missing"):
            client.store.get(garbage_digest)
        assert [chunk async for chunk in client.log(waiting_report.run, "test")] == [b"tested\n"]
        worker.terminate()
        worker.wait()
        cluster.start_worker("second", "--workspace", project.path)
        await client.cancel(waiting_report.run)
        await client.retry(waiting_report.run)
        final_report = await decide_and_wait(client, await client.wait(waiting_report.run))
        assert (project.read("a.txt"), final_report.nodes["after"].result["stdout"]) == ("fixed\n", "two\n")
