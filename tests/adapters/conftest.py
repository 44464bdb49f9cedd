import os

import pytest

from sealrun.adapters.filesystem import syscalls
from support.apply_harness import ApplyHarness


@pytest.fixture
def apply_harness(tmp_path):
    return ApplyHarness(tmp_path, {"a.txt": b"a\n", "b.txt": b"b\n", "c.txt": b"c\n"})


@pytest.fixture(params=["exchange", "no rename flags"])
def rename_mode(request, monkeypatch):
    """Run with atomic exchange, and without rename flags as on NFS."""
    if request.param == "no rename flags":
        monkeypatch.setattr(syscalls, "_rename_with_flag", lambda *_: False)
    return request.param


@pytest.fixture
def no_fsync(monkeypatch):
    """Disable fsync for tests that apply hundreds of times. Killing a process loses no unflushed data."""
    monkeypatch.setattr(os, "fsync", os.fstat)
