import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner
from support.async_wait import wait_until_async
from support.processes import (
    ProcessHarness,
    build_python_command,
    is_running,
    needs_confinement,
    needs_scopes,
    write_file,
)

pytestmark = needs_confinement


async def is_command_denied(process_harness, command, process_spec=None):
    call = await process_harness.run(command, process_spec or process_harness.create_confined_spec())
    assert call.confined
    return call.failure is not None and call.failure.code == "EXIT"


async def test_attempt_directories_and_standard_devices_are_writable(process_harness):
    script = """set -e; mkdir -p a/b; echo x > a/f; mv a/f a/b/; ln a/b/f g; chmod +x g; touch g; ln -s /etc l
    touch -h l; cp -a a c; echo y > "$(mktemp)"; mv g "$TMPDIR"; echo > /dev/null; head -c1 /dev/urandom > r
    echo z > /dev/stdout; cat /etc/passwd > /dev/null; id -un > /dev/null"""
    assert await process_harness.read_output(script, process_harness.create_confined_spec()) == "z\n"


@pytest.mark.parametrize(
    "relative_path", ["workspace/a", "workspace/.git/config", "home/.bashrc", "state/key", "other/a"]
)
async def test_paths_outside_attempt_directories_cannot_be_modified(process_harness, relative_path):
    target = write_file(process_harness.root / relative_path, "original")
    initial_stat = target.stat()
    # In a private directory this succeeds, without effect outside the sandbox.
    await process_harness.run(f"touch {target}.new", process_harness.create_confined_spec())
    for command_template in (
        "echo x >> {}",
        "truncate -s0 {}",
        "rm {}",
        "mv {} here",
        "ln {} here",
        "touch {}",
        "chmod +x {}",
        "ln -sf {} link; chmod +x link",
        "ln -sf {} link; echo x > link",
        "cd $(dirname {0}); chmod +x $(basename {0})",
    ):
        is_denied = await is_command_denied(process_harness, command_template.format(target))
        # A state directory in /tmp is absent from the private /tmp, where its paths can be created again.
        assert is_denied or (process_harness.backend, relative_path) == ("namespaces", "state/key"), (
            command_template
        )
    assert target.stat().st_ctime_ns == initial_stat.st_ctime_ns
    assert list(target.parent.glob("*.new")) == []


@pytest.mark.parametrize(
    "relative_path",
    [
        "workspace/a",
        "state/key",
        "state/checkouts/1/files/a",
        "home/.ssh/id_ed25519",
        "home/.aws/credentials",
        "home/.config/gcloud/credentials.db",
        "home/.config/temporalio/temporal.toml",
        "home/.git-credentials",
        "home/.npmrc",
        "home/.codex/auth.json",
        "other/cluster.yaml",
    ],
)
async def test_private_files_cannot_be_read(process_harness, relative_path):
    process_harness.environment["KUBECONFIG"] = str(process_harness.root / "other/cluster.yaml")
    process_spec = process_harness.create_confined_spec(hidden=(process_harness.home / ".codex/auth.json",))
    readable_file = write_file(process_harness.home / ".config/tool/settings", "ordinary")
    assert await process_harness.read_output(["cat", str(readable_file)], process_spec) == "ordinary"
    target = write_file(process_harness.root / relative_path, "_authToken=private")
    assert await is_command_denied(process_harness, ["cat", str(target)], process_spec)
    listing = await process_harness.run(["ls", str(process_harness.state_directory)], process_spec)
    assert "key" not in listing.result["stdout"]


async def test_settings_file_with_token_variable_reference_is_readable(process_harness):
    text = "registry=https://registry.example/\n//registry.example/:_authToken=${NPM_TOKEN}\n"
    output = await process_harness.read_output(
        ["cat", str(write_file(process_harness.home / ".npmrc", text))],
        process_harness.create_confined_spec(),
    )
    assert output == text


async def test_symlinked_credentials_are_denied(process_harness):
    key = write_file(process_harness.home / "dotfiles/ssh/id", "private")
    (process_harness.home / ".ssh").symlink_to(key.parent)
    assert await is_command_denied(process_harness, ["cat", str(key)])
    call = await process_harness.run(
        "true", process_harness.create_confined_spec(internal_readable=(process_harness.home / ".ssh",))
    )
    assert call.failure.code == "INVALID_CONFIG"


async def test_cached_rules_are_updated_after_file_system_changes(process_harness):
    settings = write_file(process_harness.home / ".npmrc", "fund=false")
    output = await process_harness.read_output(["cat", str(settings)], process_harness.create_confined_spec())
    assert output == "fund=false"
    settings.write_text("_authToken=private")
    assert await is_command_denied(process_harness, ["cat", str(settings)])
    output = await process_harness.read_output(
        ["cat", str(write_file(process_harness.home / "new", "n"))],
        process_harness.create_confined_spec(),
    )
    assert output == "n"
    shutil.rmtree(process_harness.cwd)
    process_harness.cwd.mkdir()
    output = await process_harness.read_output("echo x > a; cat a", process_harness.create_confined_spec())
    assert output == "x\n"


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
async def test_launcher_with_outdated_rules_is_terminated(process_harness):
    process_spec = process_harness.create_confined_spec()
    launcher_pid = int(await process_harness.read_output("echo $PPID", process_spec))
    write_file(process_harness.home / "new")
    assert int(await process_harness.read_output("echo $PPID", process_spec)) != launcher_pid
    await wait_until_async(lambda: not is_running(launcher_pid))


async def test_environment_of_external_process_cannot_be_read(process_harness):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        for entry in ("environ", "mem", "fd/0"):
            assert await is_command_denied(process_harness, f"exec 3< /proc/{other.pid}/{entry}")


async def test_shared_directory_is_read_only(process_harness):
    shared_directory = write_file(process_harness.workspace / "node_modules/a.js", "shared").parent
    (process_harness.cwd / "node_modules").symlink_to(shared_directory)
    process_spec = process_harness.create_confined_spec(internal_readable=(shared_directory,))
    assert await process_harness.read_output("cat node_modules/a.js", process_spec) == "shared"
    assert await is_command_denied(process_harness, "echo x > node_modules/a.js", process_spec)


async def test_writable_grant_applies_to_single_attempt(process_harness):
    directory = process_harness.home / ".cache/models"
    await process_harness.read_output(
        f"echo x > {directory}/a", process_harness.create_confined_spec(writable=(Path("~/.cache/models"),))
    )
    assert (directory / "a").read_text() == "x\n"
    assert await is_command_denied(process_harness, f"echo y > {directory}/a")


@pytest.mark.parametrize(
    "relative_path",
    [".", "workspace", "workspace/.git", "state/blobs", "home", "home/.ssh", "home/.claude", "link"],
)
async def test_writable_rejects_protected_paths(process_harness, relative_path):
    (process_harness.root / "link").symlink_to(process_harness.workspace)
    call = await process_harness.run(
        "true", process_harness.create_confined_spec(writable=(process_harness.root / relative_path,))
    )
    assert (call.failure.code, call.spawned) == ("INVALID_CONFIG", False)
    assert str(process_harness.root / relative_path) in call.failure.message


TCP_CONNECT_SCRIPT = """
import socket, sys
address = ("127.0.0.1", int(sys.argv[2]))
if sys.argv[1] == "tcp": socket.create_connection(address)
if sys.argv[1] == "mapped": socket.socket(socket.AF_INET6).connect(("::ffff:127.0.0.1", address[1]))
if sys.argv[1] == "multipath": socket.socket(proto=262).connect(address)
if sys.argv[1] == "fast open": socket.socket().sendto(b"x", socket.MSG_FASTOPEN, address)
"""


async def test_connect_fails_only_for_denied_port(process_harness):
    with socket.create_server(("127.0.0.1", 0)) as denied, socket.create_server(("127.0.0.1", 0)) as other:
        port = denied.getsockname()[1]
        process_harness.runner.preload_port_rules(frozenset({port}), process_harness.backend)
        process_spec = process_harness.create_confined_spec(denied_ports=frozenset({port}))
        for method in ("tcp", "mapped", "multipath", "fast open"):
            assert await is_command_denied(
                process_harness, build_python_command(TCP_CONNECT_SCRIPT, method, port), process_spec
            ), method
        await process_harness.read_output(
            build_python_command(TCP_CONNECT_SCRIPT, "tcp", other.getsockname()[1]), process_spec
        )
        await process_harness.read_output(
            build_python_command("import os; os.mkdir('d'); open('f', 'w'); os.rename('f', 'd/f')"),
            process_spec,
        )


async def test_unused_denied_port_cannot_be_bound(process_harness):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process_spec = process_harness.create_confined_spec(denied_ports=frozenset({port}))
    listen_script = "import socket, sys; socket.create_server(('127.0.0.1', int(sys.argv[1])))"
    assert await is_command_denied(process_harness, build_python_command(listen_script, port), process_spec)
    await process_harness.read_output(build_python_command(listen_script, 0), process_spec)


UNIX_CONNECT_SCRIPT = (
    "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', chr(0)))"
)


async def test_external_unix_socket_is_denied(process_harness):
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as service:
        service.bind(f"{directory}/agent")
        service.listen()
        (process_harness.cwd / "link").symlink_to(f"{directory}/agent")
        process_spec = process_harness.create_confined_spec(node_readable=(Path(directory),))
        assert await is_command_denied(
            process_harness, build_python_command(UNIX_CONNECT_SCRIPT, f"{directory}/agent"), process_spec
        )
        assert await is_command_denied(
            process_harness, build_python_command(UNIX_CONNECT_SCRIPT, "link"), process_spec
        )
        await process_harness.read_output(
            build_python_command(UNIX_CONNECT_SCRIPT, "link"),
            process_harness.create_confined_spec(writable=(Path(directory),)),
        )


@needs_scopes
async def test_external_abstract_socket_is_denied(process_harness):
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(f"\0sealrun-test-{os.getpid()}")
        service.listen()
        assert await is_command_denied(
            process_harness, build_python_command(UNIX_CONNECT_SCRIPT, f"@sealrun-test-{os.getpid()}")
        )


async def test_environment_contains_no_workspace_path(process_harness):
    write_file(process_harness.cwd / "bin/tool", "#!/bin/sh\necho proposal", 0o755)
    write_file(process_harness.workspace / "bin/tool", "#!/bin/sh\necho workspace", 0o755)
    process_harness.environment["PATH"] = f"{process_harness.workspace}/bin:{os.environ['PATH']}"
    process_harness.environment |= dict.fromkeys(
        ("PWD", "OLDPWD", "PYTHONPATH", "GIT_DIR"), str(process_harness.workspace)
    )
    process_spec = replace(
        process_harness.create_confined_spec(),
        relocations=((str(process_harness.workspace), str(process_harness.cwd)),),
    )
    assert str(process_harness.workspace) not in await process_harness.read_output(["env"], process_spec)
    assert await process_harness.read_output(["tool"], process_spec) == "proposal\n"


async def test_workspace_is_rejected_as_working_directory(process_harness):
    call = await process_harness.run(
        "touch a", replace(process_harness.create_confined_spec(), cwd=process_harness.workspace)
    )
    assert (call.failure.code, list(process_harness.workspace.iterdir())) == ("INVALID_CONFIG", [])


async def test_old_landlock_abi_restricts_files_and_reports_unconfined(tmp_path):
    async with ProcessRunner(SandboxPlanner, _abi=2) as runner:
        process_harness = ProcessHarness(tmp_path.resolve(), runner)
        call = await process_harness.run(
            f"touch {process_harness.workspace}/a",
            process_harness.create_confined_spec(denied_ports=frozenset({1})),
        )
    assert (call.failure.code, call.confined) == ("EXIT", False)
