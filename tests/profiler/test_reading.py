"""The checks in reading.py can fail."""

import json

import pytest

from tests.profiler.reading import Trace


def event(ts, dur=10, **more):
    return {"ph": "X", "cat": "span", "name": "a", "tid": 1, "ts": ts, "dur": dur} | more


@pytest.mark.parametrize(
    ("events", "complaint"),
    [
        ([event(0), event(5)], "partial overlap"),
        ([event(-1)], "negative"),
        ([event(0, tid=2)], "before its track"),
        ([event(0, args={"x": float("nan")})], "not JSON"),
        ([event(0, ph="b", id=1)], "without its end"),
        ([event(20, bind_id=1, flow_out=True), event(0, bind_id=1, flow_in=True)], "backwards"),
        ([event(0, bind_id=1, flow_out=True), event(20, bind_id=1, flow_out=True)], "twice"),
    ],
)
def test_a_faulty_trace_is_noticed(path, events, complaint):
    track = {"ph": "M", "name": "thread_name", "tid": 1, "args": {"name": "main"}}
    path.write_text(json.dumps({"gpuevent": {"version": 1}, "traceEvents": [track, *events]}))
    with pytest.raises(AssertionError, match=complaint):
        Trace(path)
