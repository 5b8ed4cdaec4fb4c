"""Nothing public goes or changes, and nothing becomes public unnoticed."""

import argparse
import concurrent.futures
import ctypes
import subprocess
import types

import pytest

import gpuevent as ge
from gpuevent import _cffi
from gpuevent.cli import merge
from tests.compatibility import commands, headers, python_names, snapshot
from tests.support import LONG


def functions_of(header):
    entries = [(*name.split(" ", 1), text) for name, text in snapshot.read().items() if " " in name]
    return {name for at, name, text in entries if at == header and text.startswith("function")}


def test_the_public_surface_is_the_promised_one():
    if complaint := snapshot.complaint(snapshot.read(), snapshot.current()):
        pytest.fail(complaint, pytrace=False)


def test_the_core_exports_each_function_of_its_header():
    core, promised = ctypes.CDLL(_cffi.__file__), functions_of("gpuevent.h")
    assert "gev_event_record" in promised
    assert [name for name in promised if not hasattr(core, name)] == []


@pytest.mark.linux
def test_the_core_exports_nothing_else():
    command = ["nm", "--dynamic", "--defined-only", "--format=posix", _cffi.__file__]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    exported = {line.split()[0] for line in lines if not line.startswith("_")}
    assert exported == {"PyInit__cffi", *functions_of("gpuevent.h")}


def test_completion_offers_only_public_names():
    for module in python_names.modules():
        # pytest adds names with "@" to the modules of a package that has a plug-in.
        offered = {name for name in dir(module) if not name.startswith(("_", "@"))}
        assert offered == set(module.__all__), module.__name__


def test_what_calls_return_shows_nothing_of_its_insides():
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    stream = ge.Stream("cpu")
    with stream.hold(LONG):
        for future in stream.submit(int), stream.future():
            assert public(future) == public(concurrent.futures.Future())
    for thing in stream, stream.record_event(), ge.Timer():
        assert public(thing) == public(type(thing))
    for block in stream.hold(), ge.Timer()("phase"), ge.profiler.span("span"):
        assert public(block) == set()
    assert public(ge.device("cpu")) == {"idx", *public(ge.Device)}


# The rest shows that the check can fail.


def verdict(promised, found):
    broken, new = snapshot.compare(promised, found)
    return "broken" if broken else "new" if new else "same"


@pytest.mark.parametrize(
    ("old", "now", "expected"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", "new"),
        ("(a, *, b=1)", "(a=0, b=1)", "new"),
        ("(a, /)", "(renamed, /)", "new"),
        ("(a, /)", "(named)", "new"),
        ("(a, b=1)", "(a)", "broken"),
        ("(a, b=1)", "(a, renamed=1)", "broken"),
        ("(a, b=1)", "(a, b=2)", "broken"),
        ("(a, b=1)", "(a, b)", "broken"),
        ("(a, b=1)", "(a, c=0, b=1)", "broken"),
        ("(a, b=1)", "(a, *, b=1)", "broken"),
        ("(a, b=1)", "(a, /, b=1)", "broken"),
        ("(a)", "(a, *, b)", "broken"),
        ("(a, **args)", "(a, *, b=1, **args)", "broken"),
        ("(a, *args)", "(a, b=1, *args)", "broken"),
        ("attribute", "()", "broken"),
    ],
)
def test_a_signature_may_only_grow(old, now, expected):
    assert verdict({"f": old}, {"f": now}) == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.delattr(ge.cpu.Stream, "submit"), "cpu.Stream.submit is gone"),
        (lambda it: it.setattr(ge, "__all__", ge.__all__[1:]), f"{ge.__all__[0]} is gone"),
        (lambda it: it.setattr(ge, "wait_all", lambda events: None), "wait_all was (events, t"),
        (lambda it: it.setattr(ge, "TimingError", ge.DeviceError), "is ValueError is gone"),
        (lambda it: it.setattr(merge, "add_arguments", id), "gpuevent merge --output is gone"),
        (lambda it: it.setattr(ge.Event, "extra", 1, raising=False), snapshot.UPDATE),
    ],
)
def test_a_change_to_the_package_is_named(change, words, monkeypatch):
    before = snapshot.current()
    change(monkeypatch)
    assert words in snapshot.complaint(before, snapshot.current())


def test_a_module_must_say_what_is_public():
    with pytest.raises(LookupError, match="careless needs an __all__"):
        list(python_names.modules(types.ModuleType("careless")))


@pytest.mark.parametrize(("required", "expected"), [(False, "new"), (True, "broken")])
def test_a_new_option_must_be_optional(required, expected):
    parser = argparse.ArgumentParser("tool")
    before = commands.describe(parser)
    parser.add_argument("--more", required=required)
    assert verdict(before, commands.describe(parser)) == expected


@pytest.mark.parametrize(
    ("old", "now", "expected"),
    [
        ("gev_release(void *handle)", "gev_release(void *renamed)", "same"),
        ("gev_release(void *handle)", "gev_release(void **handle)", "broken"),
        ("int64_t gev_now(", "uint64_t gev_now(", "broken"),
        ("gev_now(void);", "gev_now(void); int gev_more(void);", "new"),
        ("GEV_E_VALUE = -4", "GEV_E_VALUE = -40", "broken"),
        ("GEV_CLOCK_DEVICE = 2", "GEV_CLOCK_DEVICE, GEV_CLOCK_MORE", "new"),
        ("GEV_BACKEND_VERSION 1", "GEV_BACKEND_VERSION 2", "broken"),
        ("(*query)(void *event)", "(*query)(void *event, int how)", "broken"),
        ("const char *name;", "const char *name; int more;", "broken"),
        ("} gev_backend;", "int more; } gev_backend;", "new"),
        ("} gev_core;", "int more; } gev_core;", "new"),
        ("} gev_proxy;", "int more; } gev_proxy;", "broken"),
        ("} gev_stream_info;", "int more; } gev_stream_info;", "broken"),
    ],
)
def test_a_header_may_only_grow(old, now, expected):
    shipped = headers.shipped()
    edited = {name: text.replace(old, now) for name, text in shipped.items()}
    assert edited != shipped
    assert verdict(headers.surface(shipped), headers.surface(edited)) == expected


def test_the_update_adds_promises_and_drops_none(tmp_path):
    path = tmp_path / "promised.txt"
    path.write_text("gpuevent.wait_all :: (events)\n")
    snapshot.update(path)
    assert snapshot.read(path) == snapshot.current()

    path.write_text("gpuevent.vanished :: ()\n")
    with pytest.raises(SystemExit, match="vanished is gone"):
        snapshot.update(path)
    assert snapshot.read(path) == {"gpuevent.vanished": "()"}
