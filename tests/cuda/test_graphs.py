"""Graph capture: nothing of ours breaks one, and external events follow its replays."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuevent as ge
from tests.cuda.support import standin_only, stays_pending
from tests.doubles.cuda import client
from tests.doubles.cuda.client import Graph
from tests.doubles.cuda.standin import numbers
from tests.support import LONG, live_objects


def test_a_stream_knows_that_it_is_capturing(stream):
    with stream:
        with Graph(stream):
            assert stream.is_capturing() and ge.cuda.is_current_stream_capturing()
            assert not ge.cuda.default_stream().is_capturing()
        assert not stream.is_capturing()


def test_a_stream_first_seen_inside_its_capture_leaves_it_whole_and_has_its_priority(driver):
    with client.on(0):
        raw = client.get(ctypes.c_void_p, "cuStreamCreateWithPriority", 1, -1)
    with Graph(raw):
        stream = ge.cuda.ExternalStream(raw.value)
        stream.sleep(0)
        with pytest.raises(RuntimeError, match="ask afterwards"):
            _ = stream.priority
    assert stream.priority == -1


def test_a_capture_survives_our_threads_and_other_threads_queries(stream):
    other = ge.cuda.Stream()
    with other.hold(LONG), ThreadPoolExecutor(1) as pool:
        earlier = other.record_event()
        future = earlier.future()
        with Graph(stream):
            time.sleep(0.05)
            assert not pool.submit(earlier.query).result()
            assert not earlier.query() and not other.query()
            ge.cuda.Stream().record_event()
            live_objects()  # Destroys what was just dropped.
    future.result(LONG)


def test_a_timer_skips_a_capture_and_leaves_it_whole(stream):
    other, timer = ge.cuda.Stream(), ge.Timer("cuda")
    with other.hold(LONG):
        with other, timer("pending"):
            other.sleep(0)
        with stream, Graph(stream):
            with timer("captured"):
                stream.sleep(0)
            timer.summary()
    summary = timer.summary(wait=True)
    assert summary["pending"].count == summary["captured"].captured == 1
    assert summary["captured"].count == 0


def test_a_span_in_a_capture_leaves_it_whole(stream, tmp_path):
    other = ge.cuda.Stream()
    with ge.profiler.profile(trace=tmp_path / "trace.json"), other.hold(LONG):
        with ge.profiler.span("pending", stream=other):
            other.sleep(0)
        with Graph(stream), ge.profiler.span("captured", stream=stream):
            stream.sleep(0)
    assert '"captured"' in (tmp_path / "trace.json").read_text()


def test_what_cannot_work_in_a_capture_is_refused_and_leaves_it_whole(stream):
    other, cpu = ge.cuda.Stream(), ge.Stream("cpu")
    with other.hold(LONG), cpu.hold(LONG), Graph(stream):
        inside = stream.record_event()
        for attempt in (
            inside.query,
            inside.synchronize,
            inside.future,
            stream.query,
            stream.synchronize,
            ge.cuda.synchronize,
            stream.hold().__enter__,
            lambda: cpu.wait_event(inside),
            lambda: stream.wait_stream(cpu),
            lambda: stream.wait_stream(other),
        ):
            with pytest.raises(RuntimeError, match="captur") as caught:
                attempt()
            assert not isinstance(caught.value, ge.DeviceError)


def test_a_capture_may_wait_for_work_that_is_complete(stream):
    earlier = stream.record_event()
    client.call("cuStreamSynchronize", stream)
    with Graph(stream) as graph:
        stream.wait_event(earlier)
    graph.replay()
    stream.synchronize(LONG)


def test_the_default_stream_is_left_alone_while_a_blocking_stream_captures(driver):
    default = ge.cuda.default_stream()
    with Graph(client.stream(blocking=True)):
        assert default.is_capturing()
        for attempt in (default.record_event, default.query, lambda: default.sleep(0)):
            with pytest.raises(RuntimeError, match="use another stream"):
                attempt()


@pytest.mark.parametrize("handle_seen", [False, True])
def test_events_fork_and_join_a_capture(stream, handle_seen):
    side, source, target = ge.cuda.Stream(), client.Word(), client.Word()
    copy_word = client.kernel("copy_word")
    with Graph(stream) as graph:
        fork = stream.record_event()
        assert not handle_seen or fork.cuda_event
        side.wait_event(fork)
        assert side.is_capturing()
        client.launch(copy_word, side, target.address, source.address)
        stream.wait_stream(side)
    source.host.value = 5
    graph.replay()
    fork.record(stream)
    fork.synchronize(LONG)
    assert target.host.value == 5


def test_external_events_time_each_replay(stream):
    start, end = (ge.cuda.Event(enable_timing=True, external=True) for _ in range(2))
    with Graph(stream) as graph:
        start.record(stream)
        stream.sleep(0.005)
        end.record(stream)
    with pytest.raises(ge.TimingError, match="replay"):
        start.elapsed_time(end)
    for _ in range(2):
        with stream.hold(LONG):
            graph.replay()
            assert not end.query()
            with pytest.raises(ge.NotReadyError):
                start.elapsed_time(end)
        assert start.elapsed_time(end, wait=True) == client.elapsed(start, end) >= 4.99


def test_each_replay_waits_for_an_external_events_latest_recording(stream):
    other, event = ge.cuda.Stream(), ge.cuda.Event(external=True)
    event.record(other)
    event.synchronize(LONG)
    with Graph(stream) as graph:
        stream.wait_event(event)
        stream.sleep(0)
    graph.replay()  # The first may load something, which a closed gate would block.
    with other.hold(LONG):
        event.record(other)
        graph.replay()
        assert stays_pending(stream)
    stream.synchronize(LONG)


def test_a_graph_can_be_replayed_after_its_events_are_dropped(stream):
    with Graph(stream) as graph:
        event = stream.record_event(ge.cuda.Event(external=True))
    handle = ctypes.c_void_p(event.cuda_event)
    del event
    live_objects()
    time.sleep(0.05)
    graph.replay()
    client.call("cuEventSynchronize", handle)


@standin_only
def test_a_captured_event_is_not_recycled(stream):
    stream.record_event()
    with Graph(stream):
        stream.record_event()
        before = numbers.events_created
        for _ in range(1100):  # More than the pool can hold.
            stream.record_event()
    assert numbers.events_created > before
