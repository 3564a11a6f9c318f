"""The way back for a backward pass that the fast code cannot serve, such as a gradient of a gradient.

That is known only after the forward pass. So the script's own code runs again on the same inputs, and autograd takes
its usual course through that.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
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


class EarlierCall:
    """With a `device`, the second run draws the same random numbers as the first."""

    def __init__(self, call: Call, args: Any, kwargs: Any, device: torch.device | None = None) -> None:
        self.call, self.args, self.kwargs = call, args, kwargs
        self.autocast = autocast_state()
        self.generator = generator_of(device) if device else None
        self.draws = self.generator.get_state() if self.generator else None

    def gradients(
        self,
        weights: Sequence[torch.Tensor],
        output_gradients: Sequence[torch.Tensor | None],
        buffers: Sequence[torch.Tensor],
    ) -> list[torch.Tensor | None]:
        """One for each tensor among the arguments, and then for each weight.

        The `buffers`, such as running statistics, are not updated a second time.
        """
        with contextlib.ExitStack() as stack:
            for buffer in buffers:
                stack.callback(buffer.data.copy_, buffer.clone())
            if self.generator and self.draws is not None:
                stack.callback(self.generator.set_state, self.generator.get_state())
                self.generator.set_state(self.draws)
            with torch.enable_grad(), autocast_as(self.autocast):
                # A view tells an argument's own gradient from what reaches it through another argument.
                given = internals.map_tensors(lambda x: x.view_as(x), (self.args, self.kwargs))
                result = self.call(*given[0], **given[1])
        outputs, sources = results.tensors_of(result), [*internals.tensors_in(given), *weights]
        return gradients_of(outputs, output_gradients, sources, create_graph=torch.is_grad_enabled())


def taken_from(context: Any) -> EarlierCall:
    """An autograd function's `earlier` call. Like a saved tensor, it is let go unless the script retains its graph."""
    earlier: EarlierCall | None = context.earlier
    if earlier is None:
        raise RuntimeError("Trying to backward through the graph a second time. Specify retain_graph=True.")
    if not internals.is_graph_retained():
        context.earlier = None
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
