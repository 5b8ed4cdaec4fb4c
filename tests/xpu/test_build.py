"""`python -m gpuevent.xpu build`, and what is said when the build or the runtime is not right."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuevent as ge
from gpuevent.xpu import _build, _runtime
from tests.support import LONG, output_of, run_cli

pytestmark = pytest.mark.linux

COMMAND = "python -m gpuevent.xpu build"


def build(*arguments, **env):
    return subprocess.run(
        [sys.executable, "-m", "gpuevent.xpu", *arguments],
        env={**os.environ, **{name: str(value) for name, value in env.items()}},
        capture_output=True,
        text=True,
        timeout=LONG * 4,
    )


def reason(first="", **env):
    code = f"{first}\nimport gpuevent as ge\nprint(ge.xpu.unavailable_reason())"
    return output_of(code, env=env)


@pytest.fixture
def built(need, tmp_path, monkeypatch):
    """A copy of the current build, to be spoilt."""
    need("xpu")
    shutil.copytree(_build.folder(), tmp_path / "built", ignore=shutil.ignore_patterns("client.*"))
    monkeypatch.setenv("GPUEVENT_XPU_BUILD_DIR", str(tmp_path / "built"))
    return tmp_path / "built"


@pytest.fixture
def other_runtime(tmp_path):
    """The files by which a runtime is known, and no more."""
    root = tmp_path / "other"
    (root / "include/sycl").mkdir(parents=True)
    (root / "include/sycl/version.hpp").write_text("#define __LIBSYCL_MAJOR_VERSION 8\n")
    (root / "lib").mkdir()
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", root / "lib/libsycl.so"], check=True)
    return root


def test_an_installed_package_builds_without_a_checkout_and_notices_its_upgrade(need, tmp_path):
    need("xpu")
    site = tmp_path / "a site, with odd characters"
    shutil.copytree(Path(ge.__file__).parent, site / "gpuevent")
    env = {"PYTHONPATH": site, "GPUEVENT_XPU_BUILD_DIR": "", "XDG_CACHE_HOME": tmp_path / "cache"}
    assert "has not been built" in reason(**env) and COMMAND in reason(**env)

    result = build("build", **env, CXXFLAGS="-O0")
    assert (result.returncode, result.stderr) == (0, "")
    assert f"built {tmp_path}/cache/gpuevent" in result.stdout and "xpu:0" in result.stdout
    assert str(site) in next(tmp_path.glob("cache/*/*/build.log")).read_text()
    assert "up to date" in build("build", **env, CXX="false").stdout

    with (site / "gpuevent/lib/include/gpuevent_backend.h").open("a") as header:
        header.write("/* A later release. */\n")
    assert "another release of gpuevent" in reason(**env)


def test_without_a_runtime_info_says_what_to_install_and_the_rest_works():
    code = """
        import sys, gpuevent as ge, gpuevent.cli
        sys.path[:] = [each + "/." for each in sys.path]  # No longer beside a runtime.
        ge.Stream("cpu").record_event().synchronize()
        sys.exit(gpuevent.cli.main(["info"]))
    """
    lines = output_of(code, env={"CMPLR_ROOT": None, "GPUEVENT_SYCL_ROOT": None}).splitlines()
    (line,) = [each for each in lines if each.startswith("xpu")]
    assert "pip install intel-sycl-rt" in line


def test_oneapis_runtime_is_found_where_pip_has_installed_none(need, other_runtime, monkeypatch):
    need("xpu")
    monkeypatch.setenv("CMPLR_ROOT", str(other_runtime))
    assert _runtime.find().root != str(other_runtime)
    monkeypatch.setattr(sys, "path", [])
    assert _runtime.find().root == str(other_runtime)


def test_a_build_for_another_runtime_is_not_loaded(built, other_runtime):
    words = reason(GPUEVENT_SYCL_ROOT=other_runtime)
    assert "was built for libsycl" in words and "the runtime is libsycl 8" in words
    assert COMMAND in words


def test_an_upgrade_in_place_changes_the_release(other_runtime):
    runtime = _runtime.Runtime(str(other_runtime))
    releases = {runtime.release()}
    for name in "include/sycl/version.hpp", "lib/libsycl.so":
        with (other_runtime / name).open("a") as file:
            file.write("#define __SYCL_COMPILER_VERSION 20990101\n")
        releases.add(runtime.release())
    assert len(releases) == 3


def test_a_second_runtime_is_never_loaded(built, other_runtime):
    words = reason(f"import ctypes; ctypes.CDLL('{other_runtime}/lib/libsycl.so')")
    assert f"GPUEVENT_SYCL_ROOT={other_runtime} " in words and COMMAND in words


@pytest.mark.parametrize(
    ("name", "content"),
    [("libgpuevent_xpu.so", b"\x7fELF"), ("built.json", b"{"), ("built.json", b"7")],
)
def test_a_damaged_build_is_reported(built, name, content):
    (built / name).write_bytes(content)
    result = run_cli("info", "--json")
    (xpu,) = [each for each in json.loads(result.stdout)["backends"] if each["name"] == "xpu"]
    assert str(built) in xpu["reason"] and COMMAND in xpu["reason"]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"CXX": "no-such-compiler"}, "install g++"),
        ({"CXXFLAGS": "--no-such-option"}, "build.log"),
        ({"GPUEVENT_SYCL_ROOT": "/nowhere"}, "/nowhere is not a SYCL runtime"),
        ({"GPUEVENT_XPU_BUILD_DIR": f"{os.devnull}/x"}, "set GPUEVENT_XPU_BUILD_DIR"),
    ],
)
def test_a_failed_build_is_one_line_and_keeps_the_old_one(built, env, words):
    result = build("build", "--force", **env)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert words in result.stderr
    assert _build.current_library(_runtime.find()).parent == built


def test_bad_usage_exits_2():
    for arguments in [], ["bild"]:
        result = build(*arguments)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
