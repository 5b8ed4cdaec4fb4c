"""Work passes through every backend by events alone."""

import pytest

import gpuevent as ge
from tests.support import LONG, boom

pytestmark = [pytest.mark.linux, pytest.mark.standin]

NAMES = ["cpu", "xpu", "opencl", "cuda", "mps"]


@pytest.fixture(params=[1, -1], ids=["forwards", "backwards"])
def streams(request, need):
    for name in NAMES:
        need(name)
    return [ge.Stream(name) for name in [*NAMES, "cpu"][:: request.param]]


def link(streams):
    events = []
    for stream in streams:
        if events:
            stream.wait_event(events[-1])
        events.append(stream.record_event())
    return events


def test_each_link_waits_for_all_before_it_and_for_none_after(streams):
    for position, stream in enumerate(streams):
        with stream.hold(LONG):
            events = link(streams)
            ge.wait_all(events[:position], LONG)
            with pytest.raises(TimeoutError):
                ge.wait_any(events[position:], 0.03)
        events[-1].synchronize(LONG)
        assert all(event.query() for event in events)


def test_data_is_handed_along_in_order(streams):
    """Each real runtime copies what the one before it wrote, so a wrong order loses the value."""
    cl, np = pytest.importorskip("pyopencl"), pytest.importorskip("numpy")
    pytest.importorskip("dpctl")
    cell = np.zeros(1, np.int64)
    queued, previous = [], None
    with streams[0].hold(LONG):
        for stream in streams:
            if previous:
                stream.wait_event(previous)
            source, target = cell, np.zeros_like(cell)
            if stream.device.type == "cpu":
                stream.submit(np.add, source, 21, out=target)
            elif stream.device.type == "xpu":
                stream.to_dpctl().memcpy_async(target, source, source.nbytes)
            elif stream.device.type == "opencl":
                queue = stream.to_pyopencl()
                buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, source.nbytes)
                queued.append(cl.enqueue_copy(queue, buffer, source, is_blocking=False))
                queued.append(cl.enqueue_copy(queue, target, buffer, is_blocking=False))
            else:
                stream.sleep(0.005)
                target = source
            queued.append(source)
            cell, previous = target, stream.record_event()
    previous.synchronize(LONG)
    assert cell[0] == 42


def test_a_failure_at_the_head_reaches_every_link(streams):
    with streams[0].hold(LONG):
        streams[0].submit(boom, "at the head")
        events = link(streams)
    for event in reversed(events):
        with pytest.raises(ge.DeviceError, match="at the head"):
            event.synchronize(LONG)
