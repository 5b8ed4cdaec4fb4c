"""Builds and loads the stand-in driver, and reads its counts and sets its switches."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "doubles" / "cuda"


def nvidia_file(pattern):
    """A file from one of NVIDIA's wheels, or None."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else []
    return max((path for root in roots for path in Path(root).glob(pattern)), default=None)


def include_dir():
    header = nvidia_file("cu13/include/cuda.h")
    return header.parent if header else None


def compile_library(sources, target, *flags):
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(f".{os.getpid()}")  # Test workers may build at the same time.
    command = [os.environ.get("CC", "cc"), "-std=c11", "-O2", "-g", "-Wall", "-Wextra", "-Werror"]
    command += ["-shared", "-fPIC", "-pthread", "-isystem", include_dir(), *sources]
    command += [f"-Wl,-soname,{target.name}", "-Wl,-Bsymbolic", *flags, "-o", partial]
    subprocess.run(command, check=True)
    partial.replace(target)


def sources():
    return sorted((HERE / "driver").glob("*.c"))


@functools.cache
def build():
    """The path of libcuda.so.1, alone in its folder."""
    text = b"".join(path.read_bytes() for path in sorted((HERE / "driver").iterdir()))
    target = BUILD / hashlib.sha256(text).hexdigest()[:12] / "libcuda.so.1"
    if not target.exists():
        compile_library(sources(), target)
    return target


def install():
    """Makes the stand-in the driver of this process and of those that it starts."""
    ctypes.CDLL(str(build()))  # From now on, every dlopen of its name finds it.
    folders = [str(build().parent), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(folders)


@functools.cache
def load():
    """The driver under test: the stand-in if that is installed, or else the machine's own."""
    return ctypes.CDLL("libcuda.so.1")


def is_standin():
    return hasattr(load(), "standin_number")


def switches(**values):
    """The environment variables that set the stand-in's numbers in a new process."""
    return {f"STANDIN_CUDA_{name.upper()}": str(value) for name, value in values.items()}


@contextlib.contextmanager
def switched(name, value):
    before = getattr(numbers, name)
    setattr(numbers, name, value)
    try:
        yield
    finally:
        setattr(numbers, name, before)


class Numbers:
    """The fields of `Numbers` in driver/standin.h, to read and to set."""

    def __getattr__(self, name):
        return self._access(name, -1)

    def __setattr__(self, name, value):
        self._access(name, value)

    @staticmethod
    def _access(name, value):
        function = load().standin_number
        function.restype, function.argtypes = ctypes.c_long, [ctypes.c_char_p, ctypes.c_long]
        result = function(name.encode(), value)
        if result < 0:
            raise AttributeError(name)
        return result


numbers = Numbers()
