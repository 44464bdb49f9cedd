import pytest

from support.processes import ProcessHarness


@pytest.fixture
def process_harness(tmp_path, runner):
    return ProcessHarness(tmp_path.resolve(), runner)
