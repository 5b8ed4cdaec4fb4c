from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuevent as ge
from tests.cuda.support import stays_pending
from tests.doubles.cuda import standin
from tests.support import LONG


@pytest.fixture(autouse=True)
def _reset(cupy, driver):
    yield
    cupy.cuda.Device(0).use()
    cupy.cuda.Stream.null.use()


def test_we_follow_cupys_stream(cupy):
    event = ge.cuda.Event()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        assert ge.cuda.current_stream().cuda_stream == theirs.ptr
        assert ge.cuda.current_stream().stream_id == ge.cuda.current_stream().stream_id
        with ge.cuda.current_stream().hold(LONG):
            event.record()
            assert stays_pending(event)
    assert ge.cuda.current_stream() == ge.cuda.default_stream()


def test_cupy_follows_our_stream_even_after_a_block_of_its_own(cupy, stream):
    with stream:
        with cupy.cuda.Stream() as inner:
            assert ge.cuda.current_stream().cuda_stream == inner.ptr
        assert cupy.cuda.get_current_stream().ptr == stream.cuda_stream
        assert ge.cuda.current_stream() == stream
    assert cupy.cuda.get_current_stream().ptr == 0


def test_a_stream_that_was_set_comes_back_after_a_block(cupy, stream):
    ge.cuda.set_stream(stream)
    with ge.cuda.Stream():
        pass
    assert cupy.cuda.get_current_stream().ptr == stream.cuda_stream
    assert ge.cuda.current_stream() == stream


def test_cupys_per_thread_stream_is_another_stream_in_each_thread(cupy):
    def current():
        with cupy.cuda.Stream.ptds:
            return ge.cuda.current_stream()

    with ThreadPoolExecutor(1) as pool:
        assert current() == current() != pool.submit(current).result()


def test_the_current_device_is_shared(cupy, two_devices):
    with cupy.cuda.Device(1):
        assert ge.cuda.current_device() == 1
        theirs = cupy.cuda.Stream()
    with ge.cuda.device(1):
        assert cupy.cuda.Device().id == 1
    with ge.stream(theirs):
        assert cupy.cuda.get_current_stream() is theirs
        cupy.cuda.Device(0).use()
    assert cupy.cuda.Device().id == cupy.cuda.get_current_stream(1).ptr == 0


def test_a_cupy_event_is_taken_wherever_ours_is(cupy, stream):
    start, end, other = cupy.cuda.Event(), cupy.cuda.Event(), ge.cuda.Stream()
    with stream, stream.hold(LONG):
        start.record()
        stream.sleep(0.002)
        assert stream.record_event(end) is end
        other.wait_event(end)
        assert stays_pending(other, ge.Event.from_external(end))
        assert not end.done
    assert ge.wait_any([end], LONG) is end
    assert ge.Event.from_external(start).elapsed_time(end) >= 1.99


if not standin.is_standin():

    def test_events_time_cupys_kernels(cupy, stream):
        start, end = ge.cuda.Event(True), ge.cuda.Event(True)
        with stream:
            values = cupy.ones(1 << 26)
            values.sum()
            start.record()
            total = values.sum()
            end.record()
        assert start.elapsed_time(end, wait=True) > 0.02  # 512 MB at 25 TB/s.
        assert float(total) == 1 << 26
