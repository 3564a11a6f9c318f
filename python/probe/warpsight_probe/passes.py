"""Repeats one call of a script's model, with the same weights and inputs each time, and notes what it computes."""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import sys
import types
from collections import UserDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

import torch
from torch.distributions import Distribution

from . import internals
from .devices import generators
from .errors import sample_of

MOST_OUTPUTS = 8


def seed_everything(seed: int) -> None:
    for generator in generators():
        generator.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def outputs_in(result: Any) -> list[torch.Tensor]:
    """Also those in a dataclass, a distribution or a dictionary of the script's own class."""
    found: list[torch.Tensor] = []
    for leaf in internals.leaves_of(result):
        is_record = is_dataclass(leaf) or isinstance(leaf, (types.SimpleNamespace, UserDict, Distribution))
        if isinstance(leaf, torch.Tensor):
            found.append(leaf)
        elif isinstance(leaf, dict):
            found += outputs_in(dict(leaf))
        elif is_record and not isinstance(leaf, (type, torch.nn.Module)):
            found += outputs_in(getattr(leaf, "__dict__", {}))
    return found


def copy_of(value: Any) -> Any:
    """A call may write to its arguments, as to a cache of keys."""
    if isinstance(value, torch.Tensor):
        with torch.no_grad():
            made = value.clone() if 0 in value.stride() else value.new_empty_strided(value.shape, value.stride())
            return made.copy_(value).requires_grad_(value.requires_grad)
    holds_model = any(isinstance(each, torch.nn.Module) for each in (value, *getattr(value, "__dict__", {}).values()))
    return value if holds_model else copy.deepcopy(value)


def copies_of(arguments: Any) -> Any:
    """A tensor that is passed twice stays one, or compiled code would be compiled again."""
    copies = {id(leaf): copy_of(leaf) for leaf in internals.leaves_of(arguments)}
    return internals.map_leaves(lambda leaf: copies[id(leaf)], arguments)


@contextlib.contextmanager
def left_as_they_are(models: Sequence[torch.nn.Module]) -> Iterator[None]:
    """Running statistics, counters and carried states are put back."""
    attributes = [(vars(module), dict(vars(module))) for model in models for module in model.modules()]
    buffers = [(buffer, buffer.clone()) for model in models for buffer in model.buffers()]
    try:
        yield
    finally:
        for table, earlier in attributes:
            table.update(earlier)
        for buffer, values in buffers:
            if not torch.equal(buffer, values):
                buffer.data.copy_(values)


@dataclass
class Observation:
    """Samples of one pass's results."""

    outputs: list[torch.Tensor]
    # The sum of each output times the loss's gradient at it. Between two passes it moves as the loss would.
    loss_term: torch.Tensor | None
    gradients: list[torch.Tensor]
    gradient_norms: list[torch.Tensor]


def gradients_of(sources: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Samples and norms. A gradient that is missing has no values, and so matches no other."""
    found = [internals.local_part(x.grad).to_dense() if x.grad is not None else torch.zeros(0) for x in sources]
    return list(map(sample_of, found)), [x.double().norm().cpu().expand(min(1, x.numel())) for x in found]


def autocast_of(kind: str) -> tuple[bool, torch.dtype]:
    """The type counts even while autocast is off: a model may turn it on within."""
    return torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)


class NotedCall:
    """A call as the script made it: its arguments, its modes, and the gradients that its loss sent back."""

    def __init__(self, models: Sequence[torch.nn.Module], args: Any, kwargs: Any) -> None:
        self.models, self.arguments = models, copies_of((args, kwargs))
        self.has_gradients, self.is_inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self.autocast = {kind: autocast_of(kind) for kind in ("cuda", "cpu")}
        self.modes = [(module, module.training) for model in models for module in model.modules()]
        self.trained = [(weight, weight.requires_grad) for model in models for weight in model.parameters()]
        self.output_gradients: dict[int, torch.Tensor] = {}

    def watch(self, result: Any) -> None:
        """The hooks go on autograd's nodes, since one on a tensor would be taken for the script's."""

        def note(place: int, number: int, gradients: Sequence[torch.Tensor | None]) -> None:
            if (gradient := gradients[number]) is not None:
                self.output_gradients[place] = gradient.detach().clone()

        for place, output in enumerate(outputs_in(result)):
            if output.requires_grad:
                edge = torch.autograd.graph.get_gradient_edge(output)
                edge.node.register_prehook(functools.partial(note, place, edge.output_nr))

    def repeat(self, call: Callable[[Any, Any], Any], seed: int = 0, within: Any = None) -> Observation:
        """`within` is a context for the pass, in which the script's autocast is left out."""
        for module, was_training in self.modes:
            module.training = was_training
        for weight, was_trained in self.trained:
            weight.requires_grad_(was_trained).grad = None
        seed_everything(seed)
        with left_as_they_are(self.models), contextlib.ExitStack() as wide:
            with torch.inference_mode(self.is_inference), torch.set_grad_enabled(self.has_gradients):
                args, kwargs = copies_of(self.arguments)
                wide.enter_context(within or contextlib.nullcontext())
                with contextlib.ExitStack() as modes:
                    for kind, (was_on, dtype) in self.autocast.items():
                        if was_on or (was_on, dtype) != autocast_of(kind):
                            modes.enter_context(torch.autocast(kind, dtype, enabled=was_on and not within))
                    outputs = outputs_in(call(args, kwargs))
            pairs = [(outputs[place], gradient) for place, gradient in self.output_gradients.items()]
            if pairs:
                backward: Callable[..., None] = internals.backward_within_modes if within else torch.autograd.backward
                backward([x for x, _ in pairs], [gradient.to(x.dtype) for x, gradient in pairs])
            with internals.without_function_modes():
                sources = [*internals.tensors_in((args, kwargs)), *(weight for weight, _ in self.trained)]
                gradients = gradients_of([x for x in sources if x.requires_grad and x.is_leaf and pairs])
                terms = [(x.detach() * gradient.float()).sum(dtype=torch.float64).cpu() for x, gradient in pairs]
                return Observation(self.samples(outputs), torch.stack(terms).sum() if terms else None, *gradients)

    def samples(self, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """In training, a single number is the loss, or a metric that one rounding may flip."""
        numbers = [x for x in outputs if x.is_floating_point()] or outputs
        return [sample_of(x) for x in numbers if x.numel() > bool(self.output_gradients)][:MOST_OUTPUTS]
