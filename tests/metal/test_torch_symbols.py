"""Each symbol that the backend takes from PyTorch is in its real macOS wheel."""

import re
import struct

import pytest

from tests.doubles.metal import build
from tests.metal import references

SYMBOLS = set(re.findall(r'"(_ZN\w+)"', (build.NATIVE / "metal" / "torch.m").read_text()))
LC_DYLD_INFO_ONLY, LC_DYLD_EXPORTS_TRIE = 0x80000022, 0x80000033


@pytest.fixture(scope="module")
def trie():
    """The table of exports that dlsym searches."""
    with references.wheel("torch") as wheel, wheel.open("torch/lib/libtorch_cpu.dylib") as file:
        commands = file.read(struct.unpack_from("<I", file.read(32), 20)[0])
        while commands:
            kind, size = struct.unpack_from("<II", commands)
            if at := {LC_DYLD_INFO_ONLY: 40, LC_DYLD_EXPORTS_TRIE: 8}.get(kind):
                start, length = struct.unpack_from("<II", commands, at)
                file.seek(start)
                return file.read(length)
            commands = commands[size:]
    pytest.fail("the library has no table of exports")


def read_number(trie, at):
    number = shift = 0
    while True:
        number |= (trie[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if trie[at - 1] < 128:
            return number, at


def exports(trie, name, node=0):
    size, at = read_number(trie, node)
    if not name:
        return size > 0
    edges, at = trie[at + size], at + size + 1
    for _ in range(edges):
        end = trie.index(0, at)
        edge = trie[at:end].decode()
        child, at = read_number(trie, end + 1)
        if name.startswith(edge):
            return exports(trie, name.removeprefix(edge), child)
    return False


def test_pytorch_exports_them_all(trie):
    assert len(SYMBOLS) == 7
    assert [name for name in SYMBOLS if not exports(trie, f"_{name}")] == []


def test_a_wrong_signature_or_a_part_of_a_name_is_not_found(trie):
    assert not exports(trie, "__ZN2at3mps9MPSStream13commandBufferEi")
    assert not exports(trie, "__ZN2at3mps9MPSStream")


def test_the_mangling_leaves_out_nothing_that_we_assume():
    with references.wheel("torch") as wheel:
        header = wheel.read("torch/include/ATen/mps/MPSStream.h").decode()
        api = wheel.read("torch/include/torch/csrc/api/include/torch/mps.h").decode()
    assert re.search(r"enum class SyncType \{\s*NONE,.*\n\s*COMMIT,", header)
    assert "  MPSCommandBuffer_t commandBuffer();" in header
    assert "MPSStream* getCurrentMPSStream();" in header
    assert re.search(r"DispatchQueue_t TORCH_API get_dispatch_queue\(\);", api)
