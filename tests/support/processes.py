"""`ProcessHarness`: runs commands with a temporary home, workspace and state directory."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest

from sealrun.adapters.processes.command import run_command
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.processes.sandbox_plan import can_deny_ports
from sealrun.adapters.processes.spec import ProcessSpec, SandboxSpec
from sealrun.adapters.processes.supervisor import landlock
from sealrun.contracts.attempt import Limits
from support.async_wait import wait_until_async
from support.process_identity import find_host_pid

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a subreaper")
needs_confinement = pytest.mark.skipif(not can_deny_ports(), reason="needs Landlock with port rules")
needs_scopes = pytest.mark.skipif(
    landlock.get_abi_version() < landlock.ABI_SCOPES, reason="needs Landlock's scopes"
)


@dataclass
class ProcessHarness:
    root: Path
    runner: ProcessRunner
    backend: str = "landlock"

    def __post_init__(self):
        self.home, self.workspace, self.state_directory = (
            self.root / name for name in ("home", "workspace", "state")
        )
        self.cwd = self.state_directory / "checkouts/0/files"
        self.scratch = self.state_directory / "checkouts/0/scratch"
        for directory in (self.home, self.workspace, self.cwd, self.scratch):
            directory.mkdir(parents=True)
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.home)}

    def create_spec(self, limits=None, **overrides):
        process_spec = ProcessSpec(
            self.cwd, self.scratch, self.environment, limits=Limits(**{"timeout": 60, **(limits or {})})
        )
        return replace(process_spec, **overrides)

    def create_confined_spec(self, limits=None, **sandbox_fields):
        return self.create_spec(
            limits,
            sandbox=SandboxSpec(self.state_directory, self.workspace, backend=self.backend, **sandbox_fields),
        )

    async def run(self, command, process_spec=None, **options):
        return await run_command(self.runner, process_spec or self.create_spec(), command, **options)

    async def read_output(self, command, process_spec=None):
        call = await self.run(command, process_spec)
        assert call.failure is None, call.result or call.failure
        return call.result["stdout"]

    async def spawn(self, argv, process_spec=None, **options):
        """Run `argv`, and return its `ProcessExit`, stdout and stderr."""
        stdout, stderr = bytearray(), bytearray()
        options = {"on_stdout": stdout.extend, "on_stderr": stderr.extend, **options}
        process_exit = await self.runner.run(process_spec or self.create_spec(), argv, **options)
        return process_exit, bytes(stdout), bytes(stderr)


def build_python_command(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def write_file(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


async def wait_for_pid(path):
    return find_host_pid(await wait_until_async(lambda: path.exists() and path.read_text().strip()))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
