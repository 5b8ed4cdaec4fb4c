import copy
import gc
import pickle

import pytest

import gpuevent as ge
from tests.support import LONG, eventually, no_leaks

one_mode = pytest.mark.one_mode


@one_mode
def test_an_event_is_of_its_devices_subclass(device):
    event = ge.Event(device)
    assert isinstance(event, ge.Event) and type(event) is not ge.Event
    with ge.device(device):
        assert type(ge.Event()) is type(event)


@one_mode
def test_an_event_never_recorded_is_complete(device, stream):
    event = ge.Event(device)
    assert (event.device, event.event_id, event.clock) == (None, 0, None)
    assert event.query() is True
    event.synchronize(timeout=0)
    assert event.future().done()
    stream.wait_event(event)
    stream.synchronize(LONG)


@one_mode
def test_the_first_record_fixes_the_device_and_the_id(device, stream, other):
    events = [stream.record_event() for _ in range(20)]
    ids = [event.event_id for event in events]
    assert len(set(ids)) == 20 and 0 not in ids
    events[0].record(other)
    assert (events[0].device, events[0].event_id) == (device, ids[0])


@pytest.mark.parametrize("blocking", [False, True])
def test_an_event_completes_after_the_work_before_it(device, stream, blocking):
    event = ge.Event(device, blocking=blocking)
    with stream.hold():
        event.record(stream)
        assert event.query() is False
    event.synchronize(LONG)
    assert event.query() is True


def test_polling_alone_sees_completion(stream):
    with stream.hold():
        event = stream.record_event()
    assert eventually(event.query)


def test_an_event_does_not_wait_for_later_work(stream):
    event = stream.record_event()
    with stream.hold(LONG):
        event.synchronize(LONG / 2)


def test_an_event_is_still_good_after_a_timeout(stream):
    with stream.hold():
        event = stream.record_event()
        with pytest.raises(TimeoutError, match=r"0\.05"):
            event.synchronize(timeout=0.05)
        with pytest.raises(TimeoutError):
            event.synchronize(timeout=0)
    event.synchronize(LONG)


@one_mode
def test_record_takes_the_current_stream(device, stream):
    event = ge.Event(device)
    with stream, stream.hold():
        event.record()
        assert not event.query()
    event.synchronize(LONG)


def test_recording_again_replaces_the_recording(stream, other):
    event = stream.record_event()
    event.synchronize(LONG)
    with stream.hold():
        event.record(stream)
        assert not event.query()
        event.record(other)
        event.synchronize(LONG)


def test_recording_again_does_not_move_a_wait(device, stream, other):
    with stream.hold():
        event = stream.record_event()
        event.wait(other)
        future = event.future()
        event.record(ge.Stream(device))
        event.synchronize(LONG)
        with pytest.raises(TimeoutError):
            other.synchronize(0.02)
        assert not future.done()
    other.synchronize(LONG)
    future.result(LONG)


def test_a_recycled_event_does_not_show_its_old_state(stream):
    for _ in range(10):
        stream.record_event().synchronize(LONG)
        with stream.hold():
            assert not stream.record_event().query()


def test_objects_may_be_dropped_in_any_order(device):
    with no_leaks():
        first, second = ge.Stream(device), ge.Stream(device)
        with first.hold():
            second.wait_event(first.record_event())
            last = second.record_event()
            del first, second
            gc.collect()
            assert not last.query()
        last.synchronize(LONG)
        del last


@one_mode
def test_an_event_stays_on_its_type_of_device(device, stream, host):
    if device.type == "cpu":
        assert ge.Event(device).record(host) is None
        return
    with pytest.raises(RuntimeError, match=f"{device.type} event .* cpu:0"):
        ge.Event(device).record(host)
    with pytest.raises(RuntimeError, match=f"cpu event .* {device}"):
        ge.Event("cpu").record(stream)


@one_mode
@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_ordinary_events_and_streams_refuse_copying(device, stream, duplicate):
    with pytest.raises(TypeError, match="interprocess=True"):
        duplicate(ge.Event(device))
    with pytest.raises(TypeError, match="stream"):
        duplicate(stream)


@one_mode
def test_users_may_subclass(device, stream):
    for base, arguments in (ge.Event, [device]), (type(ge.Event(device)), []):

        class Named(base):
            def __init__(self, name, *arguments):
                super().__init__(*arguments, enable_timing=True)
                self.name = name

        event = Named("mine", *arguments)
        assert stream.record_event(event) is event
        assert (type(event), event.name) == (Named, "mine")
        assert event.elapsed_time(event, wait=True) == 0


def test_wait_all_and_wait_any_take_a_mix_of_backends(stream, host):
    with stream.hold():
        with host.hold():
            events = [stream.record_event(), host.record_event()]
            with pytest.raises(TimeoutError):
                ge.wait_any(events, timeout=0.01)
        assert ge.wait_any(iter(events), LONG) is events[1]
        with pytest.raises(TimeoutError, match="index 0"):
            ge.wait_all(events, timeout=0.01)
    ge.wait_all(iter(events), LONG)
    assert all(event.query() for event in events)
