"""The Python side of the notifier thread: it resolves futures, and wakes asyncio loops."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Generator
from typing import Any

from gpuevent import _failures
from gpuevent._native import PENDING, Handle, check, ffi, lib, own, text

_BATCH = 1024
_tokens = itertools.count(1)
_thread = threading.local()

waiting: dict[int, list[Any]] = {}
"""By token: the future, its asyncio loop or None, and the subscription. To pop is to claim."""


def refuse_to_block() -> None:
    """Raise if this is the notifier, which cannot wait for its own work."""
    if getattr(_thread, "is_notifier", False):
        raise RuntimeError(
            "a future's callback cannot block on another of gpuevent's futures, which the same "
            "thread has to resolve: use add_done_callback or event.synchronize()"
        )


def subscribe(mark: Handle, future: Any, loop: Any = None) -> int:
    token = next(_tokens)
    entry = [future, loop]
    try:
        waiting[token] = entry
        entry.append(own(lib.gev_mark_subscribe(mark, token)))
    except BaseException:
        waiting.pop(token, None)
        raise
    return token


def completion(mark: Handle) -> Generator[Any, None, None]:
    """Suspend an asyncio task until the mark is complete."""
    if lib.gev_mark_query(mark) == PENDING:
        import asyncio

        refuse_to_block()
        check(lib.gev_mark_reachable(mark))
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        token = subscribe(mark, woken, loop)
        try:
            yield from woken
        finally:
            waiting.pop(token, None)
    _failures.check_mark(mark, lib.gev_mark_query(mark))


def _wake(futures: list[Any]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def _deliver_batch(notice: Any) -> None:
    """Deliver `notice` and those behind it, with one wake-up for each loop."""
    by_loop: dict[Any, list[Any]] = {}
    for count in itertools.count(1):
        if notice.kind == lib.GEV_NOTICE_FORGET:
            _failures.forget(notice.token)
        elif notice.kind == lib.GEV_NOTICE_UNSEEN:
            _guarded(_failures.log_unseen, notice.token, text(notice.message))
        elif entry := waiting.pop(notice.token, None):
            by_loop.setdefault(entry[1], []).append(entry[0])
        if count == _BATCH or lib.gev_notice_take(notice, False):
            break
    plain = by_loop.pop(None, ())
    for loop, futures in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(_wake, futures)
    for future in plain:  # Last, because their callbacks may be slow.
        _guarded(future.resolve)


def _guarded(function: Any, *arguments: Any) -> None:
    """Every waiter depends on this thread, so nothing that users' code raises may end it."""
    try:
        function(*arguments)
    except BaseException:
        import traceback

        with contextlib.suppress(Exception):
            traceback.print_exc()


def _run() -> None:
    _thread.is_notifier = True
    notice = ffi.new("gev_notice *")
    while lib.gev_notice_take(notice, True) != PENDING:
        _guarded(_deliver_batch, notice)


def after_fork() -> None:
    _thread.is_notifier = False


ffi.def_extern("gevpy_run_notifier")(_run)
