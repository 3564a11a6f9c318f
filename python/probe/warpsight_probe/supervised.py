"""The start of every Python process under `record` and `optimize`. PyTorch is left alone until the script imports it.

src/trial/protocol.ts describes the plan that comes in and the files that go out. src/trial/run-script.ts adds the
run's own places to the plan.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import json
import mmap
import os
import random
import re
import sys
import time
from typing import Any, NoReturn

from . import shim
from .imports import after_import

# As torchrun and accelerate, DeepSpeed, Open MPI and MPICH name the number of ranks on this node.
LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_mapped_plans = []


def send(plan: dict[str, Any], name: str, message: dict[str, Any]) -> None:
    """All of a job's nodes share one mailbox, so a result also says how many ranks will give one."""
    if name.startswith("result-"):
        ranks = sys.modules["torch"].distributed
        message = {
            **message,
            "worldSize": ranks.get_world_size() if ranks.is_available() and ranks.is_initialized() else 1,
        }
    path = os.path.join(plan["mailbox"], name)
    part = f"{path}.{os.urandom(4).hex()}.part"
    with open(part, "w") as file:
        json.dump(message, file)
    os.replace(part, f"{path}.json")


def is_abandoned(plan: dict[str, Any]) -> bool:
    """Whether the guard, which would end this process, has been killed. It holds a lock on the plan while it lives."""
    try:
        with open(plan["path"], "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def exit_when_abandoned(plan: dict[str, Any]) -> NoReturn:
    while not is_abandoned(plan):
        time.sleep(1)
    os._exit(1)


def card_lock_path(plan: dict[str, Any], card: str) -> str:
    """One file for all runs on a card, also those of other warpsights."""
    return os.path.join(plan["locks"], f"{card}.lock")


def ranks_here(ranks: int) -> int:
    """How many of a job's `ranks` run on this node."""
    for name in LOCAL_SIZES:
        if os.environ.get(name, "").isdigit():
            return min(ranks, int(os.environ[name]))
    # As in "2(x3),1": two tasks on each of three nodes, then one.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]
    # A task may start several ranks of its own, as with torch.multiprocessing.
    return max(1, ranks * tasks[int(os.environ.get("SLURM_NODEID", 0))] // sum(tasks)) if tasks else ranks


def install(plan_path: str) -> None:
    with open(plan_path, "rb") as file:
        plan = {**json.load(file), "path": plan_path}
        # This shows the guard that the probe is in this process, and in those that it forks.
        _mapped_plans.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    shim.install(plan["shim"])
    if plan.get("compare"):
        random.seed(0)
        after_import("numpy.random", lambda module: module.seed(0))
    runs = []

    def start(_torch: object) -> None:
        from .run import Run

        runs.append(Run(plan))

    def say_goodbye() -> None:
        facts = runs[0].at_exit() if runs else {"hasTorch": False, "hasGpu": False, "steps": 0, "calls": 0}
        with contextlib.suppress(OSError):
            send(plan, f"exit-{os.urandom(8).hex()}", {**facts, "python": sys.executable})

    after_import("torch", start)
    atexit.register(say_goodbye)
