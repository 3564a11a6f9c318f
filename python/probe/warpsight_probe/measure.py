"""What is done with a script's steps: wait until they are steady, time them, time the host, and profile.

Each stage is a generator that yields once for every step that it lets the script make. Timing comes first, because
launches may stay slower once a profiler has run.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import torch

from .devices import agree, is_distributed, synchronize, used_cards
from .host_time import HostTimer
from .internals import compilations
from .one_offs import OneOffs
from .tracing import mark_trainer, new_profiler, save_trace

Stage = Generator[None, None, None]

WARM_STEPS, FEWEST_WARM_STEPS, MOST_WARM_STEPS = 10, 4, 50
WARM_S = 30
STEADY_WITHIN = 0.1
TIMED_STEPS, FEWEST_TIMED_STEPS, MOST_TIMED_STEPS = 20, 6, 200
SHORTEST_TIMING_S, LONGEST_TIMING_S = 1.5, 20
SLOW_STEP_S = 2
# A script's first steps set things up, whatever they write.
STARTING_STEPS = 2


@dataclass
class Schedule:
    """Counts of steps. The first run chooses them, and later runs repeat them, so that they time the same batches."""

    warm: int
    lead: int
    timed: int
    host: int
    profiled: int


def is_steady(times_s: list[float]) -> bool:
    slow = sum(times_s) > WARM_S
    if len(times_s) < (FEWEST_WARM_STEPS if slow else WARM_STEPS):
        return False
    half = min(3, len(times_s) // 2)
    earlier, later = statistics.median(times_s[-2 * half : -half]), statistics.median(times_s[-half:])
    return later > (1 - STEADY_WITHIN) * earlier or len(times_s) >= (WARM_STEPS if slow else MOST_WARM_STEPS)


def schedule_for(warm: int, lead: int, step_s: float, shapes_vary: bool = False) -> Schedule:
    wanted = max(TIMED_STEPS * (2 if shapes_vary else 1), SHORTEST_TIMING_S / step_s)
    timed = min(wanted, LONGEST_TIMING_S / step_s, MOST_TIMED_STEPS)
    few = 2 if step_s > SLOW_STEP_S else 3
    return Schedule(warm, lead, max(FEWEST_TIMED_STEPS, round(timed)), few, few)


def steps_to_whole_periods(pauses: list[int], timed: int, elapsed_s: float) -> int:
    """How many more steps to time, so that checkpoints and evaluations get their true share.

    With a checkpoint in every 25th step, 20 timed steps would give it a share of 0 or of a twentieth. So 25 are timed.
    One that was seen once is waited for, for a while.
    """
    steps_left = int((LONGEST_TIMING_S / elapsed_s - 1) * timed)
    if len(pauses) == 1:
        return min(timed, steps_left) if timed < 2 * MOST_TIMED_STEPS and steps_left > 0 else 0
    missing = -timed % (pauses[-1] - pauses[-2]) if pauses else 0
    return missing if missing <= max(steps_left, timed) else 0


class Measurement:
    def __init__(self, one_offs: OneOffs) -> None:
        self.one_offs = one_offs
        one_offs.notes.clear()
        self.steps_us: list[float] = []
        self.compiling_steps: list[int] = []
        self.pausing_steps: list[int] = []
        self.pauses_repeat = False
        self.host: HostTimer | None = None
        self.host_us: float | None = None

    def pauses(self) -> list[int]:
        return [step for step in self.one_offs.pausing() if step >= STARTING_STEPS]

    def time_steps(self, schedule: Schedule, may_extend: bool = False) -> Stage:
        """Events on the stream mark the steps, so the host is never held up."""
        cards = used_cards()
        marks: list[Any] = []

        def mark() -> None:
            marks.append(torch.cuda.Event(enable_timing=True) if cards else time.perf_counter())
            if cards:
                marks[-1].record(torch.cuda.current_stream(cards[0]))

        for _ in range(schedule.lead):
            yield
        first, started_s, wanted = self.one_offs.steps, time.perf_counter(), schedule.timed
        mark()
        for _ in range(4):
            for _ in range(wanted):
                yield
                mark()
            schedule.timed, elapsed_s = len(marks) - 1, time.perf_counter() - started_s
            wanted = int(agree(steps_to_whole_periods(self.pauses(), schedule.timed, elapsed_s))) if may_extend else 0
            if not wanted:
                break
        synchronize()
        pairs = zip(marks, marks[1:])
        self.steps_us = [1e3 * start.elapsed_time(end) if cards else 1e6 * (end - start) for start, end in pairs]
        self.compiling_steps = [step - first for step in self.one_offs.compiling() if step >= first]
        self.pausing_steps = [step - first for step in self.pauses() if step >= first]
        self.pauses_repeat = len(self.pauses()) > 1

    def time_host(self, schedule: Schedule) -> Stage:
        if torch.cuda.is_initialized():
            self.host = HostTimer()
            yield from self.host.measure(schedule.host, is_compiled=compilations() > 0)
        else:
            yield from [None] * schedule.host

    def profile(self, schedule: Schedule, with_stack: bool) -> Generator[None, None, torch.profiler.profile]:
        """Tries again if a checkpoint or a compilation fell into the steps, unless that can hardly be helped."""
        are_common = 2 * schedule.profiled * len(self.pausing_steps + self.compiling_steps) > schedule.timed
        for _ in range(1 if agree(are_common) else 3):
            synchronize()
            profiler = new_profiler(schedule.profiled, with_stack)
            with profiler:
                yield
                first = self.one_offs.steps
                for index in range(schedule.profiled):
                    profiler.step()
                    if index == 0:
                        mark_trainer()
                    yield
            if not agree(max([-1, *self.one_offs.compiling(), *self.pauses()]) >= first):
                break
        return profiler

    def save(self, profiler: torch.profiler.profile, schedule: Schedule, path: str) -> None:
        def notes(kernels: int) -> dict[str, object]:
            step_us = statistics.median(self.steps_us)
            self.host_us = self.host.host_us(step_us, kernels / schedule.profiled) if self.host else None
            return {"stepUs": step_us, "stepsUs": self.steps_us, "hostUs": self.host_us}

        save_trace(profiler, path, notes)

    def warm_up(self, steps: int | None, between: Callable[[], None]) -> Generator[None, None, list[float]]:
        """Runs so many steps, or until they are steady. Gives their times."""
        times_s: list[float] = []
        last_compiled = 0
        while True:
            synchronize()
            between()
            started, compiled = time.perf_counter(), compilations()
            yield
            synchronize()
            times_s.append(time.perf_counter() - started)
            if compilations() > compiled:
                last_compiled = len(times_s)
            if steps is None:
                settled = len(times_s) >= min(last_compiled + FEWEST_WARM_STEPS, MOST_WARM_STEPS)
                if not agree(not (settled and is_steady(times_s))):
                    return times_s
            elif len(times_s) >= steps:
                return times_s


def trace_name() -> str:
    return f"rank-{torch.distributed.get_rank()}.json.gz" if is_distributed() else "trace.json.gz"
