"""Building the backend from the sources in the package, and telling whether a build is current."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuevent.backend import get_include
from gpuevent.errors import UnavailableError
from gpuevent.xpu._runtime import BUILD_COMMAND, Runtime

SOURCES = Path(get_include()).with_name("xpu")
_LIBRARY = "libgpuevent_xpu.so"
_RECORD = "built.json"


def folder() -> Path:
    """One for each installation. Not in the package, which may be read-only, and from which pip
    would not remove it."""
    if chosen := os.environ.get("GPUEVENT_XPU_BUILD_DIR"):
        return Path(chosen).absolute()
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    installation = os.fsencode(f"{os.path.realpath(sys.prefix)}\0{SOURCES.resolve()}")
    return Path(cache, "gpuevent", f"xpu-{hashlib.sha256(installation).hexdigest()[:16]}")


def _digest(*paths: Path) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def _inputs(runtime: Runtime) -> dict[str, str]:
    sources = [*sorted(SOURCES.glob("*.[ch]*")), *sorted(Path(get_include()).glob("*.h"))]
    return {"sources": _digest(*sources), "runtime": runtime.release()}


def current_library(runtime: Runtime) -> Path:
    """The built library. Raises `UnavailableError` if there is none for these sources and this
    runtime."""
    library, now = folder() / _LIBRARY, _inputs(runtime)
    try:
        built = dict(json.loads((folder() / _RECORD).read_bytes()))
        whole = built["library"] == _digest(library)  # Loading a truncated one would crash.
    except FileNotFoundError:
        problem = f"has not been built for the SYCL runtime in {runtime.root}"
    except (OSError, ValueError, TypeError, KeyError) as error:
        problem = f"in {folder()} cannot be read ({error!r})"
    else:
        if not whole:
            problem = f"in {folder()} is damaged"
        elif built.get("sources") != now["sources"]:
            problem = "was built from another release of gpuevent"
        elif built.get("runtime") != now["runtime"]:
            problem = f"was built for {built.get('runtime')}, but the runtime is {now['runtime']}"
        else:
            return library
    raise UnavailableError(f"the backend {problem}: run `{BUILD_COMMAND}`")


def command(runtime: Runtime, source: Path, output: Path) -> list[str]:
    """What compiles host-only SYCL code into a shared library."""
    lib = os.path.dirname(runtime.library)
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++17", "-O2", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"),
        *("-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING", f"-I{get_include()}", f"-I{SOURCES}"),
        *("-isystem", runtime.include),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
        *(str(source), "-o", str(output), f"-L{lib}", "-lsycl", "-ldl"),
        # An RPATH, unlike a RUNPATH, also serves those of the runtime's libraries that have none.
        *("-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", lib),
        *shlex.split(os.environ.get("LDFLAGS", "")),
    ]


def _compile(arguments: list[str], log: Path) -> None:
    try:
        result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except FileNotFoundError:
        raise UnavailableError(
            f"there is no C++ compiler {arguments[0]!r}: install g++, or name another in CXX"
        ) from None
    log.write_bytes(os.fsencode(shlex.join(arguments)) + b"\n" + result.stdout)
    if result.returncode:
        lines = result.stdout.decode(errors="replace").splitlines()
        first = next((line for line in lines if "error" in line), f"status {result.returncode}")
        raise UnavailableError(f"the compiler failed ({first}); all that it said is in {log}")


def build(runtime: Runtime) -> Path:
    """Compile the backend, and replace an earlier build only if that succeeds."""
    target, inputs = folder(), _inputs(runtime)
    try:
        target.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=target)
    except OSError as error:
        raise UnavailableError(
            f"cannot write to {target} ({error.strerror}): set GPUEVENT_XPU_BUILD_DIR to a folder "
            "that you can write to"
        ) from None
    with scratch:
        unit, library, record = (Path(scratch.name, x) for x in ("all.cpp", _LIBRARY, _RECORD))
        # As one unit, because nearly all of the time goes into reading SYCL's headers.
        unit.write_text("".join(f'#include "{x.name}"\n' for x in sorted(SOURCES.glob("*.cpp"))))
        _compile(command(runtime, unit, library), target / "build.log")
        record.write_text(json.dumps({**inputs, "library": _digest(library)}))
        # Moved into place: a process that has the old library loaded must not see it change.
        library.replace(target / _LIBRARY)
        record.replace(target / _RECORD)
    return target / _LIBRARY
