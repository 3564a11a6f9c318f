"""Finds the steps of a script that knows nothing of us.

A step ends at the first optimiser's call after a backward pass, so accumulation counts as one, and so do several calls
in a row. With no optimiser, a step runs from one call of the outermost module to the next. A script that replays a CUDA
graph of its whole step has one step for each replay.
"""

from __future__ import annotations

import functools
import gc
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.optim import Optimizer

from . import internals
from .devices import is_capturing
from .patches import Patches

# A module that is called this often in a row takes the place of one that has gone quiet, such as a text encoder.
CALLS_TO_TAKE_OVER = 8


class Listener(Protocol):
    def restart(self) -> None:
        """What passed for steps so far were none."""

    def boundary(self) -> None: ...

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any: ...

    def backward(self, roots: Any) -> None:
        """A backward pass is about to start from these."""


def shapes_of(optimizer: Optimizer) -> list[torch.Size]:
    return [weight.shape for group in optimizer.param_groups for weight in group["params"]]


class StepFinder:
    def __init__(self, listener: Listener, wanted: str = "auto", trains: bool = False, calls: bool = True) -> None:
        """`wanted` is "optimizer", "calls" or "auto". With `trains`, calls count only from the first backward pass.

        Without `calls`, modules are not watched at all.
        """
        self.listener, self.wanted, self.trains = listener, wanted, trains
        self.patches = Patches()
        self.source: object = None
        self.has_optimizer = wanted == "optimizer"
        self.calls = self.captures = self.backward_passes = 0
        self.passes_at_boundary = -1
        self.watching_calls = calls
        self.is_counting = self.in_call = False
        self.since_boundary: Counter[int] = Counter()
        self.made_since_boundary: set[int] = set()
        self.capturing: object = None
        self.graphs_with_steps: set[int] = set()
        self.stepped_classes: set[type] = set()
        self.plain_call = self.outermost = torch.nn.Module.__call__

        if calls:
            self.watch_calls()
        self.patches.wrap(Optimizer, internals.OPTIMIZER_MADE, self.optimizer_made)
        self.patches.wrap(torch.autograd, "backward", self.backward)
        self.patches.wrap(torch.cuda.CUDAGraph, "capture_begin", self.capture_begin)
        self.patches.wrap(torch.cuda.CUDAGraph, "replay", self.replay)

    @property
    def kind(self) -> str:
        if isinstance(self.source, Optimizer):
            return "optimizer"
        return "calls" if isinstance(self.source, torch.nn.Module) else "replays"

    def stop_counting(self) -> None:
        self.watching_calls, self.wanted = False, "nothing"

    def close(self) -> None:
        self.stop_counting()
        self.patches.close()
        if torch.nn.Module.__call__ is self.outermost:
            torch.nn.Module.__call__ = self.plain_call

    def boundary(self, source: object, is_same_loop: bool = False) -> None:
        if self.wanted == "nothing":
            return
        if source is not self.source:
            if self.source is not None and not is_same_loop:
                self.listener.restart()
            self.source = source
        self.since_boundary.clear()
        self.made_since_boundary.clear()
        self.passes_at_boundary = self.backward_passes
        self.listener.boundary()

    def backward(self, plain: Callable[..., None], roots: Any, *args: Any, **kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            if self.backward_passes == 0 and self.kind == "calls" and self.wanted == "auto" and self.calls > 1:
                self.source = None  # Those calls were an evaluation before the training.
                self.listener.restart()
            self.backward_passes += 1
            self.listener.backward(roots)
        plain(roots, *args, **kwargs)

    def optimizer_made(self, plain: Callable[..., None], optimizer: Optimizer) -> None:
        plain(optimizer)
        self.made_since_boundary.add(id(optimizer))
        self.watch_optimizer(optimizer)

    def watch_optimizer(self, optimizer: Optimizer) -> None:
        if self.wanted == "calls":
            return
        self.has_optimizer = True
        if type(optimizer) not in self.stepped_classes:
            self.stepped_classes.add(type(optimizer))
            # A hook would run inside the profiler's range for the optimiser, which would then straddle two steps.
            stepped = torch.compiler.disable(self.optimizer_stepped)

            def step(plain: Callable[..., Any], optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
                result = plain(optimizer, *args, **kwargs)
                if type(optimizer) is stepping_class:
                    stepped(optimizer)
                return result

            stepping_class = type(optimizer)
            self.patches.wrap(stepping_class, "step", step)

    def watch_existing_optimizers(self) -> None:
        for optimizer in [each for each in gc.get_objects() if issubclass(type(each), Optimizer)]:
            # A learning-rate scheduler gives the optimiser a `step` of its own, which bypasses the class's.
            if "step" in vars(optimizer):
                self.patches.wrap(optimizer, "step", functools.partial(self.scheduled_step, optimizer))
            self.watch_optimizer(optimizer)
        # They may be left over from other work, so calls count as steps until an optimiser makes one.
        self.has_optimizer = False

    def scheduled_step(self, optimizer: Optimizer, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = plain(*args, **kwargs)
        self.optimizer_stepped(optimizer)
        return result

    def optimizer_stepped(self, optimizer: Optimizer) -> None:
        self.has_optimizer = True
        source = self.source
        if is_capturing():
            self.graphs_with_steps.add(id(self.capturing))
        elif not isinstance(source, Optimizer):
            self.boundary(optimizer)
        elif self.backward_passes == self.passes_at_boundary > 0:
            return
        elif optimizer is source:
            self.boundary(optimizer)
        elif self.is_successor(optimizer, source):
            self.boundary(optimizer, is_same_loop=True)
        elif self.takes_over(optimizer):
            self.boundary(optimizer)

    def is_successor(self, optimizer: Optimizer, source: Optimizer) -> bool:
        """As in federated learning, where each client in turn trains the same model with an optimiser of its own."""
        is_in_turn = id(optimizer) in self.made_since_boundary or self.since_boundary[id(optimizer)] > 0
        return is_in_turn and shapes_of(optimizer) == shapes_of(source)

    def takes_over(self, candidate: object) -> bool:
        self.since_boundary[id(candidate)] += 1
        return self.since_boundary[id(candidate)] >= CALLS_TO_TAKE_OVER

    def capture_begin(self, plain: Callable[..., None], graph: object, *args: Any, **kwargs: Any) -> None:
        self.capturing = graph
        self.captures += 1
        plain(graph, *args, **kwargs)

    def replay(self, plain: Callable[..., None], graph: object) -> None:
        holds_step = graph is self.source or id(graph) in self.graphs_with_steps
        if holds_step or (not self.has_optimizer and not self.in_call and self.takes_over(graph)):
            self.boundary(graph)
        plain(graph)

    def is_step(self) -> bool:
        """Once a script trains, its calls without gradients are evaluations."""
        if self.wanted == "calls" or not (self.trains or self.backward_passes):
            return not self.has_optimizer
        return not self.has_optimizer and self.backward_passes > 0 and torch.is_grad_enabled()

    def model_called(self, model: torch.nn.Module) -> None:
        self.calls += 1
        if self.is_step() and (model is self.source or self.source is None or self.takes_over(model)):
            self.boundary(model)

    def watch_calls(self) -> None:
        """The patch lifts itself during a call, so inner modules and torch.compile never meet it."""
        plain = self.plain_call
        finder = self

        # The profiler reads the module from the variable `self` of Module.__call__, and aborts on anything else.
        def outermost(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            # A checkpointed block that runs again in the backward pass is no outermost module.
            if torch.compiler.is_compiling() or internals.is_in_backward():
                return plain(self, *args, **kwargs)
            torch.nn.Module.__call__ = plain
            try:
                if not finder.watching_calls or is_capturing() or next(self.parameters(), None) is None:
                    return plain(self, *args, **kwargs)
                finder.in_call = True
                finder.model_called(self)
                return finder.listener.outermost_call(self, functools.partial(plain, self), args, kwargs)
            finally:
                finder.in_call = False
                if finder.watching_calls:
                    torch.nn.Module.__call__ = outermost
                else:
                    finder.count_calls_cheaply()

        torch.nn.Module.__call__ = self.outermost = outermost

    def start_profiler(self, profiler: torch.profiler.profile) -> None:
        """The profiler knows modules' calls by the code that is Module.__call__ when it starts."""
        patched, torch.nn.Module.__call__ = torch.nn.Module.__call__, self.plain_call
        try:
            profiler.start()
        finally:
            torch.nn.Module.__call__ = patched

    def count_calls_cheaply(self) -> None:
        """Patching a class costs too much for a timed step, so those are counted on the one module."""
        model = self.source
        if not isinstance(model, torch.nn.Module) or self.wanted == "nothing" or self.is_counting:
            return
        self.is_counting = True
        call = internals.own_call(model)

        def counted(*args: Any, **kwargs: Any) -> Any:
            if model is self.source and self.is_step():
                self.boundary(model)
            return call(*args, **kwargs)

        self.patches.callback(internals.replace_call(model, counted))
