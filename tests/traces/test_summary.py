import json
import random
import re
from pathlib import Path

import pytest

import gpuevent as ge
from tests.traces.tools import (
    NASTY,
    command,
    edge,
    facts,
    figures,
    save,
    span,
    stream,
    summary,
    wait,
)


@pytest.fixture
def summarize(tmp_path):
    return lambda *events: summary(save(tmp_path / "trace.json", events))


def test_a_name_has_separate_figures_for_host_and_device(summarize):
    hosts = [span("step", 200_000 * i, 1000 * (i + 1)) for i in range(101)]
    result = summarize(*hosts, span("step", 5, 7000, tid=2), stream(2, "compute"))
    assert figures(result, "step") == {
        "count": 101,
        "total_ms": 5151,
        "self_ms": 5151,
        "mean_ms": 51,
        "p50_ms": 51,
        "p90_ms": 91,
        "p99_ms": 100,
        "max_ms": 101,
    }
    assert figures(result, "step", "device")["total_ms"] == 7


def test_self_time_leaves_out_children_in_whatever_order_they_come(summarize):
    events = [
        span("outer", 0, 10_000),
        span("middle", 0, 6000),
        span("inner", 1000, 2000),
        span("inner", 8000, 2000),
        span("elsewhere", 1000, 5000, tid=2),
    ]
    for seed in range(5):
        random.Random(seed).shuffle(events)
        alone = {row["name"]: row["host"]["self_ms"] for row in summarize(*events)["names"]}
        assert alone == {"outer": 2, "middle": 4, "inner": 4, "elsewhere": 5}


def test_overlapping_tasks_are_subtracted_from_their_parent_once(summarize):
    result = summarize(
        span("main", 0, 10_000),
        edge("e", "b", 7000, id=2),
        edge("b", "a", 1000, id=1),
        edge("b", "b", 3000, id=2),
        edge("e", "a", 5000, id=1),
    )
    assert [figures(result, name)["self_ms"] for name in ("main", "a", "b")] == [4, 4, 4]


def test_a_span_and_a_phase_of_one_name_are_not_added_up(summarize):
    result = summarize(span("x", 0, 3000), span("x", 1, 2000, cat="phase"))
    assert [(r["category"], r["host"]["total_ms"]) for r in result["names"]] == [
        ("span", 3),
        ("phase", 2),
    ]


def test_a_stream_is_busy_waiting_or_idle_and_its_costliest_wait_is_named(summarize):
    result = summarize(
        stream(2, "copy"),
        stream(3, "compute"),
        span("load", 0, 3999, tid=2),
        span("unpack", 3000, 999, tid=2),
        span("tiny", 6000, 499, tid=2),
        span("step", 1000, 7000, tid=3),
        *wait(1000, 3000, tid=3, on=2, arrow=1),
        *wait(6000, 500, tid=3, on=2, arrow=2),
        span("main", 0, 10_000),
    )
    copy, compute = result["streams"]
    assert (compute["busy_ms"], compute["waiting_ms"], compute["idle_ms"]) == (3.5, 3.5, 3)
    assert (copy["busy_ms"], copy["waiting_ms"], copy["costliest_wait"]) == (4.498, 0, None)
    assert compute["costliest_wait"] == {
        "track": "compute",
        "name": "wait",
        "for": "copy",
        "after": "load",
        "count": 1,
        "total_ms": 3,
        "max_ms": 3,
        "max_at_ms": 1,
    }
    assert [w["after"] for w in result["waits"]] == ["load", "tiny"]
    assert figures(result, "step", "device")["self_ms"] == 3.5


@pytest.mark.parametrize(("device", "busy"), [("cpu:0", 2), ("cuda:0", 10)])
def test_gaps_inside_a_span_are_idle_where_all_work_is_recorded(summarize, device, busy):
    events = stream(1, "s", device), span("step", 0, 10_000), span("f", 1000, 2000, cat="work")
    (row,) = summarize(*events)["streams"]
    assert (row["busy_ms"], row["idle_ms"]) == (busy, 10 - busy)


def test_lost_events_are_reported_by_their_latest_count(summarize):
    result = summarize(facts(dropped=2), span("a", 0, 1), facts(dropped=1500))
    assert result["dropped"] == 1500
    assert result["notes"] == ["The trace lost 1,500 events while recording."]


def test_an_empty_trace_has_an_empty_summary(tmp_path):
    assert command("summary", save(tmp_path / "t.json", [])) == "0 spans over 0.000 ms\n"


def test_top_limits_each_table_and_says_how_much_it_hid(tmp_path):
    path = save(tmp_path / "t.json", [span(f"n{i}", 100 * i, i + 1) for i in range(30)])
    text = command("summary", path, "--top", 2)
    assert re.findall(r"n\d+", text) == ["n29", "n28"]
    assert "and 28 more" in text
    assert len(re.findall(r"n\d+", command("summary", path, "--top", 0))) == 30
    with pytest.raises(SystemExit):
        command("summary", path, "--top", -1)


def test_names_never_reach_the_terminal_as_controls(tmp_path):
    events = [stream(2, NASTY), span(NASTY, 0, 9, tid=2, cat=NASTY), edge("i", NASTY, 3)]
    path = save(tmp_path / "t.json", [*events, stream(3, NASTY), *wait(1, 9, 3, 2, 1)])
    text = command("summary", path)
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"\x1b[2J\x07\n" in text
    assert figures(summary(path), NASTY, "device")["count"] == 1


def test_the_example_in_the_format_page_reads_as_described(tmp_path):
    page = (Path(__file__).parents[2] / "docs/trace-format.md").read_text(encoding="utf-8")
    example = re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]
    assert json.loads(example)["gpuevent"] == {"version": 1}
    (tmp_path / "t.json").write_text(example)
    result = summary(tmp_path / "t.json")
    assert (result["spans"], result["marks"], result["notes"]) == (4, {"epoch": 1}, [])
    assert result["waits"][0]["after"] == "copy"


def test_a_task_is_not_given_a_self_time_that_leaves_out_another_task(tmp_path):
    def task(name, start, end, id_):
        return edge("b", name, start, id=id_), edge("e", name, end, id=id_)

    def self_times(*events):
        names = summary(save(tmp_path / "t.json", events))["names"]
        return {row["name"]: row["host"]["self_ms"] for row in names}

    alone = *task("request", 0, 9000, 1), *task("query", 1000, 2000, 2)
    assert self_times(*alone) == {"request": 8, "query": 1}
    others = *task("request", 3000, 5000, 3), *task("request", 6000, 12_000, 4)
    assert self_times(*alone, *others) == {"request": None, "query": 1}
    assert re.search(r"3 +17\.000 +- ", command("summary", tmp_path / "t.json"))


def test_a_submit_is_not_added_to_a_span_of_its_functions_name(tmp_path):
    stream = ge.Stream("cpu")

    def load():
        pass

    load.__qualname__ = "load"
    with ge.profiler.profile(trace=tmp_path / "t.json"):
        for _ in range(3):
            with stream, ge.profiler.span("load"):
                stream.submit(load)
    rows = [row for row in summary(tmp_path / "t.json")["names"] if row["host"]]
    counts = {row["category"]: row["host"]["count"] for row in rows if row["name"] == "load"}
    assert counts == {"span": 3, "submit": 3}
