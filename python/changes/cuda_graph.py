"""A forward and a backward pass as two CUDA graphs, which the host starts with one call each."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch

from . import internals, results
from .capture import Replayer, Unfit, Watch, fixed_copies
from .change import Call, Change
from .recompute import EarlierCall, apart_from_each, gradients_of, leaves_behind, nodes_behind, taken_from
from .sites import Site
from .state import State

# A model that is called again before its backward pass needs a second graph, with memory of its own.
MOST_CALLS_AT_ONCE = 2


class CudaGraph(Change):
    kind = "cuda-graph"
    replays = True

    def wrap(self, site: Site, call: Call) -> Call:
        return PassReplayer(self, site, call)


class Passes:
    """One kind of call, captured. It reads and writes fixed tensors."""

    def __init__(self, owner: PassReplayer, state: State, slot: int, args: Any, kwargs: Any) -> None:
        self.owner, self.slot = weakref.proxy(owner), slot
        args, kwargs = fixed_copies((args, kwargs))
        self.inputs = internals.tensors_in((args, kwargs))
        self.in_loss = sorted(owner.outputs_in_loss) if torch.is_grad_enabled() else []
        self.buffers = [buffer for module in state.modules for buffer in module.buffers(recurse=False)]
        self.device = owner.stream.device
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

        # Autograd ties a weight to the stream that first used it, so the capture gets twins on the same memory.
        weights = {id(w): w for module in state.modules for w in module.parameters(recurse=False) if w.requires_grad}
        self.weights: list[torch.Tensor] = list(weights.values()) if self.in_loss else []
        twins: dict[int, torch.Tensor] = {id(w): torch.nn.Parameter(w.detach()) for w in self.weights}
        sources = [*self.inputs, *twins.values()]
        with internals.substituted(state.modules, twins):
            with owner.capturing(self.forward, slot):
                result = owner.call(*args, **kwargs)
            outputs = results.tensors_of(result)
            if self.in_loss:
                if set(map(id, leaves_behind(outputs))).intersection(map(id, state.tensors)):
                    raise Unfit("it trains a tensor that is no module's parameter")
                self.capture_backward(owner, outputs, sources)
        parts = [{node for node in nodes_behind([x.grad_fn]) if not hasattr(node, "variable")} for x in outputs]
        self.apart = apart_from_each(parts)
        self.differentiable = [output.requires_grad for output in outputs]
        self.outputs = [output.detach() for output in outputs]
        self.result = results.with_tensors(result, self.outputs)

    def capture_backward(self, owner: PassReplayer, outputs: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        self.output_gradients = [torch.empty_like(outputs[place]) for place in self.in_loss]
        with torch.autocast("cuda", enabled=False), owner.capturing(self.backward, self.slot):
            found = gradients_of([outputs[place] for place in self.in_loss], self.output_gradients, sources)
            self.gradients = {
                place: gradient if gradient.stride() == x.stride() else torch.empty_like(x).copy_(gradient)
                for place, (x, gradient) in enumerate(zip(sources, found))
                if gradient is not None
            }


class PassReplayer(Replayer[Passes]):
    follows_freezing = True

    def __init__(self, change: Change, site: Site, call: Call) -> None:
        super().__init__(change, site, call)
        self.outputs_in_loss: set[int] = set()
        # For each slot, the replay whose saved activations are in its memory, while that may still be differentiated.
        self.awaiting: list[Callable[[], object]] = [lambda: None] * MOST_CALLS_AT_ONCE

    def situation(self, state: State) -> Hashable:
        return next((slot for slot, replay in enumerate(self.awaiting) if replay() is None), None)

    def is_ready(self) -> bool:
        return bool(self.outputs_in_loss) or not torch.is_grad_enabled()

    def before_capture(self, result: Any) -> Any:
        """Learns which outputs the script's loss is made of."""

        def note(place: int, gradient: torch.Tensor | None) -> None:
            if gradient is not None:
                self.outputs_in_loss.add(place)

        if not torch.is_grad_enabled():
            return result
        outputs = [x.clone() if x.requires_grad else x for x in results.tensors_of(result)]
        for place, output in enumerate(outputs):
            if output.requires_grad:
                output.register_hook(functools.partial(note, place))
        return results.with_tensors(result, outputs)

    def capture(self, watch: Watch[Passes], state: State, args: Any, kwargs: Any) -> Passes:
        slot: Any = self.situation(state)
        return Passes(self, state, slot, args, kwargs)

    def replay(self, graph: Passes, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        earlier = EarlierCall(self.call, args, kwargs, graph.device) if graph.in_loss else None
        outputs = Replay.apply(graph, earlier, *tensors, *graph.weights)
        return results.with_tensors(graph.result, outputs)

    def recompute(self, graph: Passes, earlier: EarlierCall, gradients: Any, is_other_loss: bool) -> Any:
        if is_other_loss:
            self.outputs_in_loss = set()
            self.forget("the outputs that make the loss change too often")
        else:
            self.refuse("the script differentiates a pass twice")
        with self.site.busy():
            return earlier.gradients(graph.weights, gradients, graph.buffers)


class Replay(torch.autograd.Function):
    """Copies into a graph's fixed tensors, replays it, and hands out copies, which the script may keep."""

    @staticmethod
    def forward(ctx: Any, graph: Passes, earlier: EarlierCall | None, *sources: torch.Tensor) -> Any:
        for fixed, given in zip(graph.inputs, sources):
            fixed.copy_(given)
        graph.forward.replay()
        outputs = [output.clone() for output in graph.outputs]
        ctx.mark_non_differentiable(*(x for x, is_live in zip(outputs, graph.differentiable) if not is_live))
        ctx.set_materialize_grads(False)
        if earlier:
            ctx.graph, ctx.earlier, graph.owner.awaiting[graph.slot] = graph, earlier, weakref.ref(ctx)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        graph, owner, earlier = ctx.graph, ctx.graph.owner, taken_from(ctx, gradients, ctx.graph.apart)
        is_first = owner.awaiting[graph.slot]() is ctx
        if is_first:
            owner.awaiting[graph.slot] = lambda: None
        is_usual = is_first and not torch.is_grad_enabled()
        if not is_usual or graph.in_loss != [place for place, x in enumerate(gradients) if x is not None]:
            return None, None, *owner.recompute(graph, earlier, gradients, is_other_loss=is_usual)
        for fixed, place in zip(graph.output_gradients, graph.in_loss):
            fixed.copy_(gradients[place])
        graph.backward.replay()
        copies = dict(zip(graph.gradients, internals.copies_of(list(graph.gradients.values()))))
        return None, None, *map(copies.get, range(len(graph.inputs) + len(graph.weights)))
