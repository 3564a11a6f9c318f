"""Runs real jobs over gloo, each with a planted delay under the profiler and then without the delay.

    python gloo_jobs.py FOLDER

Writes FOLDER/JOB/rank-N.json.gz, and FOLDER/won.json with what removing the delay won a step, in microseconds.
Sleeps stand for most of the work, so that the times hold on a busy machine with fewer cores than ranks.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import ProfilerActivity, profile, schedule

RANKS = 3
STEPS = 4
folder = Path(sys.argv[1])


def work(ms):
    torch.ones(8, 8) @ torch.ones(8, 8)
    time.sleep(ms / 1000)
    torch.ones(8, 8) @ torch.ones(8, 8)


def data_parallel(rank):
    """Rank 1 loads its data slowly."""
    model = DistributedDataParallel(torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(4)]), bucket_cap_mb=0.02)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(delayed):
        work(20 + 300 * (delayed and rank == 1))
        model(torch.ones(8, 64)).sum().backward()
        optimizer.step()

    return step


def partly_hidden(rank):
    """Rank 2 is late for an all-reduce that the others overlap, so the job loses only a part of the delay."""
    tensor = torch.ones(1000)

    def step(delayed):
        work(10 + 380 * (delayed and rank == 2))
        pending = dist.all_reduce(tensor, async_op=True)
        work(10 if rank == 2 else 110)
        pending.wait()
        dist.barrier()

    return step


def pipeline(rank):
    """Each rank is a stage. The delay lies in each micro-batch of the middle one, and so counts several times."""
    tensor = torch.ones(1000)

    def step(delayed):
        for before, after in [(rank - 1, rank + 1), (rank + 1, rank - 1)]:
            for _ in range(3):
                if 0 <= before < RANKS:
                    dist.recv(tensor, before)
                work(8 + 50 * (delayed and rank == 1))
                if 0 <= after < RANKS:
                    dist.send(tensor, after)
        dist.all_reduce(tensor)

    return step


def timed_us(step, delayed, trace):
    """Both runs are profiled, so the delay is all that differs."""
    times = []
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True, schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1)) as profiler:
        dist.barrier()
        for _ in range(STEPS + 1):
            start = time.perf_counter()
            step(delayed)
            times.append(time.perf_counter() - start)
            profiler.step()
    if trace:
        trace.parent.mkdir(exist_ok=True)
        profiler.export_chrome_trace(str(trace))
    return 1e6 * statistics.mean(times[2:])


def run(rank):
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    dist.init_process_group("gloo", init_method=(folder.resolve() / "store").as_uri(), rank=rank, world_size=RANKS)
    won = {}
    for job in [data_parallel, partly_hidden, pipeline]:
        step = job(rank)
        won[job.__name__] = timed_us(step, True, folder / job.__name__ / f"rank-{rank}.json.gz") - timed_us(step, False, None)
    if rank == 0:
        (folder / "won.json").write_text(json.dumps(won))
    dist.destroy_process_group()


if __name__ == "__main__":
    # Imported once, before the ranks are forked.
    import torch._dynamo

    torch.multiprocessing.start_processes(run, nprocs=RANKS, start_method="fork")
