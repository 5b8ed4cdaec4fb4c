"""All that gpuevent promises to keep, compared with promised.txt.

`python -m tests.compatibility.snapshot` adds what is new to that file. It never drops a promise:
that takes an edit by hand, which a reviewer sees.
"""

import ast
import sys
from pathlib import Path

from tests.compatibility import commands, headers, python_names

FILE = Path(__file__).with_name("promised.txt")
UPDATE = "python -m tests.compatibility.snapshot"
_SEPARATOR = " :: "


def current():
    return {
        **python_names.surface(),
        **commands.command_line(),
        **commands.variables(),
        **headers.surface(headers.shipped()),
    }


def read(path=FILE):
    lines = path.read_text().splitlines()
    return dict(line.split(_SEPARATOR) for line in lines if not line.startswith("#"))


def _parameters(signature):
    """The position and default of each parameter, by name where a call can use that."""
    parsed = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [*parsed.posonlyargs, *parsed.args]
    defaults = [None] * (len(positional) - len(parsed.defaults)) + parsed.defaults
    found = {}
    for position, (each, default) in enumerate(zip(positional, defaults, strict=True)):
        named = each in parsed.args
        found[each.arg if named else position] = position, default and ast.unparse(default)
    for each, default in zip(parsed.kwonlyargs, parsed.kw_defaults, strict=True):
        found[each.arg] = None, default and ast.unparse(default)
    for stars, each in ("*", parsed.vararg), ("**", parsed.kwarg):
        if each:
            found[stars] = (len(positional) if stars == "*" else None), "optional"
    return found


def accepts_the_same_calls(old, new):
    """Whether each call that fits the signature `old` means the same under `new`."""
    before, after = _parameters(old), _parameters(new)
    for name, (position, _) in list(after.items()):
        if position in before:  # It had no name that a call could use.
            after[position] = after.pop(name)
    for name, (position, default) in before.items():
        if name not in after:
            return False
        if position not in (None, after[name][0]) or default not in (None, after[name][1]):
            return False
    added = after.keys() - before.keys()
    # A new name would take a keyword that used to go into **kwargs.
    return all(after[name][1] for name in added) and not (added - {"*"} and "**" in before)


def compare(promised, found):
    """The promises that are broken, and what is new, each as lines to print."""
    broken = [f"{name} is gone" for name in promised.keys() - found.keys()]
    new = [f"{name}{_SEPARATOR}{found[name]}" for name in found.keys() - promised.keys()]
    for name in promised.keys() & found.keys():
        old, now = promised[name], found[name]
        if old != now:
            grew = old[0] == now[0] == "(" and accepts_the_same_calls(old, now)
            (new if grew else broken).append(f"{name} was {old}, and is now {now}")
    return sorted(broken), sorted(new)


def complaint(promised, found):
    """What the developer has to do, or "" if nothing."""
    broken, new = compare(promised, found)
    if broken:
        return "\n  ".join(["These break the compatibility promise. Put them back:", *broken])
    if new:
        advice = f"These are new. Hide them, or promise them for good with `{UPDATE}`:"
        return "\n  ".join([advice, *new])
    return ""


def update(path=FILE):
    promised, found = read(path), current()
    broken, new = compare(promised, found)
    if broken:
        sys.exit(complaint(promised, found))
    lines = [f"{name}{_SEPARATOR}{found[name]}" for name in sorted(found)]
    path.write_text("\n".join([f"# Written by `{UPDATE}`.", *lines, ""]))
    print(*new, f"{path.name}: {len(new)} new of {len(found)}", sep="\n")


if __name__ == "__main__":
    update()
