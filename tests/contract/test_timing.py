import time

import pytest

import gpuevent as ge
from tests.support import LONG, timed


def test_elapsed_time_covers_the_work_and_not_the_wait_before_it(stream):
    with stream.hold():
        start = timed(stream)
        stream.sleep(0.02)
        end = timed(stream)
        time.sleep(0.02)
        opened = time.perf_counter()
    end.synchronize(LONG)
    wall_ms = (time.perf_counter() - opened) * 1e3
    assert 19 <= start.elapsed_time(end) <= wall_ms + 1
    assert end.elapsed_time(start) == pytest.approx(-start.elapsed_time(end))
    assert {start.clock, end.clock} <= {"host", "device"}


def test_an_empty_pair_reads_the_same_twice_and_can_be_recorded_again(stream):
    start, end = timed(stream), timed(stream)
    for _ in range(3):
        end.synchronize(LONG)
        assert start.elapsed_time(end) == start.elapsed_time(end) >= 0
        start.record(stream)
        end.record(stream)


def test_time_is_measured_between_streams(stream, other):
    start = timed(stream)
    other.wait_event(start)
    other.sleep(0.005)
    assert start.elapsed_time(timed(other), wait=True) >= 4.5


def test_a_time_read_too_early_names_the_way_out(device, stream):
    start = timed(stream)
    with stream.hold():
        end = timed(stream)
        with pytest.raises(ge.NotReadyError, match=r"must be completed.*wait=True"):
            start.elapsed_time(end, wait=False)
        if device.type != "mps":
            with pytest.raises(ge.NotReadyError):
                start.elapsed_time(end)
        stream.sleep(0.01)
        end.record(stream)
    options = {} if device.type == "mps" else {"wait": True}
    assert start.elapsed_time(end, **options) >= 9


@pytest.mark.one_mode
def test_events_that_cannot_be_timed_say_why(device, stream, host):
    good = timed(stream)
    cases = [
        (stream.record_event(), "enable_timing=True"),
        (ge.Event(device, enable_timing=True), "must be recorded"),
    ]
    if device.type != "cpu":
        cases.append((timed(host), f"(?=.*cpu:0)(?=.*{device})"))
    for bad, words in cases:
        for start, end in (good, bad), (bad, good):
            with pytest.raises(ge.TimingError, match=words):
                start.elapsed_time(end, wait=True)
