import pytest

from support.processes import ProcessHarness


@pytest.fixture
def process_harness(tmp_path, runner, backend):
    """A harness for each sandbox backend."""
    return ProcessHarness(tmp_path.resolve(), runner, backend)
