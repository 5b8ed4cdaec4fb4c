"""What happens at fork and at exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from gpuevent import _notifier
from gpuevent._native import PENDING, lib
from gpuevent._waiting import SLICE_NS

tasks: dict[int, Any] = {}
"""By token, the future of each cpu task that has not finished."""

after_drain: list[Callable[[], None]] = []
"""Called at exit, once the queued work has finished and while everything can still be used."""


def _abandon_futures(reason: str) -> None:
    futures = [entry[0] for entry in list(_notifier.waiting.values())]
    futures += list(tasks.values())
    _notifier.waiting.clear()
    for future in futures:
        future.abandon(reason)


def _after_fork() -> None:
    _notifier.after_fork()
    _abandon_futures("the work was pending at fork, so it runs in the parent process alone")
    tasks.clear()


def _drain() -> None:
    while lib.gev_drain(SLICE_NS) == PENDING:
        pass


def _finish_work() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            if not interrupted or hasattr(sys, "ps1"):
                _drain()
                lib.gev_report_unseen()
                _drain()
        for function in after_drain:
            function()
    finally:
        lib.gev_leave_cells()


def _at_exit() -> None:
    lib.gev_exit_begin()
    try:
        _finish_work()
    finally:
        lib.gev_exit_finish()
        lib.gevpy_stop_finalizers()
        _abandon_futures("the interpreter exited before the work was complete")


def _at_end_of_main_thread() -> None:
    """A forked child of multiprocessing ends with os._exit, so this is its only notice."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        if not any(thread.is_alive() for thread in _other_threads()):
            lib.gev_exit_begin()
        _finish_work()


def _other_threads() -> list[threading.Thread]:
    this = threading.current_thread()
    return [each for each in threading.enumerate() if not each.daemon and each is not this]


def install() -> None:
    os.register_at_fork(after_in_child=_after_fork)
    atexit.register(_at_exit)
    # The hook that concurrent.futures uses. It refuses once the interpreter is shutting down.
    with contextlib.suppress(AttributeError, RuntimeError):
        threading._register_atexit(_at_end_of_main_thread)  # type: ignore[attr-defined]
