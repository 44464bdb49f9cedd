import pytest

from support.engine_stubs import EngineStubs


@pytest.fixture
def stubs(runner, tmp_path):
    return EngineStubs(runner, tmp_path)
