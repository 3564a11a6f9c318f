"""Keeps a call's results tied to each other in autograd.

Take a model that returns `features` and `logits = head(features)`. A change hands out copies, so the gradient of the
logits goes past the script's `features`. That shows only if the script asks for the gradient there, with a hook,
`retain_grad` or `autograd.grad`. It is then computed from the script's own code, and the changes give way.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import internals, results
from .change import Call, is_capturing
from .recompute import EarlierCall, buffers_of, gradients_of, nodes_behind

if TYPE_CHECKING:
    from .sites import Site

COPIES = ("ToCopyBackward0", "CloneBackward0")


def before_copies(tensor: torch.Tensor) -> Any:
    node: Any = tensor.grad_fn
    while node.name() in COPIES and node.next_functions[0][0]:
        node = node.next_functions[0][0]
    return node


def sources_among(tensors: Sequence[torch.Tensor]) -> dict[int, list[int]]:
    """For the place of each tensor that has a tie, the places of those that it was computed from. These come first."""
    nodes = {place: before_copies(x) for place, x in enumerate(tensors) if x.grad_fn}
    if len(nodes) < 2:
        return {}
    behind = {place: nodes_behind([node]) for place, node in nodes.items()}
    order = sorted(nodes, key=lambda place: len(behind[place]))
    sources = {place: [each for each in order[:at] if nodes[each] in behind[place]] for at, place in enumerate(order)}
    used = {each for places in sources.values() for each in places}
    return {place: places for place, places in sources.items() if places or place in used}


class Ties:
    """For one site. Its first call is neither compiled nor replayed, so autograd's graph shows what comes from what."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.device = next((weight.device for model in site.models for weight in model.parameters()), None)
        self.sources: dict[tuple[bool, ...], dict[int, list[int]]] = {}
        # The attributes in which the modules leave results, as in `self.features = x`.
        self.slots: list[tuple[dict[str, Any], str]] | None = None

    def handed_out(self, result: Any) -> list[torch.Tensor]:
        if self.slots is None:
            # A hook such as that of `weight_norm` leaves a computed weight there.
            tables = [vars(module) for module in self.site.modules if not internals.has_hooks_before(module)]
            self.slots = [(t, name) for t in tables for name, x in t.items() if type(x) is torch.Tensor and x.grad_fn]
        found = [*results.tensors_of(result, opens_caches=False), *(table.get(name) for table, name in self.slots)]
        return list({id(x): x for x in found if isinstance(x, torch.Tensor)}.values())

    def call(self, call: Call, args: Any, kwargs: Any, may_repeat: bool) -> Any:
        if not torch.is_grad_enabled() or is_capturing():
            return call(*args, **kwargs)
        earlier = EarlierCall(self.once_more, args, kwargs, self.device) if may_repeat else None
        result = call(*args, **kwargs)
        tensors = self.handed_out(result)
        key = tuple(x.grad_fn is not None for x in tensors)
        if key not in self.sources:
            self.sources[key] = sources_among(tensors)
        if not self.sources[key]:
            return result
        internals.note_chosen_inputs()
        shared = SharedByTies(self.site)
        tied: dict[int, torch.Tensor] = {}
        for place, sources in self.sources[key].items():
            tied[place] = Tie.apply(shared, earlier, place, sources, tensors[place], *map(tied.get, sources))
        shared.sources = {at: Source(tied[at]) for at in set().union(*self.sources[key].values())}
        by_id = {id(tensors[place]): x for place, x in tied.items()}
        for table, name in self.slots or ():
            if id(table.get(name)) in by_id:
                table[name] = by_id[id(table[name])]
        return results.mapped(lambda leaf: by_id.get(id(leaf), leaf), result, opens_caches=False)

    def once_more(self, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        held = [(table, {name: table[name]}) for table, name in self.slots or () if name in table]
        with self.site.busy():
            tensors = self.handed_out(self.site.plain(*args, **kwargs))
        for table, entry in held:
            table.update(entry)
        return tensors


class Source:
    """A result that others were computed from."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.hooks = weakref.ref(tensor), internals.gradient_hook_table(tensor)

    def is_watched(self) -> bool:
        tensor = self.tensor()
        return bool(self.hooks) or (tensor is not None and (tensor.retains_grad or internals.may_be_chosen(tensor)))


class SharedByTies:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.sources: dict[int, Source] = {}
        # By backward pass and place, the part of a result's gradient that also goes the changed code's way.
        self.sent_twice: dict[tuple[int, int], torch.Tensor] = {}


class Tie(torch.autograd.Function):
    """Hands out one result, with an edge to each of its sources. Usually nothing goes along those edges."""

    @staticmethod
    def forward(
        ctx: Any, shared: SharedByTies, earlier: Any, place: int, sources: list[int], tensor: torch.Tensor, *_: Any
    ) -> torch.Tensor:
        ctx.shared, ctx.earlier, ctx.place, ctx.sources = shared, earlier if sources else None, place, sources
        ctx.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        shared, earlier, backward_pass = ctx.shared, ctx.earlier, internals.backward_pass_id()
        if not internals.is_graph_retained():
            ctx.earlier = None
        twice = shared.sent_twice.pop((backward_pass, ctx.place), None)
        if gradient is not None and twice is not None:
            gradient = gradient - twice
        watched = [place for place in ctx.sources if gradient is not None and shared.sources[place].is_watched()]
        found: dict[int, torch.Tensor | None] = {}
        for change in shared.site.changes if watched else ():
            change.give_way("the script asks for the gradient at a result that another is computed from")
        if watched and earlier:
            tensors = earlier.repeat(buffers_of(shared.site.models))[1]
            inner = gradients_of(
                [tensors[ctx.place]], [gradient], [tensors[at] for at in watched], torch.is_grad_enabled()
            )
            found = dict(zip(watched, inner))
        for place, part in found.items():
            if part is not None:
                shared.sent_twice[backward_pass, place] = part + shared.sent_twice.get((backward_pass, place), 0)
        return None, None, None, None, gradient, *map(found.get, ctx.sources)
