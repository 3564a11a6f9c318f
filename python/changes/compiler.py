"""What the changes that use torch.compile share. Dynamo's guards watch the Python state; this file watches autograd."""

from __future__ import annotations

import copy
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node
from torch.nn import functional

from . import constants, internals
from .change import Call, Change, first_line, installed
from .fx_nodes import argument, dropouts_in, is_in_place, placeholders
from .own_hooks import gives_way_to_hooks
from .recompute import EarlierCall, apart_from_each, buffers_of, gradients_of, taken_from
from .sites import Site

LARGE_OUTPUT_VALUES = 2**22
# Takes a graph's inputs, and says whether what a rewrite assumed of them still holds.
Assumption = Callable[[Sequence[Any]], bool]


class Rewrite(Change):
    """A change to the graphs that Dynamo traces."""

    uses_dynamo = True

    def rewrite(self, graph: GraphModule, inputs: Sequence[Any], site: Site) -> list[Assumption]:
        """Adds to `uses` for each place that it changes."""
        raise NotImplementedError


class Compiler(Change):
    uses_dynamo = True
    with_cuda_graphs = False

    def __init__(self, dynamic: bool = False) -> None:
        super().__init__()
        self.dynamic = dynamic


def traced(change: Change, site: Site, name: str) -> Call:
    """A function that takes another and its arguments, and calls it compiled."""
    compiled: Call | None = None
    dynamic = getattr(change, "dynamic", False)
    internals.configure_dynamo(dynamic)
    # Dynamo keeps each backend for good, and a model that the script deletes must be freed.
    site = cast(Site, weakref.proxy(site))

    def call(function: Call, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def backend(graph: GraphModule, inputs: Sequence[Any]) -> Call:
        nonlocal compiled
        piece, site.has_just_compiled = Piece(change, site, graph), True
        try:
            piece.compile(graph, inputs)
        except Exception as error:
            if type(error).__module__.startswith("torch._dynamo") and "Restart" in type(error).__name__:
                raise  # Dynamo asks to trace again.
            reason = f"compiling failed with {first_line(error)}"
            for each in piece.rewrites or [change]:
                each.give_way(reason)
            compiled = None  # Without the rewrites it may compile, in the next call.
            raise
        return piece

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            # Dynamo keeps a few versions for each code object, so each use gets one of its own.
            own = types.FunctionType(call.__code__.replace(co_name=name), call.__globals__)
            compiled = torch.compile(own, backend=backend, dynamic=dynamic or None)
        return constants.for_compiled_code(compiled, args, kwargs)

    return run


def whole(change: Change, site: Site, call: Call) -> Call:
    if gives_way_to_hooks(change, site):
        return call
    compiled = traced(change, site, "forward")

    def run(*args: Any, **kwargs: Any) -> Any:
        return compiled(call, *args, **kwargs) if change.is_on else call(*args, **kwargs)

    return run


def sources_of_outputs(graph: GraphModule) -> list[set[int]]:
    """For each output, the places of the inputs that it may have been computed from."""
    sources = {node: {place} for place, node in enumerate(placeholders(graph))}
    # What is written in place may reach any output through a view.
    written: set[int] = set()
    for node in graph.graph.nodes:
        operands = [sources[each] for each in node.all_input_nodes]
        sources.setdefault(node, set().union(*operands))
        if is_in_place(node):
            written.update(*operands[0 if "out" in node.kwargs else 1 :])
    return [sources.get(output, set()) | written for output in list(graph.graph.nodes)[-1].args[0]]


def differentiated_for(output: object) -> set[Node]:
    """The ops that the gradient of one output passes."""
    pending, met = [output], set()
    while pending:
        node = pending.pop()
        has_gradient = any(x.requires_grad for x in internals.tensors_in(internals.example_of(node)))
        if isinstance(node, Node) and node.op != "placeholder" and has_gradient and node not in met:
            met.add(node)
            pending += node.all_input_nodes
    return met


def places_of_statistics(graph: GraphModule) -> set[int]:
    """Of the inputs that are a norm's running statistics."""
    norms = [node for node in graph.graph.nodes if node.target in (functional.batch_norm, functional.instance_norm)]
    names = ((1, "running_mean"), (2, "running_var"))
    statistics = {argument(node, place, name) for node in norms for place, name in names}
    return {place for place, node in enumerate(placeholders(graph)) if node in statistics}


class Piece:
    """One graph that Dynamo traced, with the same graph as it was to fall back on."""

    def __init__(self, change: Change, site: Site, graph: GraphModule) -> None:
        self.change, self.site = change, site
        self.plain = GraphModule(graph, copy.deepcopy(graph.graph))
        self.fast: Call = self.plain
        self.assumptions: list[tuple[Change, Assumption]] = []
        self.rewrites: list[Change] = []
        self.is_compiled = False
        self.statistics = places_of_statistics(graph)

    def compile(self, graph: GraphModule, inputs: Sequence[Any]) -> None:
        change = self.change
        # `Differentiated` hands the graph detached inputs, and autograd could not follow a write to those.
        examples = internals.tensors_in([internals.example_of(node) for node in placeholders(graph)])
        if any(example.requires_grad and internals.version_of(example) for example in examples):
            return
        self.sources = sources_of_outputs(graph)
        self.apart = apart_from_each(list(map(differentiated_for, list(graph.graph.nodes)[-1].args[0])))
        for rewrite in installed:
            if isinstance(rewrite, Rewrite) and rewrite.is_on:
                uses, dropouts = rewrite.uses, dropouts_in(graph)
                self.rewrites.append(rewrite)
                self.assumptions += [(rewrite, each) for each in rewrite.rewrite(graph, inputs, self.site)]
                if dropouts_in(graph) != dropouts:
                    raise RuntimeError(f"{rewrite.kind} would move a dropout or change its rate")
                if rewrite.uses == uses:
                    self.rewrites.pop()
        graph.recompile()
        self.is_compiled = isinstance(change, Compiler)
        if isinstance(change, Compiler):
            self.fast = internals.inductor(graph, inputs, change.with_cuda_graphs)
        elif self.rewrites:
            self.fast = graph

    def __call__(self, *inputs: Any) -> Any:
        for rewrite, holds in self.assumptions:
            if not holds(inputs):
                rewrite.step_aside("a mask is no longer what it was")
                return self.plain(*inputs)
        for change in (self.change, *self.rewrites) if self.is_compiled else self.rewrites:
            change.uses += 1
        # PyTorch's own norm does not count its writes to them. Compiled code does, and autograd would then refuse an
        # earlier pass of the step that was not compiled.
        if self.statistics:
            inputs = tuple(
                internals.without_counting(x) if place in self.statistics else x for place, x in enumerate(inputs)
            )
        if self.fast is self.plain or not torch.is_grad_enabled():
            return self.kept(self.fast(*inputs))
        return Differentiated.apply(self, *inputs)

    def kept(self, values: Sequence[Any]) -> list[Any]:
        """The compiler's CUDA graphs would overwrite them in the next step."""
        must_copy = getattr(self.change, "with_cuda_graphs", False)
        return [x.clone() if must_copy and isinstance(x, torch.Tensor) else x for x in values]


class Differentiated(torch.autograd.Function):
    """Hides the compiled backward pass, which can run only once and has no derivative of its own."""

    @staticmethod
    def forward(ctx: Any, piece: Piece, *inputs: Any) -> Any:
        leaves = [x.detach().requires_grad_() if needs else x for x, needs in zip(inputs, ctx.needs_input_grad[1:])]
        with torch.enable_grad():
            inner = list(piece.fast(*leaves))
        outputs = piece.kept([x.detach() if isinstance(x, torch.Tensor) else x for x in inner])
        pairs = [(x, output) for x, output in zip(inner, outputs) if isinstance(x, torch.Tensor)]
        ctx.mark_non_differentiable(*(output for x, output in pairs if not x.requires_grad))
        ctx.set_materialize_grads(False)
        for x, _ in pairs:
            if x.grad_fn and not internals.is_view(x) and x.numel() > LARGE_OUTPUT_VALUES:
                x.data = x.new_empty(()).expand_as(x)  # Its place in the graph is needed, and its memory is not.
        ctx.tensor_places = [place for place, x in enumerate(inner) if isinstance(x, torch.Tensor)]
        ctx.piece, ctx.inner = piece, [x for x, _ in pairs]
        ctx.leaves = [x for x in leaves if isinstance(x, torch.Tensor)]
        ctx.earlier, ctx.models = EarlierCall(piece.plain, inputs, {}), weakref.WeakSet(piece.site.models)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        piece, leaves, inner, earlier = ctx.piece, ctx.leaves, ctx.inner, taken_from(ctx, gradients, ctx.piece.apart)
        ctx.leaves = ctx.inner = None
        given = [gradients[place] for place in ctx.tensor_places]
        if inner is None or torch.is_grad_enabled():
            for change in (piece.change, *piece.rewrites):
                change.give_way("the script differentiates a pass twice")
            found = earlier.gradients([], given, buffers_of(ctx.models))
        else:
            found = piece.kept(gradients_of(inner, given, leaves))
        # The compiled pass gives zeros where autograd gives None, and an optimiser would decay those weights.
        reached = set().union(*(each for each, gradient in zip(piece.sources, gradients) if gradient is not None))
        places = [place for place, x in enumerate(earlier.args) if isinstance(x, torch.Tensor)]
        by_place = {place: gradient for place, gradient in zip(places, found) if place in reached}
        return None, *map(by_place.get, range(len(earlier.args)))
