"""Detects whether any process has a file open, or mapped, for writing."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from functools import cache

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")


def is_open_for_writing(
    path: bytes, stat_result: os.stat_result, directory_fd: int | None = None
) -> bool | None:
    """Try to take a read lease on `path`, which Linux refuses while it is open for writing.

    `stat_result` is the file's `lstat`. Return None if the answer is unknown: on another operating system,
    on a network file system, or for a file of another user.
    """
    if sys.platform == "linux" and not _is_network_device(stat_result.st_dev):
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
        except OSError:
            return None
        try:
            # A writer that opens the file during the lease triggers a signal. The default, SIGIO, is fatal.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
        finally:
            os.close(fd)
        return False
    return None


@cache
def _is_network_device(device: int) -> bool:
    """A network file system also refuses a lease that its server has not delegated."""
    device_number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        return any(
            line.split()[2] == device_number and line.partition(" - ")[2].startswith(_NETWORK_FILE_SYSTEMS)
            for line in mounts
        )
    return False
