"""Each call acts on its own object's device, and leaves the thread's context alone."""

import pytest

import gpuevent as ge
from tests.cuda.support import stays_pending
from tests.doubles.cuda import client
from tests.support import LONG, timed

pytestmark = pytest.mark.usefixtures("two_devices")


def test_a_default_stream_is_asked_on_its_own_device():
    first, second = ge.cuda.default_stream(0), ge.cuda.default_stream(1)
    assert first.cuda_stream == second.cuda_stream == 0
    assert first != second
    with second.hold(LONG), ge.cuda.device(0), client.on(0):
        first.synchronize(LONG)
        assert not second.query()


def test_no_call_changes_the_threads_context_or_capture_mode():
    with client.on(0):
        stream = ge.cuda.Stream(1)
        with stream, stream.hold(LONG):
            start = timed(stream)
            stream.sleep(0.001)
            end = timed(stream)
            assert end.cuda_event
        start.elapsed_time(end, wait=True)
        ge.cuda.synchronize(1)
        assert client.current_context() == client.context(0).value
        assert client.exchange_capture_mode(client.GLOBAL) == client.GLOBAL


def test_a_device_block_chooses_where_new_things_go():
    with ge.cuda.device(1):
        event = ge.cuda.Event()
        event.record()
        assert ge.cuda.current_device() == ge.cuda.Stream().device.index == event.device.index == 1
    assert ge.cuda.current_device() == 0


def test_a_stream_waits_for_another_device():
    first, second = ge.cuda.Stream(0), ge.cuda.Stream(1)
    with first.hold(LONG):
        second.wait_stream(first)
        second.sleep(0)
        behind = second.record_event()
        assert stays_pending(behind)
    behind.synchronize(LONG)


def test_an_event_stays_on_its_first_device():
    event = ge.cuda.Stream(0).record_event()
    with pytest.raises(RuntimeError, match=r"cuda:0.*cuda:1"):
        event.record(ge.cuda.Stream(1))
    event.synchronize(LONG)


def test_timing_across_devices_names_both():
    with pytest.raises(ge.TimingError, match=r"cuda:0.*cuda:1"):
        timed(ge.cuda.Stream(0)).elapsed_time(timed(ge.cuda.Stream(1)), wait=True)


def test_an_id_triple_gives_the_same_driver_stream():
    stream = ge.cuda.Stream(1)
    again = ge.cuda.Stream(stream_id=stream.stream_id, device_index=1, device_type=1)
    assert (again, again.cuda_stream) == (stream, stream.cuda_stream)


def test_an_external_stream_is_found_on_its_device():
    address = client.stream(1).value
    assert ge.cuda.ExternalStream(address).device == ge.Device("cuda:1")
    with pytest.raises(ValueError, match="is on cuda:1, not cuda:0"):
        ge.cuda.ExternalStream(address, device=0)


def test_synchronizing_one_device_does_not_wait_for_another():
    stream = ge.cuda.Stream(1)
    with stream.hold(LONG):
        ge.cuda.synchronize(0, timeout=LONG)
        with pytest.raises(TimeoutError):
            ge.cuda.synchronize(1, timeout=0.02)
