import asyncio
import os
import signal
import subprocess

import psutil
import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.exit_status import ProcessExit
from sealrun.adapters.processes.orphan_cleanup import kill_marked_processes
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector
from sealrun.contracts.attempt import Limits
from sealrun.contracts.failures import SealrunError
from support.async_wait import wait_until_async
from support.process_identity import PRINT_PROCESS_IDENTITY
from support.processes import (
    ProcessHarness,
    build_python_command,
    is_running,
    needs_linux,
    needs_scopes,
    wait_for_pid,
)

pytestmark = needs_linux

ORPHAN_COMMAND = f"sh -c '{PRINT_PROCESS_IDENTITY} > pid; exec sleep 300'"
ORPHAN_SCRIPTS = {
    "background child": f"{ORPHAN_COMMAND} >/dev/null 2>&1 &",
    "inherited pipe": f"{ORPHAN_COMMAND} &",
    "ignored SIGTERM": f"(trap '' TERM; exec {ORPHAN_COMMAND}) &",
    "setsid": f"setsid {ORPHAN_COMMAND} &",
    "double fork": f"(setsid {ORPHAN_COMMAND} &) ;",
    "double fork, empty environment": f"(trap '' TERM; setsid env -i {ORPHAN_COMMAND} &) ;",
}
WAIT_FOR_PID_FILE = "until [ -s pid ]; do sleep 0.01; done"
DAEMONIZE_SCRIPT = f"{ORPHAN_SCRIPTS['double fork, empty environment']} {WAIT_FOR_PID_FILE}"
SHORT_GRACE_LIMITS = {"grace": 0.1}


async def run_orphan_script(process_harness, process_spec, script, termination):
    stop = asyncio.Event()
    last_command = "exit 0" if termination == "exit" else "exec sleep 300"
    argv = ["sh", "-c", f"{script} {WAIT_FOR_PID_FILE}; {last_command}"]
    call = asyncio.create_task(process_harness.spawn(argv, process_spec, stop=stop))
    pid = await wait_for_pid(process_harness.cwd / "pid")
    if termination == "stop":
        stop.set()
    process_exit, _, _ = await call
    assert process_exit.stop_reason == (None if termination == "exit" else "requested")
    assert process_exit.survivors == ()
    return pid


@pytest.mark.parametrize("termination", ["exit", "stop"])
@pytest.mark.parametrize("kind", ORPHAN_SCRIPTS)
@pytest.mark.parametrize("backend", [None, "namespaces", "landlock"], indirect=True)
async def test_cleanup_kills_and_reaps_orphans(process_harness, backend, kind, termination):
    initial_count, process_harness.backend = process_harness.runner.reaped_count, backend
    process_spec = (
        process_harness.create_confined_spec(SHORT_GRACE_LIMITS)
        if backend
        else process_harness.create_spec(SHORT_GRACE_LIMITS)
    )
    pid = await run_orphan_script(process_harness, process_spec, ORPHAN_SCRIPTS[kind], termination)
    assert not psutil.pid_exists(pid)
    assert process_harness.runner.reaped_count > initial_count


@pytest.mark.parametrize("termination", ["exit", "stop"])
@pytest.mark.parametrize("kind", list(ORPHAN_SCRIPTS)[:-1])
async def test_cleanup_without_subreaper_finds_orphans_by_group_and_marker(tmp_path, kind, termination):
    async with ProcessRunner(SandboxPlanner, _subreaper=False) as runner:
        process_harness = ProcessHarness(tmp_path, runner)
        process_spec = process_harness.create_spec(SHORT_GRACE_LIMITS)
        pid = await run_orphan_script(process_harness, process_spec, ORPHAN_SCRIPTS[kind], termination)
        assert not is_running(pid)
        with pytest.raises(SealrunError, match="no sandbox works"):
            await BackendSelector(runner, StateDirectory(tmp_path / "state")).select_backend("landlock")


async def test_timeout_kills_tree_that_ignores_sigterm(process_harness):
    process_spec = process_harness.create_spec({"timeout": 1, "grace": 0.1})
    process_exit, _, _ = await process_harness.spawn(
        ["sh", "-c", f"trap '' TERM; {DAEMONIZE_SCRIPT}; sleep 300"], process_spec
    )
    assert process_exit.stop_reason == "timeout"
    assert process_exit.signal == signal.SIGKILL
    assert process_exit.get_failure(process_spec.limits).code == "TIMEOUT"
    assert process_exit.seconds >= 1.1
    assert not psutil.pid_exists(await wait_for_pid(process_harness.cwd / "pid"))


async def test_output_during_grace_is_delivered(process_harness):
    stop, chunks = asyncio.Event(), []
    script = "trap 'echo bye; exit 3' TERM; echo ready; while :; do sleep 0.01; done"
    process_exit, _, _ = await process_harness.spawn(
        ["sh", "-c", script], stop=stop, on_stdout=lambda d: (chunks.append(d), stop.set())
    )
    assert b"".join(chunks) == b"ready\nbye\n"
    assert process_exit.code == 3
    assert process_exit.stop_reason == "requested"


async def test_stop_before_spawn_terminates_command(process_harness):
    stop = asyncio.Event()
    stop.set()
    process_exit, _, _ = await process_harness.spawn(["sleep", "300"], stop=stop)
    assert (process_exit.stop_reason, process_exit.signal) == ("requested", signal.SIGTERM)


async def test_repeated_cancellation_waits_for_tree_exit(process_harness):
    call = asyncio.create_task(
        process_harness.run(f"{DAEMONIZE_SCRIPT}; sleep 300", process_harness.create_spec({"grace": 0.3}))
    )
    pid = await wait_for_pid(process_harness.cwd / "pid")
    await wait_until_async(lambda: not call.cancel())
    assert call.cancelled()
    assert not psutil.pid_exists(pid)


async def test_cancellation_caps_grace_period(process_harness, monkeypatch):
    monkeypatch.setattr("sealrun.adapters.processes.runner._MAX_CANCEL_GRACE_SECONDS", 0.1)
    call = asyncio.create_task(
        process_harness.run(f"{DAEMONIZE_SCRIPT}; sleep 300", process_harness.create_spec({"grace": 3600}))
    )
    pid = await wait_for_pid(process_harness.cwd / "pid")
    call.cancel()
    await wait_until_async(call.done)
    assert not psutil.pid_exists(pid)


async def test_callback_exception_propagates_after_tree_is_killed(process_harness):
    with pytest.raises(ZeroDivisionError):
        argv = ["sh", "-c", f"{DAEMONIZE_SCRIPT}; echo; sleep 300"]
        await process_harness.spawn(
            argv, process_harness.create_spec(SHORT_GRACE_LIMITS), on_stdout=lambda _: 1 / 0
        )
    assert not psutil.pid_exists(await wait_for_pid(process_harness.cwd / "pid"))


async def test_cleanup_kills_continuously_forking_process(process_harness):
    code = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpgrp(), flush=True)
end = time.time() + 20
while time.time() < end and not os.fork():
    time.sleep(0.001)
os._exit(0)
"""
    process_exit, group, _ = await process_harness.spawn(
        build_python_command(code), process_harness.create_spec(SHORT_GRACE_LIMITS)
    )
    assert process_exit.survivors == ()
    with pytest.raises(ProcessLookupError):
        os.killpg(int(group), 0)


async def test_descendants_exit_when_worker_is_killed(process_harness):
    code = """
import asyncio, os, pathlib, sys
from sealrun.adapters.processes.command import run_command
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.processes.spec import ProcessSpec
cwd = pathlib.Path.cwd()
asyncio.run(run_command(ProcessRunner(SandboxPlanner), ProcessSpec(cwd, cwd, os.environ), sys.argv[1]))
"""
    with subprocess.Popen(
        build_python_command(code, f"{DAEMONIZE_SCRIPT}; sleep 300"), cwd=process_harness.cwd
    ) as worker:
        try:
            orphan_pid = await wait_for_pid(process_harness.cwd / "pid")
            descendant_pids = [process.pid for process in psutil.Process(worker.pid).children(recursive=True)]
        finally:
            worker.kill()
    assert orphan_pid in descendant_pids
    await wait_until_async(lambda: not any(map(is_running, descendant_pids)))


SUPERVISOR_PID = "$(cut -d' ' -f4 /proc/$PPID/stat)"


@pytest.mark.parametrize("target_pids", ["$PPID", SUPERVISOR_PID, f"{SUPERVISOR_PID} $PPID"])
async def test_tree_is_killed_when_supervisor_or_launcher_is_killed(process_harness, target_pids):
    call = await process_harness.run(f"{DAEMONIZE_SCRIPT}; kill -KILL {target_pids}; sleep 300")
    assert call.failure.code == "EXIT"
    assert not psutil.pid_exists(await wait_for_pid(process_harness.cwd / "pid"))
    assert await process_harness.read_output("echo next") == "next\n"


@pytest.mark.parametrize("target_pid", ["$PPID", SUPERVISOR_PID])
async def test_sigstop_to_supervisor_or_launcher_does_not_hang(process_harness, target_pid):
    assert await process_harness.read_output(f"kill -STOP {target_pid}; echo done") == "done\n"


@needs_scopes
async def test_confined_attempt_cannot_access_supervisor(process_harness):
    code = "import resource, sys; resource.prlimit(int(sys.argv[1]), resource.RLIMIT_NOFILE, (0, 0))"
    interpreter = build_python_command("")[0]
    for command in (
        f"kill -KILL {SUPERVISOR_PID}",
        f"{interpreter} -c '{code}' {SUPERVISOR_PID}",
        "cat /proc/$PPID/mem",
    ):
        call = await process_harness.run(command, process_harness.create_confined_spec())
        assert "not permitted" in call.failure.message or "Permission denied" in call.failure.message


async def test_cleanup_does_not_kill_parallel_attempt(process_harness):
    stop = asyncio.Event()
    parallel_call = asyncio.create_task(
        process_harness.spawn(["sh", "-c", f"{PRINT_PROCESS_IDENTITY} > other; exec sleep 300"], stop=stop)
    )
    pid = await wait_for_pid(process_harness.cwd / "other")
    await process_harness.run(f"{DAEMONIZE_SCRIPT}; kill -KILL {SUPERVISOR_PID} $PPID")
    assert is_running(pid)
    stop.set()
    assert (await parallel_call)[0].stop_reason == "requested"


async def test_clean_exit_skips_orphan_scan_and_leaks_no_fd(process_harness, monkeypatch):
    monkeypatch.setattr("sealrun.adapters.processes.runner.kill_marked_processes", None)
    launcher_pid = await process_harness.read_output("echo $PPID")
    initial_count = psutil.Process().num_fds()
    assert {await process_harness.read_output("echo $PPID") for _ in range(20)} == {launcher_pid}
    assert psutil.Process().num_fds() <= initial_count
    assert (await process_harness.read_output("ls /proc/$$/fd; true")).split() == ["0", "1", "2"]


async def test_runner_exit_terminates_trees_and_supervisors(tmp_path):
    async with ProcessRunner(SandboxPlanner) as runner:
        process_harness = ProcessHarness(tmp_path, runner)
        call = asyncio.create_task(process_harness.run(f"{PRINT_PROCESS_IDENTITY} > pid; exec sleep 300"))
        command = psutil.Process(await wait_for_pid(process_harness.cwd / "pid"))
        processes = [command, *command.parents()[:3]]
    assert not any(process.is_running() for process in processes)
    assert (await call).failure.code == "INTERRUPTED"


def test_orphan_cleanup_matches_exact_attempt_id(process_harness):
    marker = process_harness.create_spec().attempt_id
    matching, unrelated = (
        subprocess.Popen(
            ["/bin/sh", "-c", "echo; read x"],
            env={"OBVERSA_ATTEMPT_ID": value},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for value in (marker, marker + "0")
    )
    with matching, unrelated:
        assert matching.stdout.readline() and unrelated.stdout.readline()
        assert kill_marked_processes(marker) == (1, ())
        assert (matching.wait(), unrelated.poll()) == (-signal.SIGKILL, None)


def test_failure_message_names_surviving_process():
    assert "nfs (pid 7)" in ProcessExit(code=0, survivors=("nfs (pid 7)",)).get_failure(Limits()).message
