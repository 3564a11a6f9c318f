"""Keeps the activations of checkpointed blocks, for as many blocks as fit in the card's memory.

The number is chosen before each forward pass, from the batch's size and the free memory, so a long batch falls back to
checkpoints and no step is ever tried twice. The first passes stay checkpointed, but for one block that is weighed.
"""

from __future__ import annotations

import functools
import sys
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

    def times(self, other: Batch) -> float:
        """At most how much more memory it needs than `other`. Attention's may grow with the square of the length."""
        return self.values / other.values * max(1, self.length / other.length)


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
        self.scale: Memory | None = None
        self.block_bytes = 0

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
            before_bytes = self.scale.held() if self.scale else 0
            result = function(*args, **{name: x for name, x in options.items() if name not in CHECKPOINT_OPTIONS})
            if self.scale:
                self.block_bytes = self.scale.held() - before_bytes
            return result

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
        planner = Planner(self, Memory(weights[0].device))

        def run(*args: Any, **kwargs: Any) -> Any:
            if is_capturing() or not self.is_on:
                return call(*args, **kwargs)
            batch = Batch.of((args, kwargs))
            self.blocks, self.left = 0, planner.blocks_to_keep(batch)
            site.variant[self.kind] = self.left
            try:
                return call(*args, **kwargs)
            finally:
                planner.learn(batch)
                self.blocks, self.left, self.scale = 0, 0, None

        return run


class Planner:
    def __init__(self, change: StopRecomputing, memory: Memory) -> None:
        self.change, self.memory = change, memory
        self.weighed: list[tuple[Batch, int]] = []
        self.blocks = 0
        # What a pass needs beside its blocks' activations: its logits, its gradients and the optimiser's work.
        self.rest_bytes: int | None = None

    def blocks_to_keep(self, batch: Batch) -> int:
        if len(self.weighed) < WEIGHED_PASSES:
            self.change.scale = self.memory
            return 1
        if self.rest_bytes is None:
            self.rest_bytes = self.memory.peak() - self.memory.held()
        largest, block_bytes = max(self.weighed, key=lambda each: each[0].values)
        growth = batch.times(largest)
        room_bytes = self.memory.available() / MARGIN - max(1, growth) * self.rest_bytes
        kept = max(0, min(self.blocks, int(room_bytes / max(1, growth * block_bytes)))) if block_bytes else 0
        self.change.uses += kept > 0
        if kept == 0 < self.blocks:
            self.change.step_aside("a batch leaves no memory for its activations")
        return kept

    def learn(self, batch: Batch) -> None:
        if self.change.scale:
            self.weighed.append((batch, self.change.block_bytes))
            self.blocks = self.change.blocks
