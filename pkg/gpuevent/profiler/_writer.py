"""The thread that moves events from the recorder to the file."""

from __future__ import annotations

import collections
import os
import sys
import threading
import time

from gpuevent._native import PENDING, ffi, last_error, lib
from gpuevent.profiler import _ranks
from gpuevent.profiler._file import TraceFile, log
from gpuevent.profiler._text import facts_as_json

FORMAT_VERSION = 1
_HEADER = b'{"gpuevent":{"version":%d},"traceEvents":[' % FORMAT_VERSION
_DISK_PATIENCE = 30.0
"""Seconds for which `close` waits while the writer is stuck in one step."""


def _program_name() -> str:
    return os.path.basename(sys.argv[0] if sys.argv else "") or "python"


class Writer:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            raise TypeError(f"trace must be the path of a file, not {path!r}")
        place = _ranks.place()
        self._file = TraceFile(_ranks.own_path(os.fsdecode(path), place))
        self.path = self._file.path
        self._pid, self._steps = os.getpid(), 0
        self._facts: collections.deque[dict[str, object]] = collections.deque()
        self._finished = threading.Event()
        self._clocks: _ranks.ClockComparison | None = None
        wall, origin = time.time_ns(), lib.gev_now()
        facts = {"host": os.uname().nodename, "wall_ns": wall, **(place._asdict() if place else {})}
        self._start = self._line("gpuevent", facts)[1:]
        self._start += self._line("process_name", {"name": _program_name()})
        trace = lib.gev_trace_start(origin, self._pid)
        try:
            if not trace:
                raise last_error()
            self._trace = ffi.gc(trace, lib.gev_trace_free)
            if place:
                self._clocks = _ranks.ClockComparison(origin, self._facts.append)
            threading.Thread(target=self._run, name="gpuevent-trace", daemon=True).start()
        except BaseException:
            lib.gev_trace_stop(trace, 0)
            if self._clocks:
                self._clocks.finish(hurry=True)
            self._file.close()
            raise

    def _line(self, name: str, facts: dict[str, object]) -> bytes:
        start = b',\n{"ph":"M","name":"%b","pid":%d,"args":' % (name.encode(), self._pid)
        return start + facts_as_json(facts) + b"}"

    def _write_facts(self) -> None:
        while self._facts:
            self._file.write(self._line("gpuevent", self._facts.popleft()))

    def _run(self) -> None:
        text, size = ffi.new("const char **"), ffi.new("size_t *")
        status, dropped = PENDING, 0
        try:
            self._file.write(_HEADER + self._start)
            while status == PENDING:
                status = lib.gev_trace_read(self._trace, text, size)
                if size[0]:
                    self._file.write(ffi.buffer(text[0], size[0]))
                if dropped != (dropped := lib.gev_trace_dropped(self._trace)):
                    self._facts.append({"dropped": dropped})
                self._write_facts()
                self._steps += 1
            if self._clocks:
                self._clocks.join()
                self._write_facts()
            self._file.write(self._line("gpuevent", {"dropped": dropped}) + b"\n]}\n", last=True)
        finally:
            self._file.close()
            self._finished.set()

    def _stop(self, patience: float, *, hurry: bool) -> bool:
        """Whether the file has been closed."""
        lib.gev_trace_stop(self._trace, int(patience * 1e9))
        if self._clocks:
            self._clocks.finish(hurry=hurry)
        steps = None
        while steps != (steps := self._steps):
            if self._finished.wait(1.0 if hurry else _DISK_PATIENCE):
                return True
        return False

    def close(self, patience: float, *, quietly: bool) -> None:
        """With `quietly`, only the file tells of events that were dropped."""
        try:
            closed = self._stop(patience, hurry=False)
        except BaseException:  # Ctrl-C, or a signal's handler that exits.
            self._stop(0, hurry=True)
            raise
        path, dropped = self.path, lib.gev_trace_dropped(self._trace)
        if not closed:
            log.error("gpuevent: the trace %r is unfinished: the disk or a driver hangs", path)
        elif self._file.lost:
            log.error("gpuevent: the trace %r lacks %d events", path, self._file.lost + dropped)
        elif dropped and not quietly:
            log.warning(
                "gpuevent: the trace %r lacks %d events: a stream or the disk was too far behind, "
                "or a stream failed. Synchronize now and then, and before the profile stops",
                path,
                dropped,
            )

    def disown(self) -> None:
        """In the child of a fork."""
        self._file.close(unlock=False)
