"""Puts the real CuPy, and PyTorch's real CUDA build, on the stand-in driver."""

import ctypes
import functools
import os
import re
import subprocess
from ctypes import byref, c_int, c_ssize_t, c_uint, c_void_p, py_object
from pathlib import Path

from tests.doubles.cuda import standin

SOURCE = Path(__file__).with_name("cudart.c")
NVIDIA_LIBRARY = re.compile(r"\[(lib(?:cu|nccl|nv)(?!da\.so)[^]]*)\]")
NVIDIA_SYMBOL = re.compile(r"(?:__cuda|cuda|cu[A-Z]|cusparseLt|nccl|nvshmem)\w*")
_callbacks = []


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def libraries_for_torch(torch_dir):
    """A folder with every NVIDIA library that PyTorch links to.

    One library answers to all the names. What the stand-ins lack returns "not supported".
    """
    driver = standin.build()
    folder = driver.parent.with_name(f"{driver.parent.name}-torch")
    binaries = sorted(Path(torch_dir, "lib").glob("*.so"))
    names = set(NVIDIA_LIBRARY.findall(_output("readelf", "-d", *binaries)))
    defined = set(re.findall(r" T (\w+)", _output("nm", "-D", driver)))
    wanted = re.findall(r" U (\w+)(?:@(\S+))?", _output("nm", "-Du", *binaries))
    missing = {
        name: version
        for name, version in wanted
        if version in names or (name not in defined and NVIDIA_SYMBOL.fullmatch(name))
    }
    folder.mkdir(exist_ok=True)
    rest = folder / "unsupported.c"
    rest.write_text(
        "int unsupported(const char *);\n"
        + "".join(
            f'__attribute__((weak)) int {name}(void) {{ return unsupported("{name}"); }}\n'
            for name in missing
        )
    )
    versions = folder / "versions.map"
    versions.write_text(
        "".join(
            f"{version} {{ {' '.join(f'{n};' for n in missing if missing[n] == version)} }};\n"
            for version in set(missing.values()) - {""}
        )
    )
    flags = [driver, f"-Wl,--version-script={versions}"]
    standin.compile_library([SOURCE, rest], folder / "libcudart.so.13", *flags)
    for name in names - {"libcudart.so.13"}:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to("libcudart.so.13")
    return folder


@functools.cache
def _runtime():
    path = standin.BUILD / f"runtime-{os.getpid()}" / "libstandin_cudart.so"
    standin.compile_library([SOURCE], path, standin.build())
    library = ctypes.CDLL(str(path))
    path.unlink()
    path.parent.rmdir()
    return library


def _call(name, *args):
    result = getattr(_runtime(), name)(*args)
    assert result in (0, 600), f"{name} failed with {result}"
    return result


def _get(kind, name, *args):
    value = kind()
    _call(name, byref(value), *args)
    return value.value


def _void(name):
    return lambda *handles: _call(name, *map(c_void_p, handles)) or None


# CuPy's name: result, parameters, implementation.
_CUPY = {
    "getDevice": (c_int, [], lambda: _get(c_int, "cudaGetDevice")),
    "getDeviceCount": (c_int, [], lambda: _get(c_int, "cudaGetDeviceCount")),
    "setDevice": (py_object, [c_int], _void("cudaSetDevice")),
    "streamCreateWithPriority": (
        c_ssize_t,
        [c_uint, c_int],
        lambda *args: _get(c_ssize_t, "cudaStreamCreateWithPriority", *args),
    ),
    "streamDestroy": (py_object, [c_ssize_t], _void("cudaStreamDestroy")),
    "streamSynchronize": (py_object, [c_ssize_t], _void("cudaStreamSynchronize")),
    "eventCreateWithFlags": (
        c_ssize_t,
        [c_uint],
        lambda flags: _get(c_ssize_t, "cudaEventCreateWithFlags", flags),
    ),
    "eventDestroy": (py_object, [c_ssize_t], _void("cudaEventDestroy")),
    "eventRecord": (py_object, [c_ssize_t] * 2, _void("cudaEventRecord")),
    "eventQuery": (py_object, [c_ssize_t], lambda event: _call("cudaEventQuery", c_void_p(event))),
}


def import_cupy():
    """Imports CuPy with its calls to the runtime, which it links statically, sent to ours.

    CuPy's Cython modules reach the runtime through one table of function pointers, and copy them
    when they are imported.
    """
    from cupy_backends.cuda.api import runtime

    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    set_pointer.argtypes = [py_object, c_void_p]
    for name, (result, parameters, function) in _CUPY.items():
        # Cython adds a last parameter of its own.
        signature = ctypes.PYFUNCTYPE(result, *parameters, c_int)
        _callbacks.append(signature(lambda *args, function=function: function(*args[:-1])))
        set_pointer(runtime.__pyx_capi__[name], _callbacks[-1])
        setattr(runtime, name, function)
    import cupy

    return cupy
