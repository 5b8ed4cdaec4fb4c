import pytest

import gpuevent as ge


@pytest.fixture(autouse=True)
def _stopped():
    yield
    ge.profiler.stop()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"
