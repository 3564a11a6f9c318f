"""Turns attention that is written out, in the script or in a library, into scaled_dot_product_attention."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.nn import functional

from . import internals
from .attention_pattern import Attention, attention_at, read_after_writing
from .change import Call, installed
from .compiler import Assumption, Compiler, Rewrite, whole
from .fx_nodes import argument, is_in_place, op_of, placeholders, writing_before
from .internals import example_of, version_of
from .sites import Site, sites

# A row whose every bias is lower than this is hidden whole: the scores vanish in the sum's rounding.
ABSORBING_BIAS = -1e8
DRAWING_OPS = ("rand", "bernoulli", "dropout", "normal", "multinomial", "empty")


def count_writes_through_data() -> None:
    """A mask's version must show each write. `mask.data` has a version of its own, and `mask.detach()` shares it."""
    plain: Any = torch.Tensor.data

    def data(tensor: torch.Tensor) -> Any:
        owner = id(internals.base_of(tensor))
        return tensor.detach() if any(owner in site.constants for site in sites) else plain.__get__(tensor)

    torch.Tensor.data = property(data, plain.__set__)  # type: ignore[assignment]


class FuseAttention(Rewrite):
    kind = "fuse-attention"

    def install(self) -> None:
        count_writes_through_data()

    def wrap(self, site: Site, call: Call) -> Call:
        """Where nothing is compiled, the model is only traced."""
        return call if any(isinstance(change, Compiler) for change in installed) else whole(self, site, call)

    def rewrite(self, graph: GraphModule, inputs: Sequence[Any], site: Site) -> list[Assumption]:
        read_after_writing(graph.graph)
        for node in [node for node in graph.graph.nodes if op_of(node) == "scaled_dot_product_attention"]:
            # No fused kernel takes a mask whose last dimension has gaps, as a permuted table of positions does.
            mask = argument(node, 3, "attn_mask")
            if mask is not None and example_of(mask).stride(-1) > 1:
                with writing_before(node) as tensor:
                    node.replace_input_with(mask, tensor(mask).contiguous().node)
                self.uses += 1
        held = {id(buffer) for module in site.modules for buffer in module.buffers(recurse=False)}
        assumptions: list[Assumption] = []
        for softmax in [node for node in graph.graph.nodes if op_of(node) == "softmax"]:
            if found := attention_at(softmax):
                proof = CausalProof.of(found, graph, [id(each) in held for each in inputs], site)
                is_causal = proof is not None and proof(inputs)
                assumptions += [proof] if proof and is_causal else []
                replace(found, example_of(softmax), is_causal)
                self.uses += 1
        return assumptions


class CausalProof:
    """Computes a mask that depends on no data, to see that it hides just the later positions."""

    def __init__(self, mask_of: Call, places: list[int], site: Site) -> None:
        self.mask_of, self.places, self.site = mask_of, places, site
        self.answers: dict[object, tuple[list[weakref.ref[torch.Tensor]], object, bool]] = {}

    @staticmethod
    def of(found: Attention, graph: GraphModule, is_buffer: list[bool], site: Site) -> CausalProof | None:
        masks = [*found.masks, *(bias for bias, scale in found.biases if scale == 1)]
        *_, queries, keys = example_of(found.nodes[-1]).shape
        if len(masks) != 1 or len(found.masks) + len(found.biases) != 1 or not isinstance(queries, int):
            return None
        needed, pending = set(), list(masks)
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += node.all_input_nodes
        sources = [(place, node) for place, node in enumerate(placeholders(graph)) if node in needed]
        is_written = any(is_in_place(user) and user.args[0] is node for node in needed for user in node.users)
        is_drawn = any(part in op_of(node) for node in needed for part in DRAWING_OPS)
        if is_written or is_drawn or not all(is_buffer[place] for place, _ in sources) or queries != keys:
            return None
        part, copies = Graph(), {}  # type: ignore[var-annotated]
        for node in graph.graph.nodes:
            if node in needed:
                copies[node] = part.node_copy(node, copies.__getitem__)
        part.output(copies[masks[0]])
        mask_of = GraphModule(graph, part)
        return CausalProof(
            lambda *buffers: is_causal(mask_of(*buffers), queries), [place for place, _ in sources], site
        )

    def __call__(self, inputs: Sequence[Any]) -> bool:
        buffers = [inputs[place] for place in self.places]
        key, writes = tuple(map(id, buffers)), [(buffer.data_ptr(), version_of(buffer)) for buffer in buffers]
        known = self.answers.get(key)
        if known is None or known[1] != writes or any(reference() is None for reference in known[0]):
            known = self.answers[key] = list(map(weakref.ref, buffers)), writes, self.mask_of(*buffers)
            self.site.constants.update((id(buffer), buffer) for buffer in buffers)
        return known[2]


def is_causal(mask: torch.Tensor, length: int) -> bool:
    later = torch.ones(length, length, dtype=torch.bool, device=mask.device).triu(1)
    if mask.dtype == torch.bool:
        return bool((mask == later).all())
    return bool(torch.where(later, mask <= ABSORBING_BIAS, mask == 0).all())


def replace(found: Attention, scores: torch.Tensor, is_causal: bool) -> None:
    last = found.nodes[0]
    dtype = example_of(last).dtype
    with writing_before(last) as tensor:

        def operand(node: Node, order: list[int] | None) -> Any:
            permuted = tensor(node).permute(order) if order else tensor(node)
            return permuted.to(dtype).unsqueeze(1) if scores.dim() == 3 else permuted.to(dtype)

        queries = operand(found.scores.left, found.scores.left_order)
        keys = operand(found.scores.right, found.scores.right_order).transpose(-1, -2)
        values = operand(found.mixing.right, found.mixing.right_order)
        bias = None
        if not is_causal and (found.masks or found.biases):
            bias, is_blind = bias_of(found, tensor, queries, scores.dim())
            # A query that may see nothing weighs all keys alike in the script's code, and so does a query of zeros.
            queries, bias = queries.masked_fill(is_blind, 0), bias.masked_fill(is_blind, 0).to(dtype)
        mixed: Any = functional.scaled_dot_product_attention(
            queries, keys, values, attn_mask=bias, dropout_p=found.rate, is_causal=is_causal, scale=found.scale
        )
        mixed.node.meta["scores"] = scores.numel()
        mixed = mixed.squeeze(1) if scores.dim() == 3 else mixed
        # The script may take a view that only a product's own layout allows.
        mixed = mixed.contiguous().permute(found.mixing.order) if found.mixing.order else mixed.contiguous()
    mixed.node.meta.update(last.meta)
    last.replace_all_uses_with(mixed.node)
    for node in found.nodes:
        last.graph.erase_node(node)


def bias_of(found: Attention, tensor: Callable[[Any], Any], queries: Any, dimensions: int) -> tuple[Any, Any]:
    """The masks and biases as one tensor of four dimensions, and the rows in which it hides every key."""

    def spread(node: Node) -> Any:
        wide = tensor(node)[(None,) * (dimensions - example_of(node).dim())]
        return wide.unsqueeze(1) if dimensions == 3 else wide

    terms = [spread(bias) * scale if scale != 1 else spread(bias) for bias, scale in found.biases]
    bias = functools.reduce(operator.add, terms) if terms else queries.new_zeros((1, 1, 1, 1))
    for mask in found.masks:
        bias = torch.where(spread(mask), -float("inf"), bias)
    return bias, bias.amax(-1, keepdim=True) <= ABSORBING_BIAS
