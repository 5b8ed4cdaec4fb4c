import sys

from tests.doubles.cuda import standin

DEVICE = "cuda"


def applies():
    return sys.platform == "linux"


def prepare():
    if standin.include_dir() is None:
        return "the stand-in CUDA driver needs cuda.h: pip install nvidia-cuda-runtime"
    standin.install()
    return None
