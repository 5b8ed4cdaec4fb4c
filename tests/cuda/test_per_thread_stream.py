"""Stream handle 2, which means another stream in each thread."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuevent as ge
from tests.cuda.support import stays_pending
from tests.support import LONG, boom, eventually

pytestmark = pytest.mark.usefixtures("driver")


def in_new_thread(function, *args):
    """Returns once the thread is wholly gone, so that the next is likely to get its identifier."""
    with ThreadPoolExecutor(1) as pool:
        thread, outcome = (
            pool.submit(threading.get_native_id).result(),
            pool.submit(function, *args),
        )
    assert eventually(lambda: not os.path.exists(f"/proc/self/task/{thread}"))
    return outcome.result()


def test_the_per_thread_default_stream_can_be_used():
    stream = ge.cuda.ExternalStream(2)
    with stream.hold(LONG):
        event = stream.record_event()
        assert stays_pending(event)
    event.future().result(LONG)


def test_one_threads_default_stream_does_not_hold_up_anothers():
    mine, cpu = ge.cuda.ExternalStream(2), ge.Stream("cpu")
    with cpu.hold(LONG):
        task = cpu.submit(lambda: ge.cuda.ExternalStream(2).record_event().synchronize(LONG))
        mine.wait_stream(cpu)
    task.result(LONG)
    assert ge.cuda.ExternalStream(2) == mine


@pytest.mark.parametrize(
    "use",
    [
        lambda stream: stream.query(),
        lambda stream: stream.synchronize(LONG),
        lambda stream: stream.record_event(),
        lambda stream: stream.record_event(ge.cuda.Event(interprocess=True)),
        lambda stream: stream.wait_stream(ge.cuda.Stream()),
        lambda stream: ge.cuda.Stream().wait_stream(stream),
        lambda stream: stream.sleep(0),
        lambda stream: stream.hold(LONG).__enter__(),
        lambda stream: stream.is_capturing(),
    ],
)
def test_another_thread_is_refused_and_not_given_its_own_stream(use):
    with pytest.raises(RuntimeError, match="another thread"):
        in_new_thread(use, ge.cuda.ExternalStream(2))


def test_any_thread_may_wait_for_its_events():
    stream = ge.cuda.ExternalStream(2)
    with stream.hold(LONG):
        event = stream.record_event()
        assert not in_new_thread(event.query)
    in_new_thread(event.synchronize, LONG)


def test_a_new_thread_does_not_inherit_the_stream_of_one_that_has_ended():
    streams = [in_new_thread(ge.cuda.ExternalStream, 2) for _ in range(20)]
    assert len(set(streams)) == 20


def test_a_device_wide_wait_does_not_put_one_threads_work_ahead_of_anothers():
    mine, cpu = ge.cuda.ExternalStream(2), ge.Stream("cpu")

    def wait_behind_work_of_its_own():
        ge.cuda.ExternalStream(2).wait_stream(cpu)
        ge.cuda.synchronize(timeout=0.01)

    with cpu.hold(2 * LONG):
        with pytest.raises(TimeoutError):
            in_new_thread(wait_behind_work_of_its_own)
        with mine.hold(LONG):
            future = mine.record_event().future()
        future.result(LONG / 2)
    ge.cuda.synchronize(timeout=LONG)


def test_a_device_wide_wait_covers_another_threads_work_and_failures():
    mine, cpu = ge.cuda.ExternalStream(2), ge.Stream("cpu")
    with mine.hold(LONG), pytest.raises(TimeoutError):
        in_new_thread(ge.cuda.synchronize, None, 0.02)
    with cpu.hold(LONG):
        cpu.submit(boom)
        mine.wait_stream(cpu)
    with pytest.raises(ge.DeviceError, match="boom"):
        in_new_thread(ge.cuda.synchronize, None, LONG)
    mine.synchronize(LONG)
