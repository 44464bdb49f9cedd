import asyncio
import os

import pytest

from support.async_wait import wait_until_async
from support.processes import write_file

pytestmark = pytest.mark.parametrize("backend", ["namespaces"], indirect=True)


async def test_temporary_and_home_directories_are_private(process_harness):
    name = f"sealrun-decoy-{os.getpid()}"
    paths = " ".join(
        f"{directory}/{name}"
        for directory in ("/tmp", "/var/tmp", "/run", "/dev/shm", process_harness.state_directory)
    )
    await process_harness.read_output(f"touch {paths}", process_harness.create_confined_spec())
    assert not any(map(os.path.exists, paths.split()))
    assert await process_harness.read_output(f"ls {paths} || :", process_harness.create_confined_spec()) == ""


async def test_other_processes_are_invisible(process_harness):
    output = await process_harness.read_output("echo /proc/[0-9]*", process_harness.create_confined_spec())
    assert output == "/proc/1 /proc/2\n"


async def test_attempt_cannot_mount(process_harness):
    target = write_file(process_harness.state_directory / "file", "original")
    await process_harness.run(
        f"mount -o remount,bind,rw {target}; echo x > {target}", process_harness.create_confined_spec()
    )
    assert target.read_text() == "original"


@pytest.mark.parametrize("path", ["home/.claude.json", "outside/key"])
async def test_denied_file_remains_denied_when_replaced_during_attempt(process_harness, path):
    target = write_file(process_harness.root / path, "decoy")
    process_spec = process_harness.create_confined_spec(hidden=(target,), internal_readable=(target.parent,))
    script = f"touch started; until [ -e go ]; do sleep 0.01; done; cat {target}"
    call = asyncio.create_task(process_harness.run(script, process_spec))
    await wait_until_async((process_harness.cwd / "started").exists)
    os.replace(write_file(target.with_name("new"), "decoy"), target)
    write_file(process_harness.cwd / "go")
    assert (await call).result["stdout"] == ""


@pytest.mark.parametrize("path", ["workspace/a", "state/key", "outside/hidden/key", "home/.ssh/id"])
async def test_denied_directory_remains_denied_inside_readable_directory(process_harness, path):
    target = write_file(process_harness.root / path, "decoy")
    public = write_file(process_harness.root / "outside/public", "public")
    process_spec = process_harness.create_confined_spec(
        hidden=(process_harness.root / "outside/hidden",), internal_readable=(process_harness.root,)
    )
    assert await process_harness.read_output(f"cat {public} {target} || :", process_spec) == "public"
