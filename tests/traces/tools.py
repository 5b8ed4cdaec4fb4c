"""Making traces by hand, and running the commands on them."""

import argparse
import contextlib
import importlib
import io
import json
from pathlib import Path

FIXTURES = [Path(__file__).with_name(f"version-1.rank{rank}.json") for rank in (0, 1)]
NASTY = "a \"b\" \\ </script><img src=x onerror='window.hit=1'> <!-- \x1b[2J\x07\n $data \u202e é😀"


def span(name, ts, dur, tid=1, cat="span", pid=1, **more):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
    } | more


def edge(ph, name, ts, tid=1, **more):
    return {"ph": ph, "name": name, "pid": 1, "tid": tid, "ts": ts} | more


def stream(tid, name, device="cuda:0"):
    args = {"name": name, "device": device}
    return {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": args}


def facts(**args):
    return {"ph": "M", "name": "gpuevent", "pid": 1, "args": args}


def wait(ts, dur, tid, on, arrow):
    """A wait on track `tid` for a recording that track `on` reaches just before its end."""
    return [
        span("record", ts + dur - 1, 0, on, "record", bind_id=arrow, flow_out=True),
        span("wait", ts, dur, tid, "wait"),
        span("resume", ts + dur, 0, tid, "resume", bind_id=arrow, flow_in=True),
    ]


def text_of(events):
    lines = ",\n".join(json.dumps(event, ensure_ascii=False) for event in events)
    return f'{{"gpuevent":{{"version":1}},"traceEvents":[\n{lines}\n]}}\n'


def save(path, events):
    path.write_text(text_of(events), encoding="utf-8")
    return path


def command(name, *arguments):
    """Run a command in this process, and return what it printed. Its errors propagate."""
    module = importlib.import_module(f"gpuevent.cli.{name}")
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        assert module.run(parser.parse_args([str(argument) for argument in arguments])) == 0
    return printed.getvalue()


def summary(*paths):
    return json.loads(command("summary", "--json", *paths))


def figures(result, name, side="host"):
    (row,) = [row[side] for row in result["names"] if row["name"] == name and row[side]]
    return row
