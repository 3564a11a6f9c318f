"""The update of Adam, AdamW or SGD in one kernel, as `fused=True` gives. The optimiser's settings stay as they are."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import torch

from . import internals
from .change import Call, Change, Comparison, is_capturing

FUSED_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
COMPARED_VALUES = 2**24


def laid_out_as(weight: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor | None:
    """The fused kernel walks a weight's tensors in the order of their memory. None where this one has another."""
    if tensor.layout is not torch.strided:
        return None
    if tensor.stride() == weight.stride():
        return tensor
    is_alike = all(a == b or size == 1 for a, b, size in zip(tensor.stride(), weight.stride(), weight.shape))
    return tensor.as_strided(weight.shape, weight.stride()) if is_alike else None


class FuseOptimizer(Change):
    kind = "fuse-optimizer"
    acts_in_sites = False

    def __init__(self) -> None:
        super().__init__()
        # The update that `compare` repeats. It is kept only when `warpsight optimize` asks.
        self.sample: tuple[Call, list[list[Any]], dict[str, Any]] | None = None

    def install(self) -> None:
        for module, name in internals.update_functions():
            setattr(module, name, self.around(getattr(module, name)))

    def around(self, plain: Call) -> Call:
        @functools.wraps(plain)
        def update(*lists: Any, **settings: Any) -> Any:
            is_chosen = settings.get("fused") is not None or settings.get("differentiable")
            if is_chosen or not self.is_on or torch.compiler.is_compiling() or len(lists) < 3 or not lists[0]:
                return plain(*lists, **settings)
            # Adam's lists end with its counts of steps. SGD has no momentum yet for a weight's first step.
            weights, gradients, *rest = lists
            moments = [each for each in rest[:3] if each]
            if any(x is None for each in moments for x in each):
                return plain(*lists, **settings)
            gradients = list(map(laid_out_as, weights, gradients))
            others = (laid_out_as(weight, x) for each in moments for weight, x in zip(weights, each))
            is_real = all(weight.dtype in FUSED_TYPES for weight in weights)
            if not is_real or any(x is None for x in (*gradients, *others)):
                self.step_aside("a gradient is sparse or complex, or is laid out unlike its weight")
                return plain(*lists, **settings)
            for weight, steps in zip(weights, rest[3] if len(rest) > 3 else ()):
                if steps.device != weight.device:
                    steps.data = steps.data.to(weight.device, torch.float32)
            self.uses += 1
            lists = (weights, gradients, *rest)
            if Change.is_checked and not is_capturing():
                self.sample = plain, sample_of(lists), settings
            return plain(*lists, **{**settings, "fused": True, "foreach": False})

        return update

    def compare(self) -> list[Comparison]:
        if self.sample is None:
            return []
        plain, lists, settings = self.sample

        @torch.no_grad()
        def updates(dtype: torch.dtype | None = None, **choices: bool) -> list[torch.Tensor]:
            copies = [[x.to(dtype or x.dtype, copy=True) for x in each] for each in lists]
            plain(*copies, **{**settings, **choices})
            return [new.to(old.dtype).double() - old.double() for new, old in zip(copies[0], lists[0])]

        return [Comparison("updates", updates(), updates(fused=True, foreach=False), updates(torch.float64))]


def sample_of(lists: tuple[list[torch.Tensor], ...]) -> list[list[torch.Tensor]]:
    """Copies of the tensors of the smallest weights, as many as are worth comparing."""
    order = sorted(range(len(lists[0])), key=lambda index: lists[0][index].numel())
    totals = itertools.accumulate(lists[0][index].numel() for index in order)
    chosen = [index for index, total in zip(order, totals) if total <= COMPARED_VALUES] or order[:1]
    return [[internals.local_part(each[index]).detach().clone() for index in chosen if each] for each in lists]
