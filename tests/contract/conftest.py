"""The contract: what every backend does, in terms of the public API alone."""

import pytest

import gpuevent as ge


@pytest.fixture
def stream(device):
    return ge.Stream(device)


@pytest.fixture
def other(device):
    return ge.Stream(device)


@pytest.fixture
def host():
    return ge.Stream("cpu")
