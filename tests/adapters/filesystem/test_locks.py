import asyncio
import os

import pytest

from sealrun.adapters.filesystem.locks import is_locked, lock_path, wait_for_lock, wait_for_lock_async


def test_exclusive_lock_is_released_while_descriptor_is_shared(tmp_path):
    path = tmp_path / "lock"
    assert not is_locked(path)
    with lock_path(path, create=True) as fd:
        duplicate_fd = os.dup(fd)
        assert is_locked(path)
    assert not is_locked(path)
    os.close(duplicate_fd)


def test_shared_lock_excludes_only_exclusive_lock(tmp_path):
    with (
        lock_path(tmp_path, shared=True),
        lock_path(tmp_path, shared=True, blocking=False),
        pytest.raises(BlockingIOError),
        lock_path(tmp_path, blocking=False),
    ):
        pass
    assert not is_locked(tmp_path)


async def test_waiter_times_out_or_acquires_lock_after_release(tmp_path):
    with (tmp_path / "lock").open("ab") as file:
        with lock_path(file.name):
            assert not wait_for_lock(file.fileno(), 0.02)
            waiter = asyncio.create_task(wait_for_lock_async(file.fileno(), 60))
            assert not await wait_for_lock_async(file.fileno(), 0.02)
        assert await waiter
        assert is_locked(file.name)
