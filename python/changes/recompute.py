"""The way back for a backward pass that the fast code cannot serve, such as a gradient of a gradient.

That is known only after the forward pass. So the script's own code runs again on the same inputs, and autograd takes
its usual course through that.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from . import internals, results
from .change import Call

DEVICE_TYPES = ("cuda", "cpu")


def autocast_state() -> tuple[tuple[bool, torch.dtype], ...]:
    return tuple((torch.is_autocast_enabled(name), torch.get_autocast_dtype(name)) for name in DEVICE_TYPES)


@contextlib.contextmanager
def autocast_as(state: Sequence[tuple[bool, torch.dtype]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, (is_on, dtype) in zip(DEVICE_TYPES, state):
            if is_on != torch.is_autocast_enabled(name) or is_on:
                stack.enter_context(torch.autocast(name, dtype, enabled=is_on))
        yield


def generator_of(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


def buffers_of(models: Iterable[torch.nn.Module]) -> list[torch.Tensor]:
    return [buffer for model in models for buffer in model.buffers()]


def view_of(tensor: torch.Tensor) -> torch.Tensor:
    """It tells an argument's own gradient from what reaches it through another argument."""
    return tensor.view_as(tensor)


class EarlierCall:
    """With a `device`, the second run draws the same random numbers as the first."""

    def __init__(self, call: Call, args: Any, kwargs: Any, device: torch.device | None = None) -> None:
        self.call, self.args, self.kwargs = call, args, kwargs
        self.autocast = autocast_state()
        self.generator = generator_of(device) if device else None
        self.draws = self.generator.get_state() if self.generator else None

    def repeat(self, buffers: Sequence[torch.Tensor], stand_in: Call = view_of) -> tuple[Any, Any]:
        """Gives the stand-ins of the arguments, and the result. The `buffers` are not updated a second time."""
        with contextlib.ExitStack() as stack:
            for buffer in buffers:
                stack.callback(internals.without_counting(buffer).copy_, buffer.clone())
            if self.generator and self.draws is not None:
                stack.callback(self.generator.set_state, self.generator.get_state())
                self.generator.set_state(self.draws)
            with torch.enable_grad(), autocast_as(self.autocast):
                given = internals.map_tensors(stand_in, (self.args, self.kwargs))
                return given, self.call(*given[0], **given[1])

    def gradients(
        self,
        weights: Sequence[torch.Tensor],
        output_gradients: Sequence[torch.Tensor | None],
        buffers: Sequence[torch.Tensor],
    ) -> list[torch.Tensor | None]:
        """One for each tensor among the arguments, and then for each weight."""
        given, result = self.repeat(buffers)
        outputs, sources = results.tensors_of(result), [*internals.tensors_in(given), *weights]
        return gradients_of(outputs, output_gradients, sources, create_graph=torch.is_grad_enabled())


def nodes_behind(nodes: Iterable[Any]) -> set[Any]:
    """All of autograd's nodes that a backward pass from these would run."""
    pending, met = list(nodes), set()
    while pending:
        node = pending.pop()
        if node is not None and node not in met:
            met.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return met


def leaves_behind(outputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that a backward pass from these would give gradients to."""
    return [node.variable for node in nodes_behind(x.grad_fn for x in outputs) if hasattr(node, "variable")]


def apart_from_each(parts: Sequence[set[Any]]) -> list[set[int]]:
    """`parts` are the ops that each output's gradient passes. Gives for each the others that share none of them."""
    return [{place for place, other in enumerate(parts) if other and own.isdisjoint(other)} for own in parts]


def taken_from(context: Any, gradients: Sequence[object], apart: Sequence[set[int]]) -> EarlierCall:
    """An autograd function's `earlier` call.

    Like saved tensors, it is let go unless the script retains its graph, or a part of the call that this backward pass
    has not touched may still get one of its own.
    """
    earlier: EarlierCall | None = context.earlier
    if earlier is None:
        raise RuntimeError("Trying to backward through the graph a second time. Specify retain_graph=True.")
    if not internals.is_graph_retained():
        touched = [others for others, gradient in zip(apart, gradients) if gradient is not None]
        context.untouched = getattr(context, "untouched", set(range(len(apart)))).intersection(*touched)
        context.earlier = earlier if touched and context.untouched else None
    return earlier


def gradients_of(
    outputs: Sequence[torch.Tensor],
    output_gradients: Sequence[torch.Tensor | None],
    sources: Sequence[torch.Tensor],
    create_graph: bool = False,
) -> list[torch.Tensor | None]:
    """A source that is listed twice gets its gradient once."""
    pairs = [
        (x, gradient) for x, gradient in zip(outputs, output_gradients) if gradient is not None and x.requires_grad
    ]
    wanted = list({id(source): source for source in sources if source.requires_grad}.values())
    if not (pairs and wanted):
        return [None] * len(sources)
    used, given = zip(*pairs)
    found = torch.autograd.grad(used, wanted, given, allow_unused=True, create_graph=create_graph)
    by_source = dict(zip(map(id, wanted), found))
    return [by_source.pop(id(source), None) for source in sources]
