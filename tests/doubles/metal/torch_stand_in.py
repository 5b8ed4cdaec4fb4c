"""The little of PyTorch that gpuevent meets on a Mac. Tests copy it to `torch/__init__.py`."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

__version__ = "2.99"
stand_in = ctypes.CDLL(str(next(Path(__file__).parent.glob("lib/*"))))
backends = SimpleNamespace(mps=SimpleNamespace(is_available=lambda: True))
mps = SimpleNamespace(synchronize=stand_in.stand_in_synchronize)


class Stream:
    device = SimpleNamespace(type="mps", index=0)

    def __init__(self, stream_id=0):
        self.stream_id = stream_id


def launch(seconds):
    """An operator that takes this long. A negative time is a page fault."""
    stand_in.stand_in_launch(ctypes.c_double(seconds))


def ones(*shape, device):
    launch(0.001)


def mm(left, right):
    launch(0.01)
