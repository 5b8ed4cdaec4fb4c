"""Finding the installed SYCL runtime, without loading it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from gpuevent.errors import UnavailableError

BUILD_COMMAND = "python -m gpuevent.xpu build"


class Runtime(NamedTuple):
    root: str

    @property
    def library(self) -> str:
        return os.path.realpath(os.path.join(self.root, "lib", "libsycl.so"))

    @property
    def include(self) -> str:
        return os.path.join(self.root, "include")

    @property
    def _version_header(self) -> str:
        return os.path.join(self.include, "sycl", "version.hpp")

    def exists(self) -> bool:
        return os.path.isfile(self.library) and os.path.isfile(self._version_header)

    def release(self) -> str:
        """Words that change with every upgrade, even one that keeps the soname."""
        with open(self._version_header, encoding="utf-8", errors="replace") as header:
            numbers = dict(re.findall(r"#define __(\w+)_VERSION (\d+)", header.read()))
        version = ".".join(numbers.get(f"LIBSYCL_{x}", "?") for x in ("MAJOR", "MINOR", "PATCH"))
        size = os.path.getsize(self.library)
        return f"libsycl {version} of {numbers.get('SYCL_COMPILER')} ({size} bytes) in {self.root}"


def _roots() -> Iterator[str]:
    # pip and conda put the runtime beside `lib/pythonX.Y/site-packages`. That one comes first
    # because it is the one that PyTorch and dpctl load.
    for entry in sys.path:
        if os.path.basename(entry) in ("site-packages", "dist-packages"):
            yield os.path.join(entry, "..", "..", "..")
    if oneapi := os.environ.get("CMPLR_ROOT"):
        yield oneapi


def find() -> Runtime:
    """The runtime that this Python uses. Raises `UnavailableError` if there is none."""
    if sys.platform != "linux":
        raise UnavailableError("the xpu backend needs Linux")
    if chosen := os.environ.get("GPUEVENT_SYCL_ROOT"):
        runtime = Runtime(os.path.realpath(chosen))
        if runtime.exists():
            return runtime
        raise UnavailableError(
            f"GPUEVENT_SYCL_ROOT={chosen} is not a SYCL runtime: it must hold lib/libsycl.so and "
            "include/sycl"
        )
    for root in _roots():
        runtime = Runtime(os.path.realpath(root))
        if runtime.exists():
            return runtime
    raise UnavailableError(
        "no SYCL runtime is installed: run `pip install intel-sycl-rt` (PyTorch's XPU build and "
        f"dpctl bring it), then `{BUILD_COMMAND}`"
    )


def refuse_another(runtime: Runtime) -> None:
    """Raise if the process has loaded another runtime: two cannot share a queue or an event."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            found = re.findall(rb" (/.*/libsycl\.so[.\d]*(?: \(deleted\))?)$", maps.read(), re.M)
    except OSError:
        return  # Each foreign queue and event is still checked when it is wrapped.
    for path in map(os.fsdecode, set(found)):
        if path.endswith(" (deleted)"):
            raise UnavailableError(f"this process uses the SYCL runtime {path}: restart it")
        folder = os.path.dirname(path)
        if not os.path.samefile(folder, os.path.dirname(runtime.library)):
            raise UnavailableError(
                f"this process has loaded the SYCL runtime {path}, but gpuevent uses the one in "
                f"{runtime.root}: set GPUEVENT_SYCL_ROOT={os.path.dirname(folder)} and run "
                f"`{BUILD_COMMAND}`"
            )
