"""PyTorch's profiler, and the file that it leaves."""

from __future__ import annotations

import gzip
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch

from .devices import used_cards

LIBRARIES = ("transformers", "lightning", "pytorch_lightning", "accelerate", "timm", "triton", "deepspeed")
TRAINERS = {
    "transformers.trainer": "transformers.Trainer",
    "lightning.pytorch.trainer": "lightning.Trainer",
    "pytorch_lightning.trainer": "lightning.Trainer",
}


def new_profiler(steps: int | None, with_stack: bool) -> torch.profiler.profile:
    """With `steps` it warms up for one step and then records so many."""
    schedule = None if steps is None else torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1)
    return torch.profiler.profile(record_shapes=True, profile_memory=True, with_stack=with_stack, schedule=schedule)


def mark_trainer() -> None:
    """A stack begins where the profiler does, so the trainer that runs the loop is named in a range of its own."""
    frame: Any = sys._getframe()
    while frame:
        for module, mark in TRAINERS.items():
            if frame.f_globals.get("__name__", "").startswith(module):
                with torch.profiler.record_function(mark):
                    return
        frame = frame.f_back


def card() -> dict[str, object] | None:
    if not torch.cuda.is_initialized():
        return None
    found = torch.cuda.get_device_properties(used_cards()[0])
    names = {
        "name": "name",
        "smCount": "multi_processor_count",
        "memoryBytes": "total_memory",
        "l2Bytes": "L2_cache_size",
        "clockKhz": "clock_rate",
        "memoryClockKhz": "memory_clock_rate",
        "memoryBusBits": "memory_bus_width",
    }
    properties = {ours: getattr(found, theirs, None) for ours, theirs in names.items()}
    return {**properties, "computeCapability": f"{found.major}.{found.minor}"}


def versions() -> dict[str, object]:
    loaded = {name: getattr(sys.modules[name], "__version__", None) for name in LIBRARIES if name in sys.modules}
    own = {"python": platform.python_version(), "torch": torch.__version__, "cuda": torch.version.cuda}
    return {**own, "hip": torch.version.hip, **loaded}


def save_trace(
    profiler: torch.profiler.profile, path: str, notes: Callable[[int], dict[str, object]] | None = None
) -> None:
    """`notes` takes the number of kernels in the trace, and gives the value of its `warpsight` key."""
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(os.path.join(folder, "trace.json"))
        with open(os.path.join(folder, "trace.json"), "rb") as file:
            text = file.read()
    if notes:
        kernels = len(re.findall(rb'"cat": ?"kernel"', text))
        value = json.dumps({"version": 1, **notes(kernels), "card": card(), "versions": versions()})
        text = text.replace(b'"traceEvents"', b'"warpsight": ' + value.encode() + b',\n"traceEvents"', 1)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with gzip.open(path, "wb", compresslevel=3) as packed:
        packed.write(text)
