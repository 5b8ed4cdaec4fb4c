import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuevent as ge
from tests.support import LONG, eventually

one_mode = pytest.mark.one_mode


def triple(stream):
    return {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}


@one_mode
def test_new_streams_are_all_different(device):
    streams = [ge.default_stream(device), *(ge.Stream(device) for _ in range(100))]
    assert len(set(streams)) == len({each.native_handle for each in streams}) == 101
    assert all(each.device == device and type(each) is not ge.Stream for each in streams)


@one_mode
def test_an_id_triple_gives_another_handle_on_the_stream(device, stream):
    again = ge.Stream(**triple(stream))
    assert again == stream and hash(again) == hash(stream) and type(again) is type(stream)
    with stream.hold():
        assert not again.record_event().query()
    assert ge.Stream(**triple(ge.default_stream(device))) == ge.default_stream(device)
    assert stream not in (None, stream.stream_id, tuple(triple(stream).values()))


@one_mode
def test_wrapping_a_streams_own_address_gives_the_same_stream(device, stream):
    assert ge.Stream.from_external(stream.native_handle, device) == stream
    assert ge.Stream.from_external(stream) == stream


@one_mode
def test_priorities_are_clamped(device, stream):
    least, greatest = stream.priority_range()
    assert greatest <= stream.priority <= least
    assert ge.Stream(device, priority=10**20).priority == least
    assert ge.Stream(device, priority=-(10**20)).priority == greatest
    assert stream.is_capturing() is False


def test_a_stream_is_busy_while_held(stream):
    with stream.hold():
        assert stream.query() is False
        with pytest.raises(TimeoutError):
            stream.synchronize(0.01)
    stream.synchronize(LONG)
    assert eventually(stream.query)


def test_polling_a_held_stream_does_not_fill_its_queue(stream):
    with stream.hold(LONG):
        assert not any(stream.query() for _ in range(3000))


def test_a_held_stream_holds_no_other(stream, other):
    with stream.hold(LONG):
        other.sleep(0.001)
        other.synchronize(LONG / 2)


def test_holds_nest_and_open_in_any_order(stream):
    first, second = stream.hold(), stream.hold()
    first.__enter__()
    second.__enter__()
    event = stream.record_event()
    second.__exit__(None, None, None)
    with pytest.raises(TimeoutError):
        event.synchronize(0.02)
    first.__exit__(None, None, None)
    event.synchronize(LONG)


def test_the_watchdog_opens_a_forgotten_hold(stream):
    with pytest.raises(TimeoutError, match="held for longer"), stream.hold(timeout=0.02):
        stream.synchronize()
    stream.synchronize(LONG)


@one_mode
def test_idle_threads_are_woken_and_not_left_to_notice(stream):
    """Left alone, the watchdog and the poller look every two seconds: this would take minutes."""
    deadline = time.monotonic() + LONG / 2
    for _ in range(30):
        with pytest.raises(TimeoutError), stream.hold(timeout=0.002):
            stream.future().result(LONG)
        assert time.monotonic() < deadline


@one_mode
def test_an_exception_opens_the_hold_and_comes_through(stream):
    with pytest.raises(KeyError), stream.hold(timeout=None):
        raise KeyError
    stream.synchronize(LONG)


@one_mode
def test_a_dropped_hold_opens(stream):
    stream.hold(timeout=None).__enter__()
    stream.synchronize(LONG)


@pytest.mark.parametrize("route", ["device to device", "cpu to device", "device to cpu"])
def test_a_stream_waits_for_another(stream, other, host, route):
    first, second = {"device to device": (stream, other), "cpu to device": (host, stream)}.get(
        route, (stream, host)
    )
    with first.hold():
        second.wait_stream(first)
        behind = second.record_event()
        with pytest.raises(TimeoutError):
            behind.synchronize(0.02)
    behind.synchronize(LONG)


def test_work_is_ordered_through_the_device_by_events_alone(stream, other, host):
    last, log = ge.Stream("cpu"), []
    with host.hold():
        for step in range(10):
            host.submit(log.append, ("made", step))
            stream.wait_stream(host)
            other.wait_stream(stream)
            last.wait_stream(other)
            last.submit(log.append, ("used", step))
            host.wait_stream(last)
    last.synchronize(LONG)
    assert log == [(what, step) for step in range(10) for what in ("made", "used")]


def test_a_stream_may_wait_for_itself(stream):
    with stream.hold():
        stream.wait_stream(stream)
    stream.synchronize(LONG)


def test_a_sleep_starts_when_the_stream_reaches_it(stream):
    with stream.hold():
        stream.sleep(0.02)
        time.sleep(0.03)
        start = time.monotonic()
    stream.synchronize(LONG)
    assert time.monotonic() - start >= 0.019


def test_synchronize_covers_every_stream_even_a_dropped_one(device, host):
    with host.hold():
        ge.Stream(device).wait_stream(host)
        with pytest.raises(TimeoutError):
            ge.synchronize(device, timeout=0.03)
    ge.synchronize(device, LONG)


@one_mode
def test_with_restores_what_was_current_on_entry(device, stream, other):
    with ge.default_stream(device):
        ge.set_stream(stream)
        with other:
            assert (ge.current_stream(), ge.current_device()) == (other, device)
            with stream, other, ge.stream(other), ge.stream(None):
                assert ge.current_stream() == other
            assert ge.current_stream() == other
        assert ge.current_stream() == stream
    assert ge.current_stream(device) == ge.default_stream(device)
    assert ge.current_device() == ge.Device("cpu:0")


@one_mode
def test_a_stream_can_be_asked_while_other_threads_queue_on_it(stream):
    def work(call):
        for _ in range(500):
            call()

    calls = [stream.query, stream.synchronize, stream.record_event] * 2
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(work, calls))
    stream.synchronize(LONG)
    assert eventually(stream.query)


def test_threads_share_streams_and_events(device, stream, other):
    shared, done = ge.Event(device), []

    def work():
        for _ in range(25):
            shared.record(stream)
            shared.wait(other)
            shared.synchronize(LONG)
            other.record_event().synchronize(LONG)
        done.append(True)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == 4
