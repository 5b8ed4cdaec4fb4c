"""`await`: each event loop has a mailbox, into which the core puts what has completed."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import itertools
import weakref
from collections.abc import Generator
from typing import Any

from gpuevent._failures import check_mark
from gpuevent._native import PENDING, Handle, check, ffi, lib, own

_BATCH = 256
_tokens = itertools.count(1)


class _Mailbox:
    """Kept alive by its loop, until that is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop  # So that no other loop gets its id.
        self.handle = own(lib.gev_mailbox_new)
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self._tokens = ffi.new("uint64_t[]", _BATCH)
        # In an empty context, or the loop would keep the caller's current stream alive.
        contextvars.Context().run(loop.add_reader, lib.gev_mailbox_file(self.handle), self._empty)
        _mailboxes[id(loop)] = weakref.ref(self, functools.partial(_mailboxes.pop, id(loop)))

    def _empty(self) -> None:
        count = _BATCH
        while count == _BATCH:
            count = lib.gev_mailbox_take(self.handle, self._tokens, _BATCH)
            for token in ffi.unpack(self._tokens, count):
                future = self.waiting.get(token)
                if future is not None and not future.done():
                    future.set_result(None)


_mailboxes: dict[int, weakref.ref[_Mailbox]] = {}


def completion(mark: Handle) -> Generator[Any, None, None]:
    """Suspend the running task until the mark is complete, and raise its failure if it has one."""
    if lib.gev_mark_query(mark) == PENDING:
        check(lib.gev_mark_reachable(mark))
        loop = asyncio.get_running_loop()
        known = _mailboxes.get(id(loop))
        mailbox = (known and known()) or _Mailbox(loop)
        token = next(_tokens)
        subscription = own(lib.gev_mark_subscribe, mark, token, mailbox.handle)
        try:
            mailbox.waiting[token] = woken = loop.create_future()
            yield from woken
        finally:
            mailbox.waiting.pop(token, None)
            del subscription  # Cancels it, though a traceback may keep this frame.
    if status := lib.gev_mark_query(mark):
        check_mark(mark, status)
