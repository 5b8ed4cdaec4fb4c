"""Each symbol that the backend takes from PyTorch is in its real macOS wheel."""

import re

from tests.doubles.metal import build
from tests.metal import references
from tests.metal.macho import MachO

SYMBOLS = set(re.findall(r'"(_ZN\w+)"', (build.NATIVE / "metal" / "torch.m").read_text()))


def test_pytorch_exports_them_all():
    with references.wheel("torch") as wheel, wheel.open("torch/lib/libtorch_cpu.dylib") as file:
        exports = MachO(file).exports
    assert len(SYMBOLS) == 7
    assert not SYMBOLS - exports
    assert not exports & {"_ZN2at3mps9MPSStream13commandBufferEi", "_ZN2at3mps9MPSStream"}


def test_the_mangling_leaves_out_nothing_that_we_assume():
    with references.wheel("torch") as wheel:
        header = wheel.read("torch/include/ATen/mps/MPSStream.h").decode()
        api = wheel.read("torch/include/torch/csrc/api/include/torch/mps.h").decode()
    assert re.search(r"enum class SyncType \{\s*NONE,.*\n\s*COMMIT,", header)
    assert "  MPSCommandBuffer_t commandBuffer();" in header
    assert "MPSStream* getCurrentMPSStream();" in header
    assert re.search(r"DispatchQueue_t TORCH_API get_dispatch_queue\(\);", api)
