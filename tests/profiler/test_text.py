"""Names and arguments stay text."""

import collections
import dataclasses
import enum
import pathlib
import threading

import numpy as np
import pytest

from gpuevent.profiler import mark, profile, span
from tests.profiler.reading import Trace


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((same, same) for same in ['a "b" \\', "</script>", "\x1b[2J\n\t", "%s é 日本 😀", ""]),
        ("lone \udc80", r"lone \udc80"),
        ("a\0b", r"a\x00b"),
        pytest.param("\x01" * 20_000, "\x01" * 10_000 + "... (20000 characters)", id="long"),
    ],
)
def test_text_arrives_as_written(path, name, shown):
    def work():
        with span(name, **{name: name}):
            mark(name)

    with profile(trace=path):
        thread = threading.Thread(target=work)
        thread.name = name
        thread.start()
        thread.join()
    outer, instant = Trace(path).host()
    assert outer.name == instant.name == outer.track == shown and outer.args == {shown: shown}
    assert b"\\ud8" not in path.read_bytes()


class Unprintable:
    def __str__(self):
        raise ValueError("no")


class OnDevice:
    shape, dtype = (2, 3), "float16"

    def __str__(self):
        pytest.fail("printing a tensor waits for its device")


class Level(enum.IntEnum):
    HIGH = 2


def test_arguments_that_json_cannot_hold_become_text(path):
    cases = [
        ([1, 2.5, True, None, (3,)], [1, 2.5, True, None, [3]]),
        ([float("nan"), float("-inf"), np.float32("inf")], ["nan", "-inf", "inf"]),
        ([np.int64(3), np.float64(0.5), np.bool_(True), Level.HIGH], [3, 0.5, True, 2]),
        ({1: {(2, 3): b"x"}}, {"1": {"(2, 3)": "b'x'"}}),
        (2**64, str(2**64)),
        (pathlib.Path("a/b"), "a/b"),
        (np.zeros((2, 2)), "ndarray(shape=(2, 2), dtype=float64)"),
        (OnDevice(), "OnDevice(shape=(2, 3), dtype=float16)"),
        (Unprintable(), "<Unprintable>"),
        (list(range(5000)), "<list of 5000>"),
    ]
    with profile(trace=path):
        for value, _ in cases:
            mark("case", value=value)
    assert [each.args["value"] for each in Trace(path).host()] == [shown for _, shown in cases]


def test_an_argument_that_contains_itself_is_cut_short(path):
    cycle = []
    cycle += [cycle] * 30
    with profile(trace=path):
        mark("cycle", value=cycle)
    assert "<list of 30>" in str(Trace(path).host()[0].args)


def test_arguments_are_taken_as_they_were_on_entry(path):
    batch = [1]
    with profile(trace=path), span("a", batch=batch):
        batch.append(2)
    assert Trace(path).host()[0].args == {"batch": [1]}


def test_arguments_may_have_the_names_of_the_parameters(path):
    with profile(trace=path):
        mark("a", stream=1, args=2)
    assert Trace(path).host()[0].args == {"stream": 1, "args": 2}


def test_an_array_is_not_printed_whatever_container_it_is_in(path):
    class Array:
        shape, dtype = (2,), "f4"

        def __repr__(self):
            return "waited for the device"

    class Broken(collections.UserDict):
        def __len__(self):
            raise KeyError

    array, shown = Array(), "Array(shape=(2,), dtype=f4)"
    batch = dataclasses.make_dataclass("Batch", ["x"])(array)
    with profile(trace=path):
        mark(
            "m",
            a=collections.UserDict(x=array),
            b=batch,
            c={array},
            d=collections.deque([array]),
            e=Broken(),
        )
    (only,) = Trace(path).host()
    assert list(only.args.values()) == [{"x": shown}, {"x": shown}, [shown], [shown], "<Broken>"]
