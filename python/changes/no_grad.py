"""Inference that never uses its gradients runs without them. If the script asks for them after all, it gets them."""

from __future__ import annotations

from typing import Any

import torch

from . import internals, results
from .change import Call, Change
from .recompute import EarlierCall
from .sites import Site, is_cache


class NoGrad(Change):
    kind = "no-grad"

    def wrap(self, site: Site, call: Call) -> Call:
        def run(*args: Any, **kwargs: Any) -> Any:
            if not (self.is_on and torch.is_grad_enabled()):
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
        buffers = [buffer for model in ctx.site.models for buffer in model.buffers()]
        with ctx.site.busy():
            return None, None, None, None, *ctx.earlier.gradients(ctx.weights, gradients, buffers)
