"""A worker crash while an attempt is queued for a slot."""

from support.cli_harness import wait_until


async def test_attempt_queued_for_slot_starts_after_worker_crash(isolated_harness, project):
    isolated_harness.configure(heartbeat_timeout=4, slots=1)
    client, restart_marker = await isolated_harness.connect(), project.outside / "restarted"
    nodes = {name: project.build_command(name, f"[ -e {restart_marker} ] || sleep 600") for name in "ab"}
    run = await project.start(client, nodes)
    started_node = wait_until(lambda: next((name for name in nodes if project.list_launches(name)), None))
    wait_until(lambda: list(isolated_harness.state_path.glob("queued/*")))

    isolated_harness.kill_worker()
    restart_marker.touch()
    isolated_harness.up()
    statuses = {}
    async for progress in client.follow(run, past_waits=True):
        statuses |= {name: node.status for name, node in progress.nodes.items()}
        if "running" not in statuses.values():
            break

    assert statuses == {name: "waiting" if name == started_node else "completed" for name in nodes}
    assert [len(project.list_launches(name)) for name in nodes] == [1, 1]
    assert not list(isolated_harness.state_path.glob("queued/*"))
