"""What the profiler's tests and benchmarks share."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.doubles.metal import double
from tests.support import LONG


def nobody_listening():
    """The Metal double keeps every signpost, which a test of many spans should not pay for."""
    if sys.platform == "darwin" or "METAL_DOUBLE" not in os.environ:
        return contextlib.nullcontext()
    return double.load().mode(signposts_off=1)


def run_ranks(folder):
    """Runs ranks_job.py under torchrun, which leaves its traces in `folder`."""
    pytest.importorskip("torch")
    probe = "unshare --map-root-user --time --fork true"
    if subprocess.run(probe, shell=True, capture_output=True).returncode:
        pytest.skip("this system does not allow a time namespace")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, Path(__file__).with_name("ranks_job.py"), folder],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=4 * LONG,
    )
    assert result.returncode == 0, result.stderr
    return folder
