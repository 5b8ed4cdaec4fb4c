import pytest
from cuda.core import Device, EventOptions

import gpuevent as ge
from tests.cuda.support import stays_pending
from tests.support import LONG, timed

TIMING = EventOptions(timing_enabled=True)


@pytest.fixture(params=["it wraps ours", "we wrap its"])
def pair(request, driver):
    device = Device(ge.cuda.device_count() - 1)
    device.set_current()
    if request.param == "it wraps ours":
        ours = ge.cuda.Stream(device.device_id)
        return ours, device.create_stream(ours)
    theirs = device.create_stream()
    return ge.Stream.from_external(theirs), theirs


def test_both_see_one_stream_on_one_device(pair):
    ours, theirs = pair
    assert ours.cuda_stream == int(theirs.handle)
    assert ours.device.index == theirs.device.device_id
    assert ge.Stream.from_external(theirs) == ours


def test_both_agree_on_order(pair):
    ours, theirs = pair
    follower, mine = theirs.device.create_stream(), ge.cuda.Event()
    with ours.hold(LONG):
        follower.wait(ours)
        its = follower.record()
        mine.record(follower)
        assert stays_pending(mine)
        assert not its.is_done
    mine.synchronize(LONG)
    assert its.is_done


def test_both_agree_on_elapsed_time(pair):
    ours, theirs = pair
    with ours.hold(LONG):
        outer_start, start, inner_start = timed(ours), theirs.record(options=TIMING), timed(ours)
        ours.sleep(0.01)
        inner_end, end, outer_end = timed(ours), theirs.record(options=TIMING), timed(ours)
    outer = outer_start.elapsed_time(outer_end, wait=True)
    assert 9.99 <= inner_start.elapsed_time(inner_end) <= end - start <= outer


def test_its_default_stream_is_ours_on_its_current_device(pair):
    ours, theirs = pair
    default = ge.Stream.from_external(theirs.device.default_stream)
    assert default == ge.cuda.default_stream(ours.device)
