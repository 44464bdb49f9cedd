"""Attempts in one `concurrency_group` never run concurrently."""

import asyncio
import fcntl
from contextlib import contextmanager

from sealrun.activities.attempt.concurrency_groups import LOCK_TIMEOUT_SECONDS
from support.async_wait import wait_until_async
from support.cli_harness import wait_until


@contextmanager
def hold_group_lock(harness, group):
    """Hold the lock as another worker process would."""
    (directory := harness.state_path / "concurrency-groups").mkdir(exist_ok=True)
    with (directory / group).open("ab") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


async def wait_for_attempt(client, run, node):
    async def has_attempt():
        nodes = (await client.report(run)).nodes
        return node in nodes and nodes[node].attempts

    await wait_until_async(has_attempt)


async def test_runs_in_same_group_are_serialized(client, project):
    exclusive_script = f"mkdir {project.outside}/database && sleep 0.3 && rmdir {project.outside}/database"
    nodes = {"test": project.build_command("test", exclusive_script, for_each=[1, 2])}

    reports = await asyncio.gather(*(project.run(client, nodes, concurrency_group="db") for _ in range(3)))

    assert [report.status for report in reports] == ["completed"] * 3
    assert len(project.list_launches("test")) == 6


async def test_lock_wait_uses_neither_slot_nor_attempt_timeout(isolated_harness, project):
    isolated_harness.configure(slots=1)
    client = await isolated_harness.connect()
    nodes = {
        "blocked": project.build_command("blocked", timeout=LOCK_TIMEOUT_SECONDS - 1),
        "other_group": project.build_command("other_group", concurrency_group="other"),
        "no_group": project.build_command("no_group", concurrency_group=None),
    }

    with hold_group_lock(isolated_harness, "db"):
        run = await project.start(client, nodes, concurrency_group="db", parallel=1)
        await wait_until_async(lambda: asyncio.to_thread(project.list_launches, "no_group"))
        assert project.list_launches("other_group") and not project.list_launches("blocked")
    report = await client.wait(run)

    assert report.status == "completed"
    assert len(report.nodes["blocked"].attempts) == len(project.list_launches("blocked")) == 1


async def test_waiting_attempt_can_be_cancelled(harness, client, project):
    with hold_group_lock(harness, "cancelled"):
        run = await project.start(
            client, {"test": project.build_command("test", concurrency_group="cancelled")}
        )
        await wait_for_attempt(client, run, "test")

        assert (await client.cancel(run)).status == "cancelled"

    assert project.list_launches("test") == []


async def test_waiting_attempt_is_not_interrupted_by_worker_crash(isolated_harness, project):
    isolated_harness.configure(heartbeat_timeout=2)
    client = await isolated_harness.connect()
    with hold_group_lock(isolated_harness, "db"):
        run = await project.start(client, {"test": project.build_command("test", concurrency_group="db")})
        await asyncio.to_thread(wait_until, lambda: list(isolated_harness.state_path.glob("queued/*")), 45)
        isolated_harness.kill_worker()
    isolated_harness.up()

    assert (await client.wait(run)).status == "completed"
    assert len(project.list_launches("test")) == 1
