"""Finds a sandboxed process from outside its PID namespace, by its inner id and its start time."""

from contextlib import suppress
from pathlib import Path

PRINT_PROCESS_IDENTITY = 'echo $$:$(cut -d" " -f22 /proc/$$/stat)'
EXITED_PID = 2**22 + 1
"""Above the largest id that Linux assigns."""


def find_host_pid(identity):
    inner_pid, start_time = identity.split(":")
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if (directory / "stat").read_text().rpartition(") ")[2].split()[19] == start_time:
                status = (directory / "status").read_text()
                if status.partition("NSpid:")[2].partition("\n")[0].split()[-1] == inner_pid:
                    return int(directory.name)
    return EXITED_PID
