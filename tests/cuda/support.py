"""What the CUDA tests share."""

import ast
import time

import pytest

from tests.doubles.cuda import standin
from tests.support import ROOT, output_of

standin_only = pytest.mark.standin


def in_new_process(function, *args, env=None, **switches):
    """Runs a test module's function in a new interpreter, which must end cleanly and silently.

    Arguments and the result travel as literals. `switches` set up the stand-in.
    """
    call = f"{function.__name__}(*{args!r})"
    code = f"from {function.__module__} import {function.__name__}; print(repr({call}))"
    env = standin.switches(**switches) | (env or {})
    return ast.literal_eval(output_of(code, env=env, cwd=ROOT))


def stays_pending(*things):
    """Whether none of them completes, given time in which one that is free to would."""
    time.sleep(0.02)
    return not any(thing.query() for thing in things)


def error_of(function, *args):
    """The name and text of what the call raises, in a form that can leave a process."""
    try:
        function(*args)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"
