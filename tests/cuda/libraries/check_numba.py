import _numba_cuda_redirector  # noqa: F401  Makes numba.cuda NVIDIA's, even if no .pth file has.
from numba import cuda

import gpuevent as ge
from tests.cuda.support import stays_pending
from tests.support import LONG


def test_a_numba_stream_is_taken_wherever_ours_is(driver):
    theirs, event = cuda.stream(), ge.cuda.Event()
    ours = ge.Stream.from_external(theirs)
    with ge.stream(theirs), ours.hold(LONG):
        event.record()
        assert stays_pending(event)
    theirs.synchronize()
    assert event.query()


def test_numba_can_use_our_stream(driver):
    ours, event = ge.cuda.Stream(cuda.get_current_device().id), cuda.event()
    with ours.hold(LONG):
        event.record(cuda.external_stream(ours.cuda_stream))
        assert not event.query()
    ours.synchronize(LONG)
    assert event.query()


def test_numbas_default_stream_is_ours(driver):
    ours = ge.cuda.default_stream(cuda.get_current_device().id)
    assert ge.Stream.from_external(cuda.default_stream()) == ours
