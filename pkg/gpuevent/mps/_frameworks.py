"""Beside PyTorch the default stream is its queue, and timing any other queue is warned of."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from gpuevent._native import check, ffi, lib, text
from gpuevent._stream import Stream
from gpuevent._stream_state import StreamState
from gpuevent.errors import UnavailableError
from gpuevent.mps._library import MetalLibrary, warn

_NOT_ON_IT = {
    "torch": "PyTorch's work is not on this stream, so these events do not time it: PyTorch has "
    "one queue, which is gpuevent.mps.default_stream() once torch is imported",
    "mlx.core": "MLX's work is on a queue that gpuevent cannot reach, so these events do not time "
    "it: use gpuevent.bench with a function that returns its arrays",
}


def _has_metal(module: Any, *path: str) -> bool | None:
    """What the framework's own `is_available()` says. None until it has been imported that far."""
    for name in (*path, "is_available"):
        module = getattr(module, name, None)
    return None if module is None else bool(module())


class Frameworks:
    def __init__(self, backend: MetalLibrary) -> None:
        self._backend = backend
        self._lock = threading.RLock()
        self._torch_has_metal: bool | None = None
        self._torch_stream: Stream | None = None
        self.synchronizes = False  # PyTorch's queue can be followed only by waiting for it.
        self._warned: set[str] = set()

    def torch_stream(self) -> Stream | None:
        """PyTorch's queue, if it has been imported and has one. Never imports it."""
        if self._torch_has_metal is None and "torch" in sys.modules:
            with self._lock:
                if self._torch_has_metal is None:
                    self._look_at(sys.modules["torch"])
        return self._torch_stream

    def _look_at(self, torch: Any) -> None:
        has_metal = _has_metal(torch, "backends", "mps")
        problem = self._attach(torch) if has_metal else None
        self._torch_has_metal = has_metal
        if problem:
            warn(f"the queue of PyTorch {torch.__version__} is out of reach, since {problem}")

    def _attach(self, torch: Any) -> str | None:
        backend = self._backend
        library = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.dylib")
        queue = ffi.new("uintptr_t *")
        check(lib.gev_device_count(backend._require()))  # No device, or a fork, is not its fault.
        try:
            self.synchronizes = bool(backend.call("attach_torch", os.fsencode(library), queue))
        except UnavailableError as error:
            return f"{error}: call torch.mps.synchronize() before each record and wait"
        reason = text(lib.gev_error_message())
        index = backend.call("queue_device", queue[0])
        state = StreamState(backend, index, lib.GEV_STREAM_FOREIGN, address=queue[0])
        if index not in backend._defaults:  # Or the id 0 has gone to a queue of ours.
            state.id, state.triple = 0, (0, *state.triple[1:])
        cls = backend.stream_class
        self._torch_stream = cls.__new__(cls)._attach(state.register())
        if self.synchronizes:
            return f"{reason}: each record synchronizes with PyTorch and uses the host's clock"
        return None

    def from_torch(self, obj: Any) -> Stream | None:
        """Our stream for `obj`, if that is a `torch.Stream` on mps."""
        kind = getattr(sys.modules.get("torch"), "Stream", ())
        if not isinstance(obj, kind) or obj.device.type != "mps":
            return None
        if obj.stream_id:
            raise ValueError(f"only PyTorch's default MPS stream can be followed, not {obj!r}")
        stream = self.torch_stream()
        if stream is None:
            raise UnavailableError("the queue of this PyTorch is out of reach")
        return stream

    def warn_if_elsewhere(self, stream: Stream) -> None:
        theirs = self.torch_stream()
        if self._torch_has_metal and not (theirs and theirs._state is stream._state):
            self._warn_once("torch")
        if "mlx.core" in sys.modules and _has_metal(sys.modules["mlx.core"], "metal"):
            self._warn_once("mlx.core")

    def _warn_once(self, framework: str) -> None:
        if framework not in self._warned:
            self._warned.add(framework)
            warn(_NOT_ON_IT[framework])
