"""Keeps the activations of checkpointed blocks, for as many blocks as fit in the card's memory.

The number is chosen before each forward pass, from the batch's size and the free memory, so a long batch falls back to
checkpoints and no step is ever tried twice. The first passes stay checkpointed, but for one block that is weighed.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.checkpoint

from . import internals
from .change import Call, Change, is_capturing
from .sites import Site

WEIGHED_PASSES = 2
# Blocks differ, and the allocator's memory breaks into pieces.
MARGIN = 1.3
SPARE_SHARE = 0.05
CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


@dataclass
class Batch:
    values: int
    length: int

    @staticmethod
    def of(arguments: object) -> Batch:
        tensors = internals.tensors_in(arguments)
        return Batch(max([1, *(x.numel() for x in tensors)]), max([1, *(n for x in tensors for n in x.shape[1:])]))


@dataclass
class Weight:
    """The memory of one block's activations for one batch."""

    batch: Batch
    total_bytes: int = 0
    # Of that, what grows with the square of the length, as attention's scores do.
    square_bytes: int = 0

    def bytes_for(self, batch: Batch) -> float:
        more_bytes = self.square_bytes * max(0, batch.length / self.batch.length - 1)
        return (self.total_bytes + more_bytes) * batch.values / self.batch.values

    @contextlib.contextmanager
    def weighing(self, memory: Memory) -> Iterator[None]:
        def note(tensor: torch.Tensor) -> torch.Tensor:
            self.square_bytes += tensor.nbytes * (tensor.shape.count(self.batch.length) > 1)
            return tensor.detach()

        before_bytes = memory.held()
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            yield
        self.total_bytes = memory.held() - before_bytes


class Memory:
    """What the card has, in bytes."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def held(self) -> int:
        return torch.cuda.memory_allocated(self.device)

    def peak(self) -> int:
        return torch.cuda.max_memory_allocated(self.device)

    def available(self) -> float:
        free, total = torch.cuda.mem_get_info(self.device)
        share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)(self.device)
        return min(free + torch.cuda.memory_reserved(self.device), share * total) - self.held() - SPARE_SHARE * total


class StopRecomputing(Change):
    kind = "stop-recomputing"

    def __init__(self) -> None:
        super().__init__()
        # The checkpoints of the pass that is running, and how many of them may still be left out.
        self.blocks = self.left = 0
        self.weighing: contextlib.AbstractContextManager[None] | None = None

    def install(self) -> None:
        plain = torch.utils.checkpoint.checkpoint

        @functools.wraps(plain)
        def checkpoint(function: Call, *args: Any, **options: Any) -> Any:
            if torch.compiler.is_compiling() or not Site.running or not torch.is_grad_enabled():
                return plain(function, *args, **options)
            self.blocks += 1
            # The reentrant kind gives its block no gradients unless an input wants one.
            has_gradients = options.get("use_reentrant") is False or any(getattr(x, "requires_grad", 0) for x in args)
            if self.left == 0 or not has_gradients or "context_fn" in options:
                return plain(function, *args, **options)
            self.left -= 1
            with self.weighing or contextlib.nullcontext():
                return function(*args, **{name: x for name, x in options.items() if name not in CHECKPOINT_OPTIONS})

        # A module that was imported earlier may have taken the function by its name.
        for module in list(sys.modules.values()):
            namespace = getattr(module, "__dict__", {})
            if namespace.get("checkpoint") is plain:
                namespace["checkpoint"] = checkpoint

    def wrap(self, site: Site, call: Call) -> Call:
        weights = [weight for model in site.models for weight in model.parameters()]
        if len({weight.device for weight in weights}) > 1 or not weights[0].is_cuda:
            self.give_way("the model is not on one GPU")
        elif any(getattr(module, "track_running_stats", False) for module in site.modules):
            self.give_way("running a block twice also moves its running statistics twice")
        planner = Planner(site, Memory(weights[0].device))

        def run(*args: Any, **kwargs: Any) -> Any:
            if is_capturing() or not self.is_on:
                return call(*args, **kwargs)
            batch, is_weighed = Batch.of((args, kwargs)), len(planner.weights) < WEIGHED_PASSES
            if is_weighed:
                planner.weights.append(Weight(batch))
                self.weighing = planner.weights[-1].weighing(planner.memory)
            # A graph has its memory already.
            has_graph = tuple(x.shape for x in internals.tensors_in((args, kwargs))) in site.replayed_shapes
            self.blocks = 0
            self.left = 1 if is_weighed else planner.blocks if has_graph else planner.blocks_to_keep(batch)
            self.uses += not is_weighed and self.left > 0
            if self.left == 0 < planner.blocks:
                self.step_aside("a batch leaves no memory for its activations")
            # A checkpoint saves the generator's state, which a capture forbids.
            site.allows_replay = not is_weighed and self.left == planner.blocks
            try:
                return call(*args, **kwargs)
            finally:
                planner.blocks = max(planner.blocks, self.blocks)
                self.blocks, self.left, self.weighing, site.allows_replay = 0, 0, None, True

        return run


class Planner:
    def __init__(self, site: Site, memory: Memory) -> None:
        self.site, self.memory = site, memory
        self.weights: list[Weight] = []
        self.blocks = 0
        # What a pass needs beside its blocks' activations: its logits, its gradients and the optimiser's work.
        self.rest_bytes: int | None = None

    def blocks_to_keep(self, batch: Batch) -> int:
        if self.rest_bytes is None:
            self.rest_bytes = self.memory.peak() - self.memory.held()
        largest = max(self.weights, key=lambda weight: weight.batch.values)
        if largest.total_bytes <= 0:
            return 0
        block_bytes = largest.bytes_for(batch)
        rest_bytes = self.rest_bytes * max(1, block_bytes / largest.total_bytes)
        room_bytes = (self.memory.available() - self.site.graph_bytes) / MARGIN - rest_bytes
        return max(0, min(self.blocks, int(room_bytes / block_bytes)))
