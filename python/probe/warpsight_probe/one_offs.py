"""Notices the steps that do more than most: those that save a checkpoint or evaluate, and those that compile."""

from __future__ import annotations

import contextlib
import os
import statistics
from collections.abc import Callable
from typing import Any

import torch

from .internals import compilations
from .patches import Patches

FEWEST_CHECKPOINT_BYTES = 2**16


class OneOffs:
    """`note` is called between any two steps. Step n lies between note n and note n + 1."""

    def __init__(self, patches: Patches, captures: Callable[[], int] = lambda: 0) -> None:
        self.captures, self.saves_and_evaluations = captures, 0
        self.counters: int | None = None
        with contextlib.suppress(OSError):
            # This sees what native code writes too.
            self.counters = os.open("/proc/self/io", os.O_RDONLY)
            patches.callback(os.close, self.counters)
        patches.wrap(torch, "save", self.counted)
        patches.wrap(torch.nn.Module, "eval", self.counted)
        self.notes: list[tuple[int, int, int]] = []

    def counted(self, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            self.saves_and_evaluations += 1
        return plain(*args, **kwargs)

    def note(self) -> None:
        written_bytes = int(os.pread(self.counters, 256, 0).split()[3]) if self.counters else 0
        self.notes.append((compilations() + self.captures(), self.saves_and_evaluations, written_bytes))

    @property
    def steps(self) -> int:
        return len(self.notes) - 1

    def growth(self, column: int) -> list[int]:
        return [after[column] - before[column] for before, after in zip(self.notes, self.notes[1:])]

    def compiling(self) -> list[int]:
        return [step for step, count in enumerate(self.growth(0)) if count]

    def pausing(self) -> list[int]:
        """The steps that saved or evaluated. Compiling writes files too, and does not count."""
        calls, written, compiling = self.growth(1), self.growth(2), self.compiling()
        most_bytes = 2 * statistics.median(written or [0]) + FEWEST_CHECKPOINT_BYTES
        usual_calls = min(calls, default=0)
        found = (step for step in range(self.steps) if calls[step] > usual_calls or written[step] > most_bytes)
        return [step for step in found if step not in compiling]
