"""Selects the strongest sandbox backend that passes a probe with a real process on this machine."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from sealrun.adapters.filesystem.removal import remove_path
from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.processes.exit_status import SandboxSetupError
from sealrun.adapters.processes.runner import Runner
from sealrun.adapters.processes.spec import BackendName, Overlay, ProcessSpec, SandboxSpec
from sealrun.adapters.sandbox.planner import BACKENDS
from sealrun.contracts.attempt import Limits
from sealrun.contracts.failures import SealrunError

PROBE_TIMEOUT_SECONDS = 60
# Each line prints the restriction or grant that failed, and exits. Only shell built-ins are used.
_PROBE_SCRIPT = """
fail() { echo "$1"; exit 1; }
echo > new || fail "the checkout is not writable"
read -r line < shared && echo modified > shared || fail "a shared file is not writable"
read -r line < "$1/readable/file" || fail "a granted file is not readable"
(echo > "$1/readable/file") 2> /dev/null && fail "a file outside the checkout is writable"
(read -r line < "$1/workspace/file") 2> /dev/null && fail "the workspace is readable"
(read -r line < "$1/state/file") 2> /dev/null && fail "the state directory is readable"
exit 0
"""


class BackendSelector:
    def __init__(self, runner: Runner, state_directory: StateDirectory) -> None:
        self._runner, self._state_directory = runner, state_directory
        self._selected: dict[str | None, BackendName] = {}
        self._lock = asyncio.Lock()

    async def select_backend(self, forced_backend: str | None = None) -> BackendName:
        """Raise INVALID_CONFIG, with each backend's error, if none works. Only a success is cached."""
        if forced_backend not in self._selected:
            async with self._lock:
                if forced_backend not in self._selected:
                    self._selected[forced_backend] = await self._find_backend(forced_backend)
        return self._selected[forced_backend]

    async def _find_backend(self, forced_backend: str | None) -> BackendName:
        errors = []
        for backend in [name for name in BACKENDS if forced_backend in (None, name)]:
            if not (error := await probe_backend(self._runner, self._state_directory, backend)):
                return backend
            errors.append(f"{backend}: {error}")
        cause = "; ".join(errors) or f"{forced_backend}: this version of Sealrun lacks it"
        hint = "to run attempts with all your permissions, set `confine: false` in"
        if forced_backend:
            hint = "to try the others, remove `sandbox` from"
        raise SealrunError(
            "INVALID_CONFIG", f"no sandbox works on this machine ({cause}); {hint} the worker's config.yaml"
        )


async def probe_backend(runner: Runner, state_directory: StateDirectory, backend: BackendName) -> str | None:
    """Run a process against decoy files. Return why `backend` is unusable, or None."""
    if sys.platform != "linux":
        return "it needs Linux"
    # In the state directory, because not every file system can be the upper layer of an overlay.
    scratch = state_directory.ensure_subdirectory(Subdirectory.SCRATCH)
    root = Path(os.path.realpath(tempfile.mkdtemp(prefix="probe-", dir=scratch)))
    try:
        if error := await _run_probe_script(runner, root, backend):
            return error
        if (
            not (root / "state/checkout/new").exists()
            or (root / "state/lower/shared").read_text() != "decoy\n"
        ):
            return "writes do not stay in the checkout"
        return None
    finally:
        remove_path(bytes(root))


async def _run_probe_script(runner: Runner, root: Path, backend: BackendName) -> str | None:
    """Return why the script failed, or None."""
    process_spec, argv = _create_probe_spec(root, backend), ["/bin/sh", "-c", _PROBE_SCRIPT, "sh", str(root)]
    stdout, stderr = bytearray(), bytearray()
    try:
        process_exit = await runner.run(process_spec, argv, on_stdout=stdout.extend, on_stderr=stderr.extend)
    except SandboxSetupError as error:
        return error.reason
    except SealrunError as error:
        return error.message
    if failure := process_exit.get_failure(process_spec.limits):
        return failure.message
    if process_exit.code == 0:
        return None
    output = (stdout or stderr).decode(errors="replace").strip()
    status = f"signal {process_exit.signal}" if process_exit.signal else f"exit code {process_exit.code}"
    return output or f"the probe ended with {status}"


def _create_probe_spec(root: Path, backend: BackendName) -> ProcessSpec:
    state_directory, workspace = root / "state", root / "workspace"
    checkout, lower, scratch, work_directory = (
        state_directory / name for name in ("checkout", "lower", "scratch", "overlay")
    )
    for directory in (workspace, root / "readable", checkout, lower, scratch, work_directory):
        directory.mkdir(parents=True)
    for path in (workspace / "file", root / "readable/file", state_directory / "file", lower / "shared"):
        path.write_text("decoy\n")
    overlay = Overlay(workspace, checkout, (lower,), work_directory)
    if backend != "namespaces":
        overlay = Overlay(checkout, checkout)
        (checkout / "shared").write_text("decoy\n")
    sandbox_spec = SandboxSpec(
        state_directory, workspace, (root / "readable",), backend=backend, checkout=overlay
    )
    return ProcessSpec(
        checkout, scratch, {}, limits=Limits(timeout=PROBE_TIMEOUT_SECONDS), sandbox=sandbox_spec
    )
