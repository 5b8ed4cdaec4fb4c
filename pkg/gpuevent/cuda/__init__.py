"""The CUDA devices."""

from __future__ import annotations

from gpuevent import _event, _stream
from gpuevent._functions import Functions
from gpuevent.backend import Backend
from gpuevent.errors import UnavailableError


class _Backend(Backend):
    def find_library(self) -> str:
        raise UnavailableError("this release of gpuevent has no CUDA backend")


_backend = _Backend("cuda", device_type=1)


class Event(_event.BackendEvent, backend=_backend):
    """An event on a CUDA device."""


class Stream(_stream.Stream, backend=_backend):
    """A stream on a CUDA device."""


_functions = Functions[Stream](_backend)
is_available = _backend.is_available
unavailable_reason = _backend.unavailable_reason
device_count = _backend.device_count
current_stream = _functions.current_stream
default_stream = _functions.default_stream
set_stream = _functions.set_stream
stream = _functions.stream
synchronize = _functions.synchronize
current_device = _functions.current_device
device = _functions.device
set_device = _functions.set_device
