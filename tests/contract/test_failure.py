import asyncio
import time

import pytest

import gpuevent as ge
from tests.support import LONG, boom, eventually, timed

WAYS_TO_SEE = {
    "synchronize": lambda event: event.synchronize(LONG),
    "query": lambda event: eventually(event.query),
    "await": lambda event: asyncio.run(asyncio.wait_for(event, LONG)),
    "future": lambda event: event.future().result(LONG),
    "wait_all": lambda event: ge.wait_all([event], LONG),
    "wait_any": lambda event: ge.wait_any([event], LONG),
    "elapsed_time": lambda event: event.elapsed_time(event, wait=True),
}


@pytest.mark.parametrize("see", WAYS_TO_SEE.values(), ids=WAYS_TO_SEE)
def test_a_stream_takes_over_the_failure_it_waited_for(stream, host, see):
    with host.hold():
        host.submit(boom)
        stream.wait_stream(host)
        behind = timed(stream)
    for _ in range(2):  # It stays failed.
        with pytest.raises(ge.DeviceError, match="ZeroDivisionError: boom") as caught:
            see(behind)
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
    see(timed(stream))
    host.synchronize(LONG)


def test_a_failure_travels_through_several_streams_and_work_goes_on(stream, other, host):
    last = ge.Stream("cpu")
    with host.hold():
        before = stream.record_event()
        host.submit(boom)
        stream.wait_stream(host)
        other.wait_stream(stream)
        last.wait_stream(other)
        work = last.submit(int, "7")
    assert work.result(LONG) == 7
    with pytest.raises(ge.DeviceError, match="boom"):
        last.synchronize(LONG)
    before.synchronize(LONG)


@pytest.mark.one_mode
def test_an_event_that_is_asked_about_before_what_it_waited_for_still_completes(
    stream, other, host
):
    for _ in range(5):
        with host.hold():
            stream.wait_stream(host)
            other.wait_stream(stream)
            behind = other.record_event()
            time.sleep(0.04)  # The poller is at its slowest now, so this thread asks first.
        deadline = time.monotonic() + LONG
        while not behind.query():
            assert time.monotonic() < deadline


def test_waiting_for_an_event_that_failed_long_ago_fails_too(device, stream, host):
    host.submit(boom)
    event = host.record_event()
    with pytest.raises(ge.DeviceError):
        event.synchronize(LONG)
    for see in lambda: eventually(stream.query), lambda: ge.synchronize(device, LONG):
        stream.wait_event(event)
        with pytest.raises(ge.DeviceError, match="boom"):
            see()
        stream.synchronize(LONG)
