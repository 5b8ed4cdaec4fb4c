"""dpctl's queues and events. It has no current queue, so there is none to agree with."""

from __future__ import annotations

import sys
from typing import Any

from gpuevent.errors import UnavailableError

# A capsule keeps only a pointer to its name, so this must live for ever.
_QUEUE_CAPSULE = b"SyclQueueRef"


def _address(obj: Any, class_name: str) -> int | None:
    cls = getattr(sys.modules.get("dpctl"), class_name, None)
    return int(obj.addressof_ref()) if cls and isinstance(obj, cls) else None


def queue_address(obj: object) -> int | None:
    """The address of the `sycl::queue` in a `dpctl.SyclQueue`."""
    return _address(obj, "SyclQueue")


def event_address(obj: object) -> int | None:
    """The address of the `sycl::event` in a `dpctl.SyclEvent`."""
    return _address(obj, "SyclEvent")


def queue_at(address: int) -> Any:
    """A `dpctl.SyclQueue` with a copy of the `sycl::queue` at `address`."""
    import ctypes

    try:
        import dpctl
    except ImportError as error:
        raise UnavailableError(f"to_dpctl() needs dpctl: {error}") from error
    arguments = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(("PyCapsule_New", ctypes.pythonapi))
    return dpctl.SyclQueue(capsule(address, _QUEUE_CAPSULE, None))
