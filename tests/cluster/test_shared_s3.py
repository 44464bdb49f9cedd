"""Workers that share an S3 store: outages, damaged objects and invalid credentials."""

from types import SimpleNamespace

import pytest

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from sealrun.contracts.digests import digest_bytes
from sealrun.hosts.embedded.server import reserve_ports
from support.cli_harness import wait_until
from support.cluster import (
    Cluster,
    build_agent_node,
    build_barrier_script,
    http_get,
    release_barrier,
    require_tool,
)
from support.projects import Project, decide_and_wait
from support.s3 import S3Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
async def deployment(tmp_path_factory):
    require_tool("weed")
    project, directory = Project(tmp_path_factory.mktemp("work")), tmp_path_factory.mktemp("cluster")
    with S3Server(directory / "s3") as s3, Cluster(directory, untuned=True, settings=s3.env) as cluster:
        write_scripted_cli(cluster.get_bin_directory("engines") / "claude", [{"shell": 'sh -c "$SCRIPT"'}])
        [health_port] = reserve_ports(0)
        cluster.start_worker("owner", "--workspace", project.path)
        cluster.start_worker("engines", "--health", health_port)
        yield SimpleNamespace(**locals(), client=await cluster.connect())


def build_edit_and_apply_nodes(project, script):
    return {
        "edit": build_agent_node(project, access="write", env={"SCRIPT": script}),
        "ok": {"needs": "edit", "approve": {}},
        "land": {"needs": "ok", "apply": {}},
    }


async def test_attempt_result_survives_store_outage(deployment):
    project = deployment.project
    script = f"{project.format_launch_logger('edit')}; {build_barrier_script(project, 'edit')}; "
    script += f"echo edited > a.txt; {project.format_launch_logger('ended')}"
    run = await project.start(deployment.client, build_edit_and_apply_nodes(project, script))
    wait_until(lambda: project.list_launches("edit"))
    deployment.s3.stop()
    release_barrier(project, "edit")
    wait_until(lambda: project.list_launches("ended"))
    status, reason = http_get(deployment.health_port, "/readyz")
    assert (status, "store" in reason) == (503, True)
    deployment.s3.start()

    report = await deployment.client.wait(run)
    assert "+edited" in deployment.cluster.harness.run_cli("diff", run).stdout
    assert (await decide_and_wait(deployment.client, report)).status == "completed"
    assert (project.read("a.txt"), len(project.list_launches("edit"))) == ("edited\n", 1)
    assert http_get(deployment.health_port, "/readyz")[0] == 200


@pytest.mark.parametrize("fault", ["missing", "corrupt"])
async def test_damaged_object_is_reported_and_not_applied(deployment, fault):
    project, s3_client = deployment.project, deployment.s3.client
    report = await project.run(
        deployment.client, build_edit_and_apply_nodes(project, f"echo {fault} > b.txt; echo new > c.txt")
    )
    digest = digest_bytes(f"{fault}\n".encode())
    object_location = {"Bucket": deployment.s3.bucket, "Key": f"store/v1/objects/{digest[7:]}"}
    if fault == "missing":
        s3_client.delete_object(**object_location)
    else:
        s3_client.put_object(**object_location, Body=b"other content\n")

    report = await decide_and_wait(deployment.client, report)
    assert f"{digest} is {fault}" in report.failure.message
    assert (project.read("b.txt"), (project.path / "c.txt").exists()) == ("two\n", False)


def test_worker_exits_on_invalid_store_credentials(deployment):
    worker = deployment.cluster.launch_worker("wrong", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert worker.wait(60) == 2
    assert "check SEALRUN_STORE and the AWS_* settings" in deployment.cluster.read_log("wrong")
