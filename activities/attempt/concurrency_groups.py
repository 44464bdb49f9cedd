"""The lock that serializes the attempts of one `concurrency_group`, across runs and worker processes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sealrun.adapters.filesystem.locks import wait_for_lock_async
from sealrun.adapters.filesystem.state_directory import StateDirectory

# After this the attempt is queued again, which frees its activity slot and its `parallel` slot for others.
LOCK_TIMEOUT_SECONDS = 5.0


@asynccontextmanager
async def lock_concurrency_group(
    state_directory: StateDirectory, group: str | None, timeout: float = LOCK_TIMEOUT_SECONDS
) -> AsyncIterator[bool]:
    """Yield True while holding the lock of `group`, or False if it stayed locked for `timeout` seconds.

    The kernel releases the lock when its worker dies. Lock files are never deleted: a process that
    had opened the old file would lock a different inode than a process that opens the new one.
    """
    if group is None:
        yield True
        return
    with (state_directory.ensure_subdirectory("concurrency-groups") / group).open("ab") as lock_file:
        yield await wait_for_lock_async(lock_file.fileno(), timeout)
