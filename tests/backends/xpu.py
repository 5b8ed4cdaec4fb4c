"""The real SYCL runtime on Intel's CPU device, with the backend built as a user builds it."""

import os
import shutil
import sys
from unittest import mock

import build_native
import gpuevent as ge
from gpuevent.xpu import _build, _runtime
from tests.backends import _runtimes

DEVICE = "xpu"
STRICT = "-Wall -Wextra -Werror"


def applies():
    return sys.platform == "linux"


def prepare():
    try:
        runtime = _runtime.find()
    except ge.UnavailableError:
        return "needs `pip install intel-sycl-rt`"
    if not shutil.which("c++"):
        return "needs a C++ compiler"
    if obstacle := _runtimes.intel():
        return obstacle
    os.environ["GPUEVENT_XPU_ALLOW_CPU"] = "1"
    os.environ["GPUEVENT_XPU_BUILD_DIR"] = str(build_native.BUILD / "xpu")
    try:
        _build.current_library(runtime)
    except ge.UnavailableError:
        with mock.patch.dict(os.environ, CXXFLAGS=STRICT):
            _build.build(runtime)
    return None
