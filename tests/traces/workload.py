"""A program that puts every kind of event into a trace, in the orders that are hard to write."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import gpuevent as ge
from gpuevent.profiler import mark, span

ODD_NAME = 'a "b" \\ </script> \x1b[2J é😀 \udc80\0'
ODD_NAME_AS_WRITTEN = 'a "b" \\ </script> \x1b[2J é😀 \\udc80\\x00'


def pipeline(device, steps):
    copy, compute = ge.Stream(device), ge.Stream(device)
    for step in range(steps):
        with span("step", step=step, loss=float("nan")):
            with copy.hold(timeout=120):
                with copy, span("load"):
                    copy.sleep(0.002)
                with compute, span("forward"):
                    compute.wait_stream(copy)
                    with span(ODD_NAME):
                        compute.sleep(0.001)
            compute.synchronize()
    mark("epoch", done=True)


def crossing_threads(device):
    """Two threads' spans on one stream, of which the first to begin is the first to end."""
    shared, turn = ge.Stream(device), threading.Barrier(2, timeout=120)

    def second():
        turn.wait()
        with span("second thread", stream=shared):
            shared.sleep(0.001)
            turn.wait()
            turn.wait()
            shared.sleep(0.001)

    thread = threading.Thread(target=second, name="second")
    thread.start()
    with span("first thread", stream=shared):
        shared.sleep(0.001)
        turn.wait()
        turn.wait()
    turn.wait()
    thread.join()
    shared.synchronize()


async def crossing_tasks():
    async def request():
        with span("request"):
            await asyncio.sleep(0)

    await asyncio.gather(request(), request(), request())


def run(device="cpu", steps=3):
    pipeline(device, steps)
    crossing_threads(device)
    with ThreadPoolExecutor(1, "tasks") as pool:  # the caller's thread may have a running loop
        pool.submit(asyncio.run, crossing_tasks()).result()
