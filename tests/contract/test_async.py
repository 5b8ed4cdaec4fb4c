import asyncio
import concurrent.futures
import threading

import pytest

from tests.support import LONG, no_leaks


def test_await_lets_the_loop_run_until_the_work_is_done(stream):
    async def main():
        with stream.hold():
            event = stream.record_event()
            waiters = [asyncio.ensure_future(each) for each in (event, stream)]
            await asyncio.sleep(0.02)
            assert not any(waiter.done() for waiter in waiters)
        await asyncio.wait_for(asyncio.gather(*waiters), LONG)
        assert event.query()
        await event

    asyncio.run(main())


@pytest.mark.one_mode
def test_one_loop_is_woken_again_and_again(stream):
    async def main():
        for _ in range(3):
            with stream.hold():
                waiter = asyncio.ensure_future(stream)
                await asyncio.sleep(0)
            await asyncio.wait_for(waiter, LONG)
            assert waiter.done()

    asyncio.run(main())


def test_cancelling_one_waiter_leaves_the_others(stream):
    async def main():
        with stream.hold():
            event = stream.record_event()
            kept, future, dropped = asyncio.ensure_future(event), event.future(), event.future()
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(event, 0.01)
            assert dropped.cancel()
        await asyncio.wait_for(kept, LONG)
        assert future.result(LONG) is None
        assert concurrent.futures.wait([dropped], 0).done

    with no_leaks():
        asyncio.run(main())


def test_a_slow_callback_holds_up_no_gate_and_no_await(stream, host):
    entered, finish = threading.Event(), threading.Event()
    with stream.hold():
        future = stream.record_event().future()
        future.add_done_callback(lambda _: (entered.set(), finish.wait(LONG)))
    try:
        assert entered.wait(LONG)
        with stream.hold():
            host.wait_stream(stream)
        host.sleep(0.01)
        asyncio.run(asyncio.wait_for(host, LONG / 2))
    finally:
        finish.set()
