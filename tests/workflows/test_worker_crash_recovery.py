"""Recovery from worker crashes: the report stays accurate, and no attempt reruns without permission."""

import psutil
import pytest

from support.cli_harness import wait_until
from support.projects import decide_and_wait


@pytest.fixture
async def client(isolated_harness):
    isolated_harness.configure(heartbeat_timeout=4)
    return await isolated_harness.connect()


def build_hanging_script(project, name, launch_number, command):
    """Return a script that appends to a file endlessly at `launch_number`, and otherwise runs `command`."""
    loop = f"{project.format_launch_logger('orphan')}; while :; do echo old >> a.txt; sleep 0.1; done"
    orphan = f"setsid env -i sh -c '{loop}'"
    return f"if [ $(wc -l < {project.outside}/{name}) = {launch_number} ]; then {orphan}; else {command}; fi"


async def test_attempt_interrupted_by_worker_crash_waits_for_decision(isolated_harness, client, project):
    edit = project.build_agent(
        "edit", {"shell": build_hanging_script(project, "edit", 1, "echo new > a.txt")}, access="write"
    )
    run = await project.start(client, project.build_apply_nodes(edit=edit))
    [orphan_pid] = wait_until(lambda: project.list_launches("orphan"))

    isolated_harness.kill_worker()
    wait_until(lambda: not psutil.pid_exists(orphan_pid))
    isolated_harness.up()
    report = await client.wait(run)

    [request], [interrupted_attempt] = report.waiting, report.nodes["edit"].attempts
    assert (request.kind, len(project.list_launches("edit"))) == ("interrupted", 1)
    assert interrupted_attempt.id in request.message
    assert (interrupted_attempt.effective, interrupted_attempt.usage.kind) == (None, "unknown")
    report = await decide_and_wait(client, await decide_and_wait(client, report))
    assert [attempt.id for attempt in report.nodes["edit"].attempts] == [interrupted_attempt.id]
    assert (project.read("a.txt"), report.usage.partial) == ("new\n", True)


async def test_worker_crash_in_second_round_reruns_only_retry_safe_attempt(isolated_harness, client, project):
    script = build_hanging_script(project, "edit", 2, "echo round >> a.txt")
    nodes = project.build_apply_nodes(
        edit=project.build_command("edit", script, access="write", retry_safe=True),
        test=project.build_command(
            "test", "[ $(grep -c round a.txt) = 2 ]", needs="edit", send_back={"to": "edit", "max": 3}
        ),
    )
    run = await project.start(client, nodes)
    wait_until(lambda: project.list_launches("orphan"))

    isolated_harness.kill_worker()
    isolated_harness.up()
    report = await decide_and_wait(client, await client.wait(run))

    assert {node.status for node in report.nodes.values()} == {"completed"}
    assert (len(project.list_launches("edit")), len(project.list_launches("test"))) == (3, 2)
    assert project.read("a.txt") == "one\nround\nround\n"


async def test_down_interrupts_running_attempt_and_denial_fails_it(isolated_harness, client, project):
    run = await project.start(client, {"slow": project.build_command("slow", "sleep 600")})
    [pid] = wait_until(lambda: project.list_launches("slow"))

    isolated_harness.run_cli("down")

    assert not psutil.pid_exists(pid)
    client = await isolated_harness.connect()
    report = await decide_and_wait(client, await client.wait(run), "deny")
    assert (report.failure.code, len(project.list_launches("slow"))) == ("INTERRUPTED", 1)


async def test_activity_pause_and_unpause_does_not_rerun_attempt(isolated_harness, client, project):
    run = await project.start(client, {"slow": project.build_command("slow", "sleep 600")})
    [pid] = wait_until(lambda: project.list_launches("slow"))
    description = await client.temporal.get_workflow_handle(run).describe()
    [pending_activity] = description.raw_description.pending_activities

    isolated_harness.run_temporal_cli(
        "activity", "pause", "-w", run, "--activity-id", pending_activity.activity_id
    )
    wait_until(lambda: not psutil.pid_exists(pid))
    isolated_harness.run_temporal_cli(
        "activity", "unpause", "-w", run, "--activity-id", pending_activity.activity_id, check=False
    )

    assert (await client.wait(run)).waiting[0].kind == "interrupted"
    assert len(project.list_launches("slow")) == 1


async def test_apply_writes_each_file_once_after_worker_crash(isolated_harness, client, project):
    paths = [f"many/{index:04}" for index in range(1500)]
    project.write(dict.fromkeys(paths, "old"))
    edit = project.build_command("edit", 'for f in many/*; do echo new > "$f"; done', access="write")
    waiting_report = await project.run(client, project.build_apply_nodes(edit=edit))
    isolated_harness.kill_worker()
    isolated_harness.up()

    await client.decide(waiting_report.run, waiting_report.waiting[0].digest, "approve")
    while project.read(paths[0]) == "old":
        pass
    isolated_harness.kill_worker()
    written_inodes = {
        name: (project.path / name).stat().st_ino for name in paths if project.read(name) == "new\n"
    }
    assert {project.read(name) for name in paths} == {"old", "new\n"}, (
        "the apply finished before the worker was killed"
    )
    isolated_harness.up()
    report = await client.wait(waiting_report.run)

    assert (report.status, len(project.list_launches("edit"))) == ("completed", 1)
    assert {name: (project.path / name).stat().st_ino for name in written_inodes} == written_inodes
    assert [path.read_text() for path in (project.path / "many").iterdir()] == ["new\n"] * len(paths)
    await client.restore(report.run)
    assert {project.read(name) for name in paths} == {"old"}


async def test_mismatch_waits_under_new_digest_and_approval_permits_write(isolated_harness, client, project):
    paths = [f"many/{index:04}" for index in range(1500)]
    edit = {
        "run": "mkdir many && cd many && for f in $(seq -w 0 1499); do echo new > $f; done",
        "access": "write",
    }
    waiting_report = await project.run(client, project.build_apply_nodes(edit=edit))
    await client.decide(waiting_report.run, waiting_report.waiting[0].digest, "approve")
    while not (project.path / paths[0]).exists():
        pass
    isolated_harness.kill_worker()
    project.write({paths[0]: "user edit"})
    isolated_harness.up()

    report = await client.wait(waiting_report.run)

    [mismatch] = report.waiting
    assert (mismatch.kind, project.read(paths[0])) == ("mismatch", "user edit")
    assert mismatch.digest != waiting_report.waiting[0].digest
    assert ((await decide_and_wait(client, report)).status, project.read(paths[0])) == ("completed", "new\n")
