"""`Client.start` and `--detach` return only once the run has its snapshot."""

from dataclasses import replace

from sealrun.hosts.client import Client
from sealrun.hosts.run_validation import load_validated_graph, prepare_run

NODES = {"read": {"run": "cat z.txt"}}


def write_large_tree(project):
    project.write({f"d/{index}.txt": f"{index}\n" for index in range(1500)} | {"z.txt": "before\n"})


async def test_snapshot_excludes_edit_after_start(client, project):
    write_large_tree(project)

    run = await project.start(client, NODES)
    project.write({"z.txt": "after\n"})

    assert (await client.report(run)).nodes
    assert (await client.wait(run)).nodes["read"].result["stdout"] == "before\n"


def test_snapshot_excludes_edit_after_detach(harness, project):
    write_large_tree(project)

    report = harness.run_json("run", project.write_graph(NODES), "--detach", cwd=project.path)
    project.write({"z.txt": "after\n"})

    assert report["nodes"]
    assert harness.run_json("wait", report["run"])["nodes"]["read"]["result"]["stdout"] == "before\n"


async def test_wait_returns_when_run_fails_before_snapshot(client, project):
    run = await client.launch(
        prepare_run(load_validated_graph({"nodes": NODES}), {}, "/missing", None, local=False)
    )

    assert await client.wait_for_snapshot(run)
    assert (await client.report(run)).status == "failed"


async def test_wait_returns_when_workspace_has_no_worker(client, project):
    cluster_client = Client(
        client.state_directory, client.store, replace(client.server, embedded=False), client.temporal
    )
    memo = {"sealrun": {"workspace": str(project.path)}}
    handle = await client.temporal.start_workflow("Graph", id="no-worker", task_queue="no-worker", memo=memo)

    assert not await cluster_client.wait_for_snapshot("no-worker")
    await handle.terminate()
