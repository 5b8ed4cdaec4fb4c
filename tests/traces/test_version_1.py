"""Every release must read these two files, which the first wrote under torchrun with gloo.

Never record them again: a new format version gets new files beside them.
"""

import hashlib
import subprocess
import sys

from tests.traces.tools import FIXTURES, figures, summary
from tests.traces.workload import ODD_NAME_AS_WRITTEN


def test_the_files_are_as_they_were_recorded():
    sums = [hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in FIXTURES]
    assert sums == ["d7527141ff1e0575", "ba48f4bcb54f055c"]


def test_one_rank_gives_the_same_figures():
    result = summary(FIXTURES[1])
    assert (result["spans"], result["marks"], result["notes"]) == (59, {"epoch": 1}, [])
    kinds = {row["category"] for row in result["names"]}
    assert kinds == {"span", "op", "phase", "submit", "work", "wait"}
    assert figures(result, "update")["total_ms"] == 127.05753
    assert figures(result, "load", "device")["total_ms"] == 13.112817
    assert figures(result, "request")["count"] == 3
    assert figures(result, ODD_NAME_AS_WRITTEN)["count"] == 3
    wait = result["streams"][1]["costliest_wait"]
    assert (wait["after"], wait["count"], wait["total_ms"]) == ("load", 3, 21.430651)


def test_the_command_line_merges_summarizes_and_reports_them(tmp_path):
    def gpuevent(*arguments):
        command = [sys.executable, "-m", "gpuevent", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert "process group" in gpuevent("merge", *FIXTURES, "-o", "all.json.gz").stderr
    assert "The straggler is rank 1" in gpuevent("summary", "all.json.gz").stdout
    assert gpuevent("report", "all.json.gz", "-o", "report.html").returncode == 0
    refused = gpuevent("summary", "report.html")
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
    assert "report.html: not a trace" in refused.stderr
