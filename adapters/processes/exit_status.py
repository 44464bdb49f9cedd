"""The exit status of a process tree, and the errors for a process that could not start."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sealrun.contracts.attempt import Limits
from sealrun.contracts.failures import Failure, SealrunError

StopReason = Literal["timeout", "output", "memory", "requested"]


@dataclass(frozen=True)
class ProcessExit:
    code: int | None = None
    signal: int | None = None
    stop_reason: StopReason | None = None
    """Why Sealrun terminated the tree, or None if it did not."""
    seconds: float = 0
    """Monotonic duration until the last process of the tree exited."""
    survivors: tuple[str, ...] = ()
    """Processes that were still running one second after SIGKILL."""
    confined: bool = False

    def get_failure(self, limits: Limits) -> Failure | None:
        """Return the failure for an exceeded limit or a failed cleanup. The caller interprets `code`."""
        if self.survivors:
            names = ", ".join(self.survivors)
            message = f"Still running a second after SIGKILL: {names}. Look for a hung disk or network mount."
            return Failure(code="UNKNOWN", message=message)
        if self.stop_reason == "timeout":
            message = f"Stopped at its timeout of {limits.timeout:g} s. Raise `timeout` if it needs longer."
            return Failure(code="TIMEOUT", message=message)
        if self.stop_reason == "output":
            message = f"Stopped for printing over {_format_size(limits.max_output)}. Raise `max_output`."
            return Failure(code="OUTPUT_LIMIT", message=message)
        if self.stop_reason == "memory":
            message = f"Stopped for using over {_format_size(limits.max_memory)}. Raise `max_memory`."
            return Failure(code="MEMORY_LIMIT", message=message)
        return None


class SandboxSetupError(SealrunError):
    """The kernel rejected a step of building the sandbox. `reason` is the message without its hint."""

    def __init__(self, reason: str) -> None:
        super().__init__("INVALID_CONFIG", f"{reason}. See `sealrun doctor`.")
        self.reason = reason


def build_start_error(step: str, error_number: int, program: str, cwd: Path, confined: bool) -> SealrunError:
    cause = os.strerror(error_number)
    if step == "confine":
        return SandboxSetupError(f"Cannot confine the attempt: {cause}")
    if step.startswith("mount "):
        return SandboxSetupError(f"Cannot {step} in the sandbox: {cause}")
    if step == "chdir":
        return SealrunError("UNKNOWN", f"Cannot enter the working directory {cwd}: {cause}.")
    if error_number == errno.E2BIG:
        return SealrunError(
            "BAD_INPUT",
            f"The arguments and environment variables of {program!r} exceed the kernel's size limit "
            "(on Linux, 128 KiB each). Write the command as a string, pass the value through `env`, "
            'and pipe it to the program: printf %s "$VALUE" | program',
        )
    if error_number in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE):
        return SealrunError("TRANSIENT", f"Cannot start {program!r}: {cause}. Lower `parallel`.")
    if error_number == errno.ENOENT:
        problem = (
            "or its interpreter does not exist"
            if "/" in program
            else "is not on PATH, or lacks its interpreter"
        )
        return SealrunError("MISSING_CLI", f"{program!r} {problem}. Install it or correct the name.")
    hint = " If it is in the workspace, use a relative path." if confined else ""
    return SealrunError(
        "MISSING_CLI", f"Cannot run {program!r}: {cause}. It must be an executable file.{hint}"
    )


def _format_size(byte_count: int) -> str:
    for unit, unit_bytes in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if byte_count and byte_count % unit_bytes == 0:
            return f"{byte_count // unit_bytes} {unit}"
    return f"{byte_count:,} bytes"
