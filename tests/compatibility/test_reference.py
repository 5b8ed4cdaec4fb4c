"""docs/api.md has every public name, in its own section, and its signatures are the real ones."""

import re

import pytest

import gpuevent as ge
from tests.compatibility import commands, python_names
from tests.support import ROOT

PAGE = (ROOT / "docs" / "api.md").read_text()
CLASSES = {"Device", "Event", "Stream", "Backend", "Framework"}


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def words_in(text):
    """The names in its code, but not those of parameters."""
    code = re.sub(r"\(.*\)", "", "\n".join(code_in(text)))
    return set(re.findall(r"[\w<>-]+", code))


def missing_names(page):
    """A member must be in a section that names its class, or the public class that it is from."""
    sections = [words_in(section) for section in page.split("\n## ")]
    missing = []
    for name, kind in {**python_names.surface(), **commands.variables()}.items():
        *path, last = name.split(".")
        if kind in ("base", "protocol") or last == "__call__":
            continue
        owners = [path[-1]] if path and path[-1][0].isupper() else []
        owners += [base for base in CLASSES for owner in owners if owner.endswith(base)]
        holding = [words for words in sections if last in words]
        if not any(not owners or words.intersection(owners) for words in holding):
            missing.append(name)
    return missing


def missing_options(page):
    """An option must be in its command's row, unless every command has it."""
    text = page.partition("## Command line")[2]
    introduction, *rows = text.split("\n| ")
    missing = []
    for name in commands.command_line():
        command, option = re.fullmatch(r"(.*?)(?: #\d+| (--?[\w-]+))?", name).groups()
        near = [row for row in rows if row.startswith(f"`{command}") and command != "gpuevent"]
        found = words_in(" ".join([introduction, *near]))
        if (option not in found) if option else not (near or command == "gpuevent"):
            missing.append(name)
    return missing


def wrong_signatures(page):
    real = {name.rpartition(".")[2] + text for name, text in python_names.surface().items()}
    shown = [re.fullmatch(r"(?:\w+\.)?([A-Za-z]\w*\(.*\))", code) for code in code_in(page)]
    calls = [found[1].replace('"', "'") for found in shown if found and '("' not in found[1]]
    return [call for call in calls if call not in real]


def test_the_reference_is_complete_and_right():
    assert missing_names(PAGE) == missing_options(PAGE) == wrong_signatures(PAGE) == []


@pytest.mark.parametrize(
    ("check", "old", "new", "named"),
    [
        (missing_names, "`wait_any(events, timeout=None)`", "", "gpuevent.wait_any"),
        (missing_names, "`low`", "", "gpuevent.measure.Ratio.low"),
        (missing_names, "`GPUEVENT_IPC_DIR`", "", "GPUEVENT_IPC_DIR"),
        (missing_options, "`--top N`, `--json`", "`--top N`", "gpuevent summary --json"),
        (missing_options, "`gpuevent merge TRACE...`", "", "gpuevent merge"),
        (wrong_signatures, "hold(timeout=10.0)", "hold(timeout=5)", "hold(timeout=5)"),
    ],
)
def test_a_gap_or_a_mistake_is_found(check, old, new, named):
    assert old in PAGE
    assert named in check(PAGE.replace(old, new))


def test_a_new_member_is_not_excused_by_its_namesake_elsewhere(monkeypatch):
    monkeypatch.setattr(ge.Timer, "hold", None, raising=False)
    assert "gpuevent.Timer.hold" in missing_names(PAGE)
