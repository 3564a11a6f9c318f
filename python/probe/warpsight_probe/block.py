"""`with warpsight.record():` in the user's own process, where the number of steps to come is not known.

So the first steps are profiled at once, in case no more follow. If the loop goes on for long enough, it is measured as
the command would measure it, and that trace is the one that is kept.
"""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .devices import agree, synchronize
from .internals import too_old
from .measure import Measurement, Stage, schedule_for
from .one_offs import OneOffs
from .steps import StepFinder
from .tracing import new_profiler, save_trace

FIRST_STEPS = 4


class Block:
    def __init__(self, path: str) -> None:
        if cause := too_old("torch"):
            raise RuntimeError(cause)
        self.path = path
        self.first = new_profiler(None, with_stack=True)
        self.is_first_running = False
        self.is_saved = False

    def __enter__(self) -> None:
        if not torch.cuda.is_available():
            warnings.warn("PyTorch finds no GPU here, so warpsight records only the host", stacklevel=4)
        self.stages = self.all_stages()
        self.finder = StepFinder(self)
        self.one_offs = OneOffs(self.finder.patches)
        self.finder.watch_existing_optimizers()
        self.finder.start_profiler(self.first)
        self.is_first_running = True

    def __exit__(self, error: object, *_: object) -> None:
        self.finder.close()
        self.stages.close()
        self.stop_first()
        if not (error or self.is_saved):
            save_trace(self.first, self.path)

    def stop_first(self) -> None:
        if self.is_first_running:
            synchronize()
            self.first.stop()
            self.is_first_running = False

    def restart(self) -> None:
        self.stages.close()
        self.stages = self.all_stages()

    def boundary(self) -> None:
        self.one_offs.note()
        next(self.stages, None)

    def backward(self, roots: Any) -> None:
        pass

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return call(*args, **kwargs)

    def all_stages(self) -> Stage:
        if self.finder.kind != "optimizer":
            yield  # A model's first call sets libraries up. An optimiser's first step ends after that.
        for step in range(FIRST_STEPS):
            with torch.profiler.record_function(f"ProfilerStep#{step}"):
                yield
        self.stop_first()
        measurement = Measurement(self.one_offs)
        times_s = yield from measurement.warm_up(None, lambda: None)
        schedule = schedule_for(len(times_s), 1, agree(statistics.median(times_s[-3:])))
        self.finder.watching_calls = False
        yield from measurement.time_steps(schedule)
        yield from measurement.time_host(schedule)
        profiler = yield from measurement.profile(schedule, with_stack=True)
        measurement.save(profiler, schedule, self.path)
        self.is_saved = True
        self.finder.close()
