"""PyTorch's current device, streams and events, for `torch.cuda` or `torch.xpu`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from gpuevent import _stream_state
from gpuevent._stream import Stream
from gpuevent.backend import Backend
from gpuevent.errors import UnavailableError


class Torch:
    """The `Framework` for PyTorch's module of the same name as `backend`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._module_name = f"torch.{backend.name}"
        # Streams of PyTorch's own pools, by id triple. There are few, and none is ever destroyed.
        self._pooled: dict[tuple[int, int, int], Stream] = {}

    @property
    def _module(self) -> Any:
        return sys.modules[self._module_name]

    def _native(self, name: str) -> Any:
        return getattr(sys.modules["torch"]._C, f"_{self._backend.name}_{name}")

    # The public functions cost several times as much. PyTorch's compiler calls these too.
    @functools.cached_property
    def _get_device(self) -> Callable[[], int]:
        return self._native("getDevice")  # type: ignore[no-any-return]

    @functools.cached_property
    def _get_triple(self) -> Callable[[int], tuple[int, int, int]]:
        return self._native("getCurrentStream")  # type: ignore[no-any-return]

    @functools.cached_property
    def _get_address(self) -> Callable[[int], int]:
        return self._native("getCurrentRawStream")  # type: ignore[no-any-return]

    @functools.cached_property
    def _same_vendor(self) -> bool:
        """PyTorch for AMD calls its devices "cuda" too."""
        return not getattr(sys.modules["torch"].version, "hip", None)

    def active(self) -> bool:
        module = sys.modules.get(self._module_name)
        if module is None:
            return False
        initialized = getattr(module, "is_initialized", None)  # It may be half imported.
        return initialized is not None and initialized() and self._same_vendor

    def current_device(self) -> int:
        return self._get_device()

    def set_device(self, index: int) -> Callable[[], None]:
        module, before = self._module, self._get_device()
        module.set_device(index)
        # Unlike set_device, this makes no context on a device that was never used.
        return functools.partial(module._maybe_exchange_device, before)

    def current_stream(self, index: int | None) -> Stream:
        if index is None:
            index = self._get_device()
        triple = self._get_triple(index)
        stream = self._pooled.get(triple)
        if stream is None:
            address = self._get_address(index)
            owner = None if triple[0] == address else self._module.current_stream(index)
            stream = self._wrap(triple, address, owner)
        return stream

    def _wrap(self, triple: tuple[int, int, int], address: int, owner: object) -> Stream:
        state = _stream_state.by_address(self._backend, triple[1], address, owner)
        stream = Stream.__new__(Stream)._attach(state)
        if not address or triple[0] != address:  # An external stream's id is its address.
            self._pooled[triple] = stream
        return stream

    def set_stream(self, stream: Stream, block: bool) -> Callable[[], None]:
        module, index = self._module, stream.device_index
        theirs = self.to_torch(stream)
        device_before, before = self._get_device(), module.current_stream(index)
        module.set_stream(theirs)  # This sets the device as well.

        def undo() -> None:
            module.set_stream(before)
            module._maybe_exchange_device(device_before)

        return undo

    def to_torch(self, stream: Stream) -> Any:
        """The same stream as PyTorch's. The result keeps `stream` alive."""
        name = self._backend.name
        try:
            import torch
        except ImportError as error:
            raise UnavailableError(f"to_torch() needs PyTorch: {error}") from error
        module = self._module
        if not (module.is_initialized() or module.is_available()) or not self._same_vendor:
            raise UnavailableError(f"PyTorch {torch.__version__} cannot use this {name} device")
        # Made from its address, one of PyTorch's own would not equal the original.
        if isinstance(stream._state.owner, module.Stream):
            return stream._state.owner
        wrap = getattr(module, "get_stream_from_external", None) or module.ExternalStream
        theirs = wrap(stream.native_handle, stream.device_index)
        theirs._gpuevent_stream = stream
        return theirs

    def _is(self, obj: object, class_name: str) -> bool:
        """Whether `obj` is of that class in our module, or of the generic one on our device."""
        module = sys.modules.get(self._module_name)
        if isinstance(obj, getattr(module, class_name, ())):
            return self._same_vendor
        generic = getattr(sys.modules.get("torch"), class_name, ())
        kind = getattr(obj.device, "type", None) if isinstance(obj, generic) else None  # type: ignore[attr-defined]
        return kind == self._backend.name and self._same_vendor

    def foreign_stream(self, obj: Any) -> tuple[int, int] | None:
        """The device index and address of a PyTorch stream."""
        if not self._is(obj, "Stream"):
            return None
        triple = stream_id, index, device_type = obj.stream_id, obj.device_index, obj.device_type
        if triple in self._pooled:
            return index, self._pooled[triple]._state.address
        own = self._module.Stream(stream_id=stream_id, device_index=index, device_type=device_type)
        address: int = own._as_parameter_.value or 0
        if stream_id != address:
            self._wrap(triple, address, own)
        return index, address

    def is_event(self, obj: object) -> bool:
        return self._is(obj, "Event")

    def locate_event(self, event: Any) -> tuple[int, int] | None:
        """The device index and address of a PyTorch event, which it has once it is recorded."""
        own = isinstance(event, self._module.Event)
        address = event._as_parameter_.value if own else event.event_id
        return (event.device.index, address) if address else None
