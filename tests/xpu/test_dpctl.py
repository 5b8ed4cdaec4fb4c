import gc
import sys

import numpy as np
import pytest

import gpuevent as ge
from tests.backends import _runtimes
from tests.support import LONG, no_leaks, timed

pytestmark = pytest.mark.linux


def copy(queue, target, source):
    return queue.memcpy_async(target, source, source.nbytes)


def test_a_hold_keeps_back_dpctls_work_on_its_own_queue(new_queue):
    queue = new_queue("in_order")
    stream = ge.Stream.from_external(queue)
    assert type(stream) is ge.xpu.Stream and stream == ge.Stream.from_external(queue)
    assert (stream.sycl_queue, stream.to_dpctl()) == (queue.addressof_ref(), queue)
    source, target = np.ones(4096), np.zeros(4096)
    event = ge.xpu.Event()
    with stream.hold(LONG):
        copy(queue, target, source)
        event.record(queue)
        with pytest.raises(TimeoutError):
            event.synchronize(0.05)
        assert not target.any()
    event.synchronize(LONG)
    assert target.all()


def test_a_pair_of_events_encloses_the_operations_own_times(dpctl, stream):
    queue = stream.to_dpctl()
    source, target = np.ones(2**22), np.zeros(2**22)
    with stream.hold(LONG):
        before = queue.submit_barrier()
        start = timed(stream)
        work = copy(queue, target, source)
        end = timed(stream)
        after = queue.submit_barrier()
    stream.synchronize(LONG)
    inner = (work.profiling_info_end - work.profiling_info_start) / 1e6
    outer = (after.profiling_info_end - before.profiling_info_end) / 1e6
    assert 0 < inner <= start.elapsed_time(end) <= outer


def test_a_dpctl_event_gives_no_time_from_another_devices_clock(dpctl, stream, need):
    need("opencl")
    device = _runtimes.dpctl_device(_runtimes.POCL_PLATFORM)
    queue = dpctl.SyclQueue(device, property=("in_order", "enable_profiling"))
    with pytest.raises(ge.TimingError, match=r"which device's clock.*enable_timing=True"):
        timed(stream).elapsed_time(queue.submit_barrier(), wait=True)


def test_a_new_stream_is_not_a_queue_that_dpctl_still_has(dpctl):
    with no_leaks():
        queue = ge.xpu.Stream(priority=-1).to_dpctl()
    assert queue not in [each.to_dpctl() for each in [ge.xpu.Stream(priority=-1) for _ in range(8)]]


def test_a_stream_sees_work_that_dpctl_queued_behind_its_back(new_queue, stream):
    queue = new_queue("in_order")
    wrapped = ge.Stream.from_external(queue)
    with stream.hold(LONG):
        queue.submit_barrier([stream.to_dpctl().submit_barrier()])
        assert not wrapped.query()
        with pytest.raises(TimeoutError):
            wrapped.synchronize(0.02)
    wrapped.synchronize(LONG)


@pytest.mark.parametrize("waiter", ["xpu", "cpu"])
def test_a_dpctl_event_can_be_waited_for(dpctl, stream, waiter):
    other = ge.Stream(waiter)
    with stream.hold(LONG):
        theirs = stream.to_dpctl().submit_barrier()
        other.wait_event(theirs)
        behind = other.record_event()
        with pytest.raises(TimeoutError):
            ge.wait_any([theirs, behind], 0.05)
    ge.wait_all([theirs, behind, dpctl.SyclEvent()], LONG)
    with pytest.raises(RuntimeError, match="cannot be recorded again"):
        stream.record_event(theirs)


def test_a_queue_in_another_context_waits_and_is_held(dpctl, stream):
    device = stream.to_dpctl().sycl_device
    queue = dpctl.SyclQueue(dpctl.SyclContext([device]), device, property="in_order")
    assert queue.sycl_context != stream.to_dpctl().sycl_context
    other = ge.Stream.from_external(queue)
    with stream.hold(LONG):
        other.wait_stream(stream)
        with pytest.raises(TimeoutError):
            other.synchronize(0.05)
    other.synchronize(LONG)
    with other.hold(LONG):
        stream.wait_event(queue.submit_barrier())
        with pytest.raises(TimeoutError):
            stream.synchronize(0.05)
    stream.synchronize(LONG)


def test_an_out_of_order_queue_is_refused(new_queue):
    with pytest.raises(ValueError, match=r"out of order.*in_order"):
        ge.Stream.from_external(new_queue())


def test_an_unprofiled_queue_takes_only_events_without_timing(new_queue, stream):
    queue = new_queue("in_order")
    event = timed(stream)
    with pytest.raises(ge.TimingError, match=r"enable_timing=True.*enable_profiling"):
        event.record(queue)
    assert event.elapsed_time(timed(stream), wait=True) >= 0
    ge.Stream.from_external(queue).record_event().synchronize(LONG)


def test_a_queue_on_a_device_that_is_no_xpu_is_refused(dpctl, need):
    need("opencl")
    queue = dpctl.SyclQueue(_runtimes.dpctl_device(_runtimes.POCL_PLATFORM), property="in_order")
    with pytest.raises(ValueError, match=r"Portable Computing Language.*not one of the xpu"):
        ge.Stream.from_external(queue)


def test_a_queue_is_kept_alive_and_then_let_go(new_queue):
    queue = new_queue("in_order")
    references = sys.getrefcount(queue)
    with no_leaks():
        stream = ge.Stream.from_external(queue)
        assert sys.getrefcount(queue) > references
        stream.record_event().synchronize(LONG)
        del stream
        gc.collect()
    assert sys.getrefcount(queue) == references
    queue.submit_barrier().wait()


def test_to_dpctl_says_when_dpctl_is_missing(stream, monkeypatch):
    monkeypatch.setitem(sys.modules, "dpctl", None)
    with pytest.raises(ge.UnavailableError, match="needs dpctl"):
        stream.to_dpctl()
