import errno
import subprocess

import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.exit_status import build_start_error
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.backends import landlock
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector, probe_backend
from sealrun.contracts.failures import SealrunError
from support.processes import build_python_command, needs_linux

SELECT_BACKEND_SCRIPT = """
import asyncio, pathlib, sys
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.processes.runner import ProcessRunner
from sealrun.adapters.sandbox.planner import SandboxPlanner
from sealrun.adapters.sandbox.selection import BackendSelector
async def main():
    async with ProcessRunner(SandboxPlanner) as runner:
        print(await BackendSelector(runner, StateDirectory(pathlib.Path(sys.argv[1]))).select_backend())
asyncio.run(main())
"""


async def test_strongest_backend_is_selected_unless_forced(runner, backend_errors, backend, tmp_path):
    selector = BackendSelector(runner, StateDirectory(tmp_path))
    strongest_backend = next(name for name, error in backend_errors.items() if not error)
    assert await selector.select_backend() == strongest_backend
    assert await selector.select_backend(backend) == backend
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("backend", ["namespaces"], indirect=True)
def test_landlock_is_selected_when_user_namespaces_are_disabled(backend, tmp_path):
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    # The limit belongs to the namespace that `unshare` creates for this one command.
    command = ["unshare", "--map-root-user", "sh", "-c", script, "sh"]
    command += build_python_command(SELECT_BACKEND_SCRIPT, tmp_path)
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "landlock\n"


async def test_unusable_backend_is_rejected_with_cause(tmp_path):
    async with ProcessRunner(SandboxPlanner, _abi=0) as runner:
        with pytest.raises(SealrunError, match=r"landlock: it needs Linux 5\.19.*remove `sandbox`"):
            await BackendSelector(runner, StateDirectory(tmp_path)).select_backend("landlock")


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
async def test_probe_rejects_backend_with_unenforced_restriction(runner, backend, tmp_path, monkeypatch):
    iter_allowed_paths = landlock._RuleBuilder.iter_allowed_paths
    monkeypatch.setattr(
        landlock._RuleBuilder,
        "iter_allowed_paths",
        lambda self, root, denied: iter_allowed_paths(self, root, ()),
    )
    assert await probe_backend(runner, StateDirectory(tmp_path), backend) == "the workspace is readable"


@needs_linux
async def test_probe_reports_sandbox_setup_error_without_doctor_hint(tmp_path):
    class FailingRunner:
        async def run(self, *_, **__):
            raise build_start_error("mount /proc", errno.EPERM, "/bin/sh", tmp_path, True)

    error = await probe_backend(FailingRunner(), StateDirectory(tmp_path), "namespaces")
    assert error == "Cannot mount /proc in the sandbox: Operation not permitted"
