"""The recorder under AddressSanitizer and ThreadSanitizer."""

import subprocess
from pathlib import Path

import pytest

import build_native
from tests.sanitize.harness import SANITIZERS, compiler


def build(sanitizer):
    """With the flags of the core's stress, whose objects are then used again."""
    folder = build_native.BUILD / "sanitize" / sanitizer
    flags = [*SANITIZERS[sanitizer], "-O1", "-Werror", f"-I{build_native.NATIVE}"]
    flags += ["-DGEV_NO_RECYCLING"] * (sanitizer == "address")
    return build_native.build(
        folder / "profiler-stress",
        [*build_native.core_sources(), Path(__file__).with_name("stress.c")],
        objects=folder,
        flags=[*flags, "-Dcalloc=faulty_calloc", "-Dpthread_create=faulty_create"],
        link=[*SANITIZERS[sanitizer], "-ldl"],
        compiler=compiler(),
    )


@pytest.mark.sanitize
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_recorder_is_clean_under_threads_and_failing_allocations(sanitizer):
    result = subprocess.run([build(sanitizer)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr[:6000]
    assert result.stdout == "0 marks, 0 streams, 0 unmatched, busy\n"
