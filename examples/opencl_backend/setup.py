"""The native library is built as if it were an extension module, but is never imported."""

from setuptools import Extension, setup

import gpuevent

library = Extension(
    "gpuevent_opencl._library",
    ["backend.c"],
    include_dirs=[gpuevent.get_include()],
    libraries=["OpenCL"],
    extra_compile_args=["-fvisibility=hidden", "-Wall", "-Wextra"],
)
setup(ext_modules=[library])
