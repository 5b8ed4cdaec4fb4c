"""The backend, the core and the double under sanitizers, leaving no object alive."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

from tests.doubles.metal import build, double

pytestmark = pytest.mark.sanitize

HERE = Path(__file__).parent
FOLDERS = [build.NATIVE / name for name in ("core", "cpu", "metal")] + [build.HERE / "src"]


@functools.cache
def program(sanitizer):
    def make(folder):
        files = [path for each in FOLDERS for path in build.sources(each)]
        files += [HERE / "stress.m", build.HERE / "src" / "libtorch_mps.mm"]
        options = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-O0", "-rdynamic"]
        build.compile_for_linux(folder / "stress", f"-I{build.NATIVE / 'core'}", *options, *files)
        # The Objective-C runtime never frees its tables.
        (folder / "leaks").write_text("leak:libobjc\n")

    if build.missing():
        pytest.skip(build.missing())
    return build.cached(sanitizer.partition(",")[0], [build.NATIVE, build.HERE, HERE], make)


def stress(sanitizer, *arguments, **switches):
    folder = program(sanitizer)
    environment = os.environ | {
        "METAL_DOUBLE": double.spell(switches | {"wait_limit_ms": 600_000}),
        "LSAN_OPTIONS": f"suppressions={folder / 'leaks'}:print_suppressions=0",
    }
    environment.pop("LD_PRELOAD", None)
    command = [folder / "stress", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["plain", "worst"])
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_random_use_is_clean(sanitizer, mode):
    done = stress(sanitizer, "1000", **double.MODES[mode])
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout.split()[0]) > 4000


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("fault", "words"), [("leak", "all_gone"), ("race", "data race")])
def test_a_planted_fault_is_caught(fault, words):
    done = stress("thread", "5", fault)
    assert done.returncode != 0 and words in done.stderr
