"""What the CUDA tests share."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from doubles.cuda import standin

TESTS = Path(__file__).parents[1]

# `make test-gpu` deselects these: they need the stand-in's switches, counts or second device.
standin_only = pytest.mark.standin


def in_new_process(function, *args, **switches):
    """Runs a test module's function in a new interpreter, which must end cleanly and silently.

    Arguments and the result travel as literals. `switches` set up the stand-in.
    """
    path = Path(function.__code__.co_filename)
    code = (
        f"import sys, importlib; sys.path.insert(0, {str(TESTS)!r})\n"
        f"module = importlib.import_module('cuda_tests.{path.stem}')\n"
        f"print(repr(module.{function.__name__}(*{args!r})))"
    )
    env = standin.environment(**switches)
    result = subprocess.run(
        [sys.executable, "-c", code], env=env, text=True, capture_output=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return ast.literal_eval(result.stdout)
