"""Inference that never uses its gradients runs without them. If the script asks for them after all, it gets them."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from . import internals, results
from .change import Call, Change
from .own_hooks import gives_way_to_hooks
from .recompute import EarlierCall, buffers_of, leaves_behind
from .sites import Site, is_cache


class NoGrad(Change):
    kind = "no-grad"

    def wrap(self, site: Site, call: Call) -> Call:
        if gives_way_to_hooks(self, site):
            return call
        calls = itertools.count()

        def run(*args: Any, **kwargs: Any) -> Any:
            # The first call keeps its gradients, and so shows which of its results come from which.
            if not (self.is_on and torch.is_grad_enabled() and next(calls)):
                return call(*args, **kwargs)
            if any(map(is_cache, internals.flatten((args, kwargs))[0])):
                self.step_aside("the call could not be repeated if its gradients were wanted")
                return call(*args, **kwargs)
            weights = [weight for model in site.models for weight in model.parameters()]
            sources = [*internals.tensors_in((args, kwargs)), *weights]
            if not any(source.requires_grad for source in sources):
                return call(*args, **kwargs)
            earlier = EarlierCall(site.plain, args, kwargs, weights[0].device)
            with torch.no_grad():
                result = call(*args, **kwargs)
            self.uses += 1
            outputs = results.tensors_of(result)
            return results.with_tensors(result, Later.apply(self, site, earlier, (outputs, weights), *sources))

        return run


def reach_other_leaves(
    earlier: EarlierCall, weights: list[torch.Tensor], gradients: Any, buffers: list[torch.Tensor]
) -> None:
    """Gives their gradients to trained tensors that are neither weights nor arguments, such as a learned prompt."""
    outputs = results.tensors_of(earlier.repeat(buffers, torch.Tensor.detach)[1])
    pairs = [(x, gradient) for x, gradient in zip(outputs, gradients) if gradient is not None and x.requires_grad]
    known = set(map(id, weights))
    if others := [leaf for leaf in leaves_behind([x for x, _ in pairs]) if id(leaf) not in known]:
        torch.autograd.backward([x for x, _ in pairs], [each for _, each in pairs], retain_graph=True, inputs=others)


class Later(torch.autograd.Function):
    """Ties results to the tensors that they came from, and saves nothing but the call's arguments."""

    @staticmethod
    def forward(ctx: Any, change: Change, site: Site, earlier: EarlierCall, tensors: Any, *_: Any) -> Any:
        outputs, ctx.weights = tensors
        ctx.change, ctx.site, ctx.earlier = change, site, earlier
        ctx.set_materialize_grads(False)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        ctx.change.give_way("the script uses the gradients after all")
        buffers = buffers_of(ctx.site.models)
        with ctx.site.busy():
            if not internals.has_chosen_inputs():
                reach_other_leaves(ctx.earlier, ctx.weights, gradients, buffers)
            return None, None, None, None, *ctx.earlier.gradients(ctx.weights, gradients, buffers)
