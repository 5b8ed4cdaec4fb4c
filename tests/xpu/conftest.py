import ctypes
import os
import subprocess
from pathlib import Path

import pytest

import build_native
import gpuevent as ge
from gpuevent.xpu import _build, _runtime


@pytest.fixture
def stream(need):
    need("xpu")
    return ge.xpu.Stream()


@pytest.fixture
def dpctl(need):
    need("xpu")
    return pytest.importorskip("dpctl")


@pytest.fixture
def new_queue(dpctl, stream):
    """Makes a dpctl queue on xpu:0, with the given properties."""
    device = stream.to_dpctl().sycl_device
    return lambda *properties: dpctl.SyclQueue(device, property=properties)


@pytest.fixture(scope="session")
def client(need):
    """client.cpp, loaded."""
    need("xpu")
    source, runtime = Path(__file__).with_name("client.cpp"), _runtime.find()
    library = build_native.BUILD / "xpu" / "client.so"
    newest = max(source.stat().st_mtime, _build.current_library(runtime).stat().st_mtime)
    if not library.exists() or library.stat().st_mtime < newest:
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")  # Another worker may be loading it.
        subprocess.run([*_build.command(runtime, source, partial), "-O0"], check=True)
        partial.replace(library)
    loaded = ctypes.CDLL(str(library))
    loaded.rethrowing_queue.restype = ctypes.c_size_t
    loaded.aborted_event.restype = ctypes.c_size_t
    loaded.begin_capture.restype = ctypes.c_void_p
    loaded.end_capture.argtypes = [ctypes.c_void_p]
    return loaded
