"""A job for torchrun in which rank 1 is slow, and has the clocks of another host."""

# ruff: noqa: E402
# Rank 1 starts anew before it spends seconds on importing PyTorch.
import os
import sys
import time

SHIFT = 1000

if os.environ["RANK"] == "1" and sys.argv[1] != "shifted":
    unshare = ["unshare", "--map-root-user", "--time", "--monotonic", str(SHIFT), "--fork"]
    os.execvp("unshare", [*unshare, sys.executable, __file__, "shifted", *sys.argv[1:]])

import torch
import torch.distributed as dist

from gpuevent.profiler import mark, profile, span

if os.environ["RANK"] == "1":
    wall = time.time_ns
    time.time_ns = lambda: wall() - SHIFT * 10**9


def note_the_time():
    """The mark lies between two readings of the clock that both ranks really share."""
    shift = SHIFT * 10**9 if os.environ["RANK"] == "1" else 0
    before = time.monotonic_ns() - shift
    mark("now")
    mark("true time", between=[str(before), str(time.monotonic_ns() - shift)])


def train():
    for _ in range(5):
        with span("compute"):
            time.sleep(0.15 if dist.get_rank() == 1 else 0.01)
        with span("all_reduce"):
            dist.all_reduce(torch.ones(4))


folder = sys.argv[-1]
with profile(trace=f"{folder}/early.json"):  # As under `gpuevent run`: the group comes later.
    note_the_time()
    dist.init_process_group("gloo")
    train()
dist.barrier()
if dist.get_rank() == 1:
    with profile(trace=f"{folder}/alone.json"):
        pass
dist.barrier()
with profile(trace=f"{folder}/short.json.gz"):
    note_the_time()
dist.barrier()
dist.destroy_process_group()
