"""A whole step as one CUDA graph: the forward pass, the loss, the backward pass, clipping and the update."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import internals, results
from .capture import Replayer, Unfit, Watch, fixed_copies
from .change import Call, Change, Comparison
from .recompute import generator_of
from .sites import Site
from .state import State

gradient_of = operator.attrgetter("grad")


class GraphStep(Change):
    kind = "graph-step"
    acts_in_sites = False
    replays = True

    def __init__(self) -> None:
        super().__init__()
        self.replayers: list[StepReplayer] = []

    def wrap_step(self, site: Site, call: Call) -> Call:
        self.replayers.append(StepReplayer(self, site, call))
        return self.replayers[-1]

    def compare(self) -> list[Comparison]:
        return [comparison for replayer in self.replayers for comparison in replayer.compare()]


def detached(result: Any) -> Any:
    return results.with_tensors(result, [x.detach() for x in results.tensors_of(result)])


def trained_in(state: State) -> list[torch.Tensor]:
    return [tensor for tensor in state.tensors if tensor.requires_grad and tensor.is_leaf]


def groups_in(state: State) -> list[dict[str, Any]]:
    """The groups whose rate can be read from the GPU, so that a schedule may change it between replays."""
    kinds = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
    groups = (group for optimizer in state.optimizers if type(optimizer) in kinds for group in optimizer.param_groups)
    return [group for group in groups if isinstance(group["lr"], float)]


class LeftoverGradients(TorchFunctionMode):
    """Finds the last step's gradients that a step drops unread before its backward pass, as `zero_grad` does."""

    def __init__(self, weights: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.unread = {id(weight.grad): (weight, weight.grad) for weight in weights if weight.grad is not None}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in internals.tensors_in((args, kwargs)):
            self.unread.pop(id(tensor), None)
        if getattr(func, "__name__", None) in ("backward", "grad"):
            self.keep_only_dropped()
        return func(*args, **(kwargs or {}))

    def keep_only_dropped(self) -> None:
        self.unread = {key: (weight, old) for key, (weight, old) in self.unread.items() if weight.grad is not old}


class Step:
    """One kind of step, captured."""

    def __init__(self, owner: StepReplayer, state: State, dropping: set[int], args: Any, kwargs: Any) -> None:
        self.args, self.kwargs = fixed_copies((args, kwargs))
        self.inputs = internals.tensors_in((self.args, self.kwargs))
        if any(x.requires_grad for x in self.inputs):
            raise Unfit("the script wants the gradients of the step's arguments")
        self.state, self.weights = state, trained_in(state)
        device = owner.stream.device
        self.rates = [(group, torch.zeros((), device=device)) for group in groups_in(state)]
        self.graph = torch.cuda.CUDAGraph()

        # The graph gets gradients of its own, since the script may keep the ones that it sees.
        earlier = list(map(gradient_of, self.weights))
        incoming = [None if gradient is None else gradient.clone() for gradient in earlier]
        versions = [None if gradient is None else internals.version_of(gradient) for gradient in incoming]
        try:
            self.set_gradients(incoming)
            with self.rates_on_the_card(), owner.capturing(self.graph):
                result = owner.call(*self.args, **self.kwargs)
            self.outgoing = list(map(gradient_of, self.weights))
        finally:
            self.set_gradients(earlier)
        self.incoming = [
            (fixed, weight)
            for fixed, weight, version, last in zip(incoming, self.weights, versions, self.outgoing)
            if fixed is not None
            and (id(weight) not in dropping or fixed is last or internals.version_of(fixed) != version)
        ]
        self.result = detached(result)
        self.outputs = results.tensors_of(self.result)

    def set_gradients(self, gradients: list[Any]) -> None:
        for weight, gradient in zip(self.weights, gradients):
            weight.grad = gradient

    @contextlib.contextmanager
    def rates_on_the_card(self) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            for group, rate in self.rates:
                settings = {"lr": rate, **({"capturable": True} if "capturable" in group else {})}
                restore.callback(group.update, {name: group[name] for name in settings})
                group.update(settings)
            yield

    def replay(self, tensors: list[torch.Tensor]) -> Any:
        for fixed, given in zip(self.inputs, tensors):
            fixed.copy_(given)
        internals.copy_each([(fixed, weight.grad) for fixed, weight in self.incoming])
        for group, rate in self.rates:
            rate.fill_(group["lr"])
        self.graph.replay()
        copies = iter(internals.copies_of([gradient for gradient in self.outgoing if gradient is not None]))
        self.set_gradients([None if gradient is None else next(copies) for gradient in self.outgoing])
        return results.with_tensors(self.result, [x.clone() for x in self.outputs])


class StepReplayer(Replayer[Step]):
    def __init__(self, change: Change, site: Site, call: Call) -> None:
        super().__init__(change, site, call)
        self.last: Step | None = None
        # For each kind of call, the ids of the weights whose last gradient it does not need.
        self.dropping: weakref.WeakKeyDictionary[Watch[Step], set[int]] = weakref.WeakKeyDictionary()

    def traced_call(self, watch: Watch[Step], args: Any, kwargs: Any) -> Any:
        leftovers = LeftoverGradients(weight for model in self.site.models for weight in model.parameters())
        with leftovers:
            result = super().traced_call(watch, args, kwargs)
        leftovers.keep_only_dropped()
        self.dropping[watch] = {id(weight) for weight, _ in leftovers.unread.values()}
        return result

    def entries_to_ignore(self, state: State) -> set[tuple[int, object]]:
        return {(id(group), "lr") for group in groups_in(state)}

    def watched_call(self, watch: Watch[Step], shapes: Hashable, args: Any, kwargs: Any) -> Any:
        groups = groups_in(State(watch.trace, watch.roots))
        rates = [group["lr"] for group in groups]
        result = super().watched_call(watch, shapes, args, kwargs)
        if any(group["lr"] is not rate for group, rate in zip(groups, rates)):
            self.refuse("the step sets its own learning rate")
        return result

    def situation(self, state: State) -> Hashable:
        weights = self.last.weights if self.last and self.last.state is state else trained_in(state)
        if any(map(internals.has_gradient_hooks, weights)):
            self.refuse("a weight has a hook on its gradient")
            return None
        return tuple(weight.grad is None for weight in weights)

    def before_capture(self, result: Any) -> Any:
        """A loss that the script holds would keep this step's autograd nodes alive, tied to the usual stream."""
        return detached(result)

    def capture(self, watch: Watch[Step], state: State, args: Any, kwargs: Any) -> Step:
        return Step(self, state, self.dropping[watch], args, kwargs)

    def replay(self, graph: Step, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        self.last = graph
        return graph.replay(tensors)

    def compare(self) -> list[Comparison]:
        """Makes the last step once more by the graph and once without, from the same weights."""
        step = self.last
        if step is None or self.is_refused:
            return []
        tensors = list(map(internals.without_counting, step.state.tensors))
        before, gradients = [tensor.clone() for tensor in tensors], list(map(gradient_of, step.weights))
        weights = [weight.detach().clone() for weight in step.weights]
        generator = generator_of(self.stream.device)
        draws = generator.get_state()

        def outcome(call: Call) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
            step.set_gradients([None if gradient is None else gradient.clone() for gradient in gradients])
            generator.set_state(draws)
            args, kwargs = fixed_copies((step.args, step.kwargs))
            outputs = [output.detach() for output in internals.tensors_in(call(*args, **kwargs))]
            updates = [now.detach().float() - earlier for now, earlier in zip(step.weights, weights)]
            internals.copy_each(list(zip(tensors, before)))
            return outputs, updates

        changed = outcome(lambda *args, **kwargs: step.replay(internals.tensors_in((args, kwargs))))
        plain = outcome(self.call)
        return [Comparison("outputs", plain[0], changed[0]), Comparison("updates", plain[1], changed[1])]
