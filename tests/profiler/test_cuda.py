"""What only CUDA has: NVTX ranges, and graph captures to keep out of."""

import sys
import time
from pathlib import Path

import pytest

import build_native
import gpuevent as ge
from gpuevent.profiler import profile, span
from tests.doubles.cuda import standin
from tests.doubles.cuda.client import Graph
from tests.profiler.reading import Trace
from tests.support import LONG, output_of, run_python

__test__ = sys.platform == "linux"

SPANS = """
    import gpuevent as ge
    from gpuevent.profiler import profile, span
    with ge.device("cuda"):
        with span("not profiled"): pass
        with profile(), span("outer %s é"), span("inner"), span("cpu", stream=ge.Stream("cpu")):
            pass
"""


@pytest.fixture(autouse=True)
def _cuda(need):
    need("cuda")


def test_spans_on_cuda_reach_a_tool_as_nvtx_ranges():
    pytest.importorskip("nvtx")
    header = standin.nvidia_file("*/include/nvtx3/nvToolsExt.h")
    if not header:
        pytest.skip("nvidia-nvtx is not installed")
    folder, source = build_native.BUILD / "nvtx", Path(__file__).with_name("nvtx_tool.c")
    flags = ["-isystem", str(header.parents[1]), "-Werror"]
    tool = build_native.build(folder / "tool.so", [source], objects=folder, flags=flags)
    assert output_of(SPANS, env={"NVTX_INJECTION64_PATH": tool}).splitlines() == [
        "start gpuevent: outer %s é",
        "start gpuevent: inner",
        "end gpuevent: inner",
        "end gpuevent: outer %s é",
    ]


def test_under_a_tool_the_missing_package_is_named_once():
    code = "\n    import sys; sys.modules['nvtx'] = None" + SPANS
    result = run_python(code, env={"NVTX_INJECTION64_PATH": "tool.so"})
    assert result.returncode == 0 and result.stderr.count("pip install nvtx") == 1


@pytest.mark.parametrize("waits", [False, True])
def test_a_capture_survives_spans_inside_it_and_the_writer_beside_it(path, waits):
    stream, other = ge.cuda.Stream(), ge.cuda.Stream()
    with profile(trace=path, wait_until_completed=waits):
        with span("before", stream=other):
            other.sleep(0.05)
        with Graph(stream) as graph, span("captured", stream=stream):
            stream.record_event()
            time.sleep(0.2)
        with span("replay", stream=stream):
            graph.replay()
        stream.synchronize(LONG)
    trace = Trace(path)
    assert [each.name for each in trace.device(cat="span")] == ["before", "replay"]
    assert trace.host("captured") and trace.facts["dropped"] == 0
