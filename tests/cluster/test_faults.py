"""Server outages and worker crashes. These tests use the default heartbeat timeout, so they are slow."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from temporalio.api.enums.v1 import EventType

from sealrun.adapters.engines.scripted_cli import write_scripted_cli
from support.cli_harness import wait_until
from support.cluster import build_agent_node, build_barrier_script, release_barrier, require_tool
from support.projects import decide_and_wait

pytestmark = pytest.mark.slow


async def test_attempts_survive_20_second_server_outage(cluster, project):
    cluster.start_worker("owner", "--workspace", project.path)
    client, names = await cluster.connect(), ("during", "after")
    nodes = {
        name: project.build_command(name, f"{build_barrier_script(project, name)}; echo done")
        for name in names
    }
    run = await project.start(client, nodes)
    wait_until(lambda: all(map(project.list_launches, names)))
    time.sleep(1.5)  # Worst case: the outage starts just before a heartbeat.

    cluster.stop_server()
    stopped_at = time.monotonic()
    release_barrier(project, "during")
    time.sleep(20)
    cluster.start_server()
    time.sleep(max(0, stopped_at + 34 - time.monotonic()))  # Exceeds the server's and the SDK's timeouts.
    release_barrier(project, "after")

    report = await client.wait(run)
    assert report.status == "completed", report.waiting
    for name in names:
        assert (report.nodes[name].result["stdout"].strip(), len(project.list_launches(name))) == ("done", 1)


async def test_dead_worker_is_detected_within_30_seconds_and_only_retry_safe_attempts_rerun(cluster, project):
    script = f"{project.format_launch_logger('$NAME')}; {build_barrier_script(project, 'all')}"
    for name in ("killed", "replacement"):
        write_scripted_cli(cluster.get_bin_directory(name) / "claude", [{"shell": script}])
    cluster.start_worker("owner", "--workspace", project.path)
    worker, client = cluster.start_worker("killed"), await cluster.connect()
    retry_safe_run = await project.start(
        client, {"edit": build_agent_node(project, env={"NAME": "safe"}, retry_safe=True)}
    )
    unsafe_run = await project.start(client, {"edit": build_agent_node(project, env={"NAME": "unsafe"})})
    pids = wait_until(lambda: project.list_launches("safe"))
    pids += wait_until(lambda: project.list_launches("unsafe"))
    handle = client.temporal.get_workflow_handle(unsafe_run)
    while not (await handle.describe()).raw_description.pending_activities[0].HasField("last_heartbeat_time"):
        time.sleep(0.05)  # Worst case: the worker is killed just after a heartbeat.

    worker.kill()
    killed_at = time.time()
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    release_barrier(project, "all")
    cluster.start_worker("replacement")

    report = await client.wait(unsafe_run)
    assert [wait.kind for wait in report.waiting] == ["interrupted"]
    assert len(project.list_launches("unsafe")) == 1
    events = (await handle.fetch_history()).events
    [timeout_event] = [
        event for event in events if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT
    ]
    assert timeout_event.event_time.ToMilliseconds() / 1000 - killed_at < 30
    assert (await client.wait(retry_safe_run)).status == "completed"
    assert len(project.list_launches("safe")) == 2
    assert (await decide_and_wait(client, report)).status == "completed"
    assert len(project.list_launches("unsafe")) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="chaos.py requires inotify")
@pytest.mark.timeout(420)
def test_short_chaos_run_has_no_violations():
    require_tool("weed")
    command = [sys.executable, Path(__file__).parents[2] / "benchmarks/chaos.py", "--short"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "'completed': " in result.stdout
