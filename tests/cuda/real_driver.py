"""The first step of `make test-gpu`: fails unless there is a GPU behind NVIDIA's own driver."""

import sys

import gpuevent as ge
from tests.doubles.cuda import standin

if __name__ == "__main__":
    if not ge.cuda.is_available():
        sys.exit(f"no GPU to test: {ge.cuda.unavailable_reason()}")
    if standin.is_standin():
        sys.exit("libcuda.so.1 is the stand-in, which proves nothing about a GPU")
    print("Testing on", *(each.name for each in ge.devices() if each.type == "cuda"), sep="\n  ")
