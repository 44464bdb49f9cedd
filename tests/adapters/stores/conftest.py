import os

import pytest

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores.factory import open_store
from support import s3


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not s3.WEED_EXECUTABLE:
        pytest.skip(s3.SKIP_REASON)
    with s3.S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3_prefix(s3_server, monkeypatch):
    prefix = os.urandom(4).hex()
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SEALRUN_STORE", f"s3://{s3_server.bucket}/{prefix}")
    return prefix


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def connect(request, tmp_path, monkeypatch):
    """Return a function that opens the same store with a new state directory, as a new worker would."""
    monkeypatch.setenv("SEALRUN_STORE", str(tmp_path / "store"))
    if request.param == "s3":
        request.getfixturevalue("s3_prefix")
    return lambda: open_store(StateDirectory(tmp_path / os.urandom(4).hex()))
