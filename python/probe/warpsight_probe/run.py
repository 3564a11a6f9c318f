"""One run of a script under `record` or `optimize`: it is measured, reports back, and waits to be ended."""

from __future__ import annotations

import dataclasses
import fcntl
import os
import runpy
import statistics
import sys
import threading
import time
import zlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from .measure import (
    WARM_STEPS,
    Measurement,
    Schedule,
    Stage,
    compilations,
    is_distributed,
    schedule_for,
    synchronize,
    trace_name,
)
from .numbers import Numbers, nudge_weights, own_random_stream
from .steps import Patches, StepFinder
from .supervised import card_lock_path, exit_when_abandoned, ranks_here, send
from .tracing import card, save_trace

# Eight workers hold 16 batches ready. Until those are used up, a slow loader does not show.
PREFETCHED_STEPS = 16
LOADER_SHARE = 0.05
MOST_RECOMPILING_STEPS = 4


class Run:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan, self.pid = plan, os.getpid()
        self.patches = Patches()
        self.datasets: set[str] = set()
        self.has_workers = False
        self.models: dict[int, dict[str, Any]] = {}
        self.lock: Any = None
        self.first_call_s: float | None = None
        self.captured = 0
        self.restart()
        self.finder = StepFinder(self, plan["steps"])
        self.patches.wrap(DataLoader, "_get_iterator", self.loader_started)
        self.patches.wrap(_MapDatasetFetcher, "fetch", self.fetch)
        if plan["compare"]:
            torch.manual_seed(self.rank)
            self.patches.wrap(
                torch.autograd, "backward", lambda *args, **kwargs: self.numbers.backward(*args, **kwargs)
            )
        if plan["captures"]:
            self.patches.wrap(torch.cuda.CUDAGraph, "capture_begin", self.capture_begin)
            self.patches.wrap(torch.cuda.CUDAGraph, "capture_end", self.capture_end)
        if plan["changes"]:
            sys.path.append(os.path.dirname(plan["changes"]))
            self.changes = runpy.run_path(plan["changes"], run_name="speedups")

    @property
    def rank(self) -> int:
        return torch.distributed.get_rank() if is_distributed() else int(os.environ.get("RANK", 0))

    def restart(self) -> None:
        self.steps = -1
        for entry in self.models.values():
            entry.pop("inSteps", None)
        self.calls_in_step = 0
        self.fetch_s = self.waited_s = 0.0
        self.shapes: dict[tuple[int, int], set[object]] = {}
        self.compiling_steps, self.compiled = 0, compilations()
        self.numbers, self.measurement = Numbers(), Measurement(lambda: 0)
        self.stages = self.all_stages()

    def boundary(self, optimizer: torch.optim.Optimizer | None) -> None:
        self.steps += 1
        self.calls_in_step = 0
        self.require_gpu()
        if self.plan["compare"] and self.numbers.collecting:
            self.numbers.end_step(optimizer)
            self.numbers.collecting = self.steps < WARM_STEPS
        self.compiling_steps += compilations() > self.compiled
        self.compiled = compilations()
        if self.plan["changes"] and self.compiling_steps > MOST_RECOMPILING_STEPS:
            self.finish({"failure": "recompiles"})
        next(self.stages)

    def require_gpu(self) -> None:
        if self.plan["needsGpu"] and not torch.cuda.is_initialized():
            self.finish({"failure": "gpu-unused" if torch.cuda.is_available() else "no-gpu"})

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self.first_call_s = self.first_call_s or time.perf_counter()
        inner = model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
        if self.plan["draws"] and id(inner) not in self.models:
            nudge_weights(inner)
        entry = self.models.setdefault(id(inner), {"name": type(inner).__name__, "withGradients": False})
        entry["withGradients"] |= torch.is_grad_enabled()
        self.calls_in_step += 1
        if self.steps >= 0 and torch.is_grad_enabled() == entry["withGradients"]:
            entry["inSteps"] = True
            shapes = tuple(leaf.shape for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor))
            self.shapes.setdefault((id(inner), self.calls_in_step), set()).add(shapes)
        if not (self.plan["compare"] and self.numbers.collecting):
            return call(*args, **kwargs)
        seed = zlib.crc32(repr((self.plan["draws"], self.rank, self.steps, self.calls_in_step)).encode())
        with own_random_stream(seed, on_gpu=True):
            result = call(*args, **kwargs)
        self.numbers.outputs(result)
        return result

    def loader_started(self, plain: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        self.datasets.add(type(loader.dataset).__name__)
        self.has_workers |= loader.num_workers > 0
        return plain(loader)

    def fetch(self, plain: Callable[..., Any], fetcher: object, indexes: object) -> Any:
        started = time.perf_counter()
        if self.plan["compare"]:
            with own_random_stream(zlib.crc32(repr(indexes).encode()), on_gpu=False):
                batch = plain(fetcher, indexes)
        else:
            batch = plain(fetcher, indexes)
        self.fetch_s += time.perf_counter() - started
        return batch

    def capture_begin(self, plain: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self.capture_profiler = torch.profiler.profile(record_shapes=True, with_stack=True)
        self.finder.start_profiler(self.capture_profiler)
        plain(*args, **kwargs)

    def capture_end(self, plain: Callable[..., None], graph: object) -> None:
        plain(graph)
        self.capture_profiler.stop()
        name = f"graph_capture_rank_{self.rank}.{self.captured}.json.gz"
        save_trace(self.capture_profiler, os.path.join(self.plan["traces"], "capture_traces", name))
        self.captured += 1

    def tell(self, stage: str) -> None:
        send(self.plan, f"status-{self.rank}", {"stage": stage, "steps": self.steps})

    def take_turn(self, keep: bool = False) -> None:
        """While one run is timed, other runs on the same card wait between their steps."""
        self.tell("warming")
        if not torch.cuda.is_initialized() or is_distributed():
            return
        if not self.lock:
            uuid = getattr(torch.cuda.get_device_properties(torch.cuda.current_device()), "uuid", "gpu")
            self.lock = open(card_lock_path(self.plan, str(uuid)), "a")  # noqa: SIM115
        started = time.perf_counter()
        self.tell("waiting")
        # Unlike flock, this kind of lock does not pass to a loader's workers.
        fcntl.lockf(self.lock, fcntl.LOCK_EX)
        self.waited_s += time.perf_counter() - started
        if not keep:
            self.end_turn()
            self.tell("warming")

    def end_turn(self) -> None:
        if self.lock:
            fcntl.lockf(self.lock, fcntl.LOCK_UN)

    def all_stages(self) -> Stage:
        plan, measurement = self.plan, self.measurement
        schedule = Schedule(**plan["schedule"]) if plan["schedule"] else None
        threading.Thread(target=exit_when_abandoned, args=(plan,), daemon=True).start()
        times_s = yield from measurement.warm_up(schedule.warm if schedule else None, self.take_turn)
        warming_s = time.perf_counter() - (self.first_call_s or time.perf_counter()) - self.waited_s
        if not schedule:
            step_s = statistics.median(times_s[-3:])
            loader_matters = self.has_workers or self.fetch_s > LOADER_SHARE * step_s * len(times_s)
            lead = PREFETCHED_STEPS if measurement.agree(loader_matters) else 1
            schedule = schedule_for(len(times_s), lead, measurement.agree(step_s))
        self.finder.watching_calls = self.numbers.collecting = False

        if not plan["captures"]:
            self.take_turn(keep=True)
            self.tell("timing")
            yield from measurement.time_steps(schedule)
        peak_bytes = torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else None
        if plan["trace"]:
            yield from measurement.time_host(schedule)
            self.tell("profiling")
            profiler = yield from measurement.profile(schedule, with_stack=plan["trace"] == "full")
            self.end_turn()
            measurement.save(profiler, schedule, os.path.join(plan["traces"], trace_name()))
        models = [entry for entry in self.models.values() if entry.pop("inSteps", False)]
        self.finish(
            {
                "source": self.finder.kind,
                "schedule": dataclasses.asdict(schedule),
                "stepsUs": measurement.steps_us,
                "unusualSteps": measurement.unusual_steps,
                "hostUs": measurement.host_us,
                "warmingUs": 1e6 * warming_s,
                "peakBytes": peak_bytes,
                "numbers": self.numbers.steps,
                "models": models,
                "datasets": sorted(self.datasets),
                "shapesVary": any(len(seen) > 2 for seen in self.shapes.values()),
                "captures": self.finder.captures,
                "card": (card() or {}).get("name"),
            }
        )

    def finish(self, result: dict[str, Any]) -> NoReturn:
        """Does not return or raise: a script's `finally` would save a model that has had a few dozen steps."""
        synchronize()
        self.end_turn()
        ranks = torch.distributed.get_world_size() if is_distributed() else 1
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        send(self.plan, f"result-{self.rank}", {**result, "ranksHere": ranks_here(ranks)})
        exit_when_abandoned(self.plan)

    def at_exit(self) -> dict[str, Any]:
        self.stages.close()
        facts = {"steps": max(0, self.steps), "calls": self.finder.calls}
        return {"hasTorch": True, "hasGpu": torch.cuda.is_available(), **facts}
