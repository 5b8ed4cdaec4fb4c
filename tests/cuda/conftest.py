import sys

import pytest

import gpuevent as ge
from tests.doubles.cuda import standin

collect_ignore_glob = [] if sys.platform == "linux" else ["*"]


@pytest.fixture
def driver(need):
    """The driver under test. Fails a test that does what NVIDIA leaves undefined."""
    need("cuda")
    before = standin.numbers.undefined if standin.is_standin() else None
    yield
    assert before is None or standin.numbers.undefined == before


@pytest.fixture
def two_devices(driver):
    if ge.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")


@pytest.fixture
def stream(driver):
    return ge.cuda.Stream(0)
