import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gpuevent as ge
from tests.cuda.support import stays_pending
from tests.doubles.cuda import standin
from tests.support import LONG, live_objects


def test_we_never_initialize_pytorch(stream):
    with stream:
        ge.cuda.Event().record()
    assert not torch.cuda.is_initialized()


def test_pytorch_starting_inside_our_block_becomes_the_truth(stream):
    with stream:
        torch.cuda.init()
        assert ge.cuda.current_stream().cuda_stream == torch.cuda.current_stream().cuda_stream
    assert ge.cuda.current_stream() == ge.cuda.default_stream()


def test_we_follow_pytorchs_stream_in_each_thread(driver):
    theirs, event = torch.cuda.Stream(priority=-1), ge.cuda.Event()
    with torch.cuda.stream(theirs), ThreadPoolExecutor(1) as pool:
        ours = ge.cuda.current_stream()
        assert (ours.cuda_stream, ours.priority) == (theirs.cuda_stream, -1)
        assert ours.to_torch() == theirs
        assert pool.submit(ge.cuda.current_stream).result() == ge.cuda.default_stream()
        with ours.hold(LONG):
            event.record()
            assert stays_pending(event, theirs)


def test_pytorch_follows_our_stream_and_gets_its_own_back(stream):
    theirs = torch.cuda.Stream()
    with torch.cuda.stream(theirs):
        with stream:
            assert torch.cuda.current_stream().cuda_stream == stream.cuda_stream
            assert ge.cuda.current_stream() == stream
        assert torch.cuda.current_stream() == theirs


def test_the_current_device_is_shared(two_devices):
    with torch.cuda.device(1):
        assert ge.cuda.current_device() == ge.cuda.Stream().device.index == 1
    with ge.cuda.device(1):
        assert torch.cuda.current_device() == 1
    with ge.cuda.Stream(torch.device("cuda:1")):
        assert torch.cuda.current_device() == 1
    assert torch.cuda.current_device() == torch.cuda.current_stream(1).cuda_stream == 0


def test_to_torch_keeps_our_stream_alive(driver):
    ours = ge.cuda.Stream()
    theirs, alive = ours.to_torch(), weakref.ref(ours)
    del ours
    live_objects()
    assert ge.Stream.from_external(theirs) == alive()
    assert ge.cuda.default_stream().to_torch() == torch.cuda.default_stream()


@pytest.mark.parametrize("make", [torch.cuda.Stream, lambda: torch.Stream("cuda")])
def test_a_pytorch_stream_is_taken_wherever_ours_is(stream, make):
    theirs = make()
    with stream.hold(LONG):
        stream.record_event().wait(theirs)
        assert stays_pending(theirs)
        with ge.stream(theirs):
            assert torch.cuda.current_stream().stream_id == theirs.stream_id
    ge.Stream.from_external(theirs).synchronize(LONG)


def test_a_pytorch_stream_takes_our_events(stream):
    theirs = torch.cuda.Stream()
    with stream.hold(LONG):
        theirs.wait_event(stream.record_event())
        behind = theirs.record_event(ge.cuda.Event())
        assert stays_pending(theirs, behind)
    behind.synchronize(LONG)


@pytest.mark.parametrize("kind", [torch.cuda.Event, lambda **flags: torch.Event("cuda", **flags)])
def test_a_pytorch_event_is_followed_from_before_its_first_record(stream, kind):
    start, end, other = kind(enable_timing=True), kind(enable_timing=True), ge.cuda.Stream()
    wrapped = ge.Event.from_external(start)
    assert wrapped.query() and wrapped.device is None
    with stream, stream.hold(LONG):
        start.record()
        stream.sleep(0.002)
        stream.record_event(end)
        other.wait_event(end)
        assert stays_pending(wrapped, end, other)
    ge.wait_all([start, end], LONG)
    assert wrapped.elapsed_time(end) == pytest.approx(start.elapsed_time(end))
    assert wrapped.elapsed_time(end) >= 1.99


def test_a_pytorch_event_without_timing_says_so(stream):
    event = stream.to_torch().record_event()
    with pytest.raises(ge.TimingError, match="enable_timing=True"):
        ge.Event.from_external(event).elapsed_time(event, wait=True)


def test_a_cpu_stream_of_pytorchs_is_not_taken_for_a_cuda_one(driver):
    with pytest.raises((TypeError, RuntimeError), match=r"stream"):
        ge.cuda.Event().record(torch.Stream("cpu"))


if not standin.is_standin():

    def test_events_time_pytorchs_kernels_as_its_own_do(stream):
        ours = [ge.cuda.Event(enable_timing=True) for _ in range(2)]
        theirs = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        with stream:
            matrix = torch.ones(4096, 4096, device="cuda")
            matrix @ matrix
            for event in (ours[0], theirs[0]):
                event.record()
            product = matrix @ matrix
            for event in (theirs[1], ours[1]):
                event.record()
        outer = ours[0].elapsed_time(ours[1], wait=True)
        assert 0.05 < theirs[0].elapsed_time(theirs[1]) <= outer
        assert product[0, 0].item() == 4096

    def test_external_events_time_a_pytorch_graph(driver):
        start, end = (ge.cuda.Event(enable_timing=True, external=True) for _ in range(2))
        values, graph = torch.ones(1 << 26, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            start.record()
            values += 1
            end.record()
        graph.replay()
        assert start.elapsed_time(end, wait=True) > 0.01
        assert values[0].item() == 2
