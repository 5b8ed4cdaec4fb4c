"""Work of known length, and ways to read a measurement."""

import time

import gpuevent as ge

GENEROUS = 5
"""How many times its true length the fastest sample may be, on a loaded machine."""


def queue(seconds):
    ge.current_stream().sleep(seconds)


def slow_to_launch(host_seconds, device_seconds):
    def function():
        time.sleep(host_seconds)
        queue(device_seconds)

    return function


def kinds(measurement):
    return [text.partition(":")[0] for text in measurement.warnings]


def measurement(samples_ms, **fields):
    defaults = {
        "launch_ms": 0.01,
        "wall_ms": 1.5,
        "floor_ms": 0.0,
        "method": "gated",
        "batch": 1,
        "device": "cuda:0",
        "device_name": "A GPU",
        "warnings": [],
    }
    return ge.Measurement(samples_ms=list(samples_ms), **{**defaults, **fields})
