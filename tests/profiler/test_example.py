"""examples/profile_gpt2.py, with the real model."""

import runpy
import sys

import pytest

import gpuevent as ge
from tests.profiler.reading import Trace
from tests.support import ROOT


def test_the_model_example_scores_sentences_and_traces_them(path, monkeypatch, capsys):
    pytest.importorskip("transformers")
    script = str(ROOT / "examples" / "profile_gpt2.py")
    monkeypatch.setattr(sys, "argv", [script, "--trace", str(path), "--torch-ops"])
    with ge.device("cpu"):
        runpy.run_path(script, run_name="__main__")
    scores = [float(line.split()[0]) for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert len(scores) == 8
    assert all(real < scrambled for real, scrambled in zip(scores[::2], scores[1::2], strict=True))
    trace = Trace(path)
    assert len(trace.host("layer")) == 4 * 6 and len(trace.device("tokenize", "work")) == 4
    assert any(map(trace.host("layer")[0].contains, trace.host("aten::addmm")))
    assert trace.facts["dropped"] == 0
