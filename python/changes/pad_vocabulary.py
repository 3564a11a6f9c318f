"""Pads a wide layer whose outputs are no multiple of 8, as tensor cores want. The weight itself keeps its shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.nn import functional

from .compiler import Assumption, Rewrite
from .fx_nodes import argument, is_in_place, op_of, writing_before
from .internals import example_of
from .sites import Site

FEWEST_OUTPUTS = 1024
PADDED_TO = 64
KEEP_VALUES = frozenset({"view", "reshape", "flatten", "contiguous", "float", "to"})


def reshapes_rows(node: Node, source: Node) -> bool:
    before, after = example_of(source), example_of(node)
    if op_of(node) not in KEEP_VALUES or node.args[0] is not source or after.device != before.device:
        return False
    return after.dtype in (before.dtype, torch.float32) and after.shape[-1:] == before.shape[-1:]


def is_plain_loss(node: Node, logits: Node) -> bool:
    """A cross-entropy to which a class that has no chance adds nothing."""
    if op_of(node) != "cross_entropy" or node.args[:1] != (logits,) or example_of(logits).dim() != 2:
        return False
    has_weights = argument(node, 2, "weight") is not None or argument(node, 7, "label_smoothing")
    return not has_weights and not example_of(argument(node, 1, "target")).is_floating_point()


def losses_of(head: Node) -> list[Node]:
    """Those that can read the padded logits as they are. Rows of an odd length would be read value by value."""
    views, losses = [head], []
    later = itertools.dropwhile(lambda node: node is not head, head.graph.nodes)
    # A write in place may reach the logits through any view.
    for node in itertools.takewhile(lambda node: not is_in_place(node), later):
        for source in set(node.all_input_nodes).intersection(views):
            views += [node] * reshapes_rows(node, source)
            losses += [node] * is_plain_loss(node, source)
    return losses if example_of(head).dim() > 1 else []


class PadVocabulary(Rewrite):
    kind = "pad-vocabulary"

    def rewrite(self, graph: GraphModule, inputs: Sequence[Any], site: Site) -> list[Assumption]:
        for node in [node for node in graph.graph.nodes if op_of(node) == "linear"]:
            x, weight, bias = (argument(node, place, name) for place, name in enumerate(("input", "weight", "bias")))
            outputs, *rest = example_of(weight).shape
            if not isinstance(outputs, int) or len(rest) != 1 or outputs < FEWEST_OUTPUTS or outputs % 8 == 0:
                continue
            extra = -outputs % PADDED_TO
            losses = losses_of(node)
            with writing_before(node) as tensor:
                padded_bias = bias and functional.pad(tensor(bias), (0, extra))
                padded = functional.linear(tensor(x), functional.pad(tensor(weight), (0, 0, 0, extra)), padded_bias)
                for loss in losses:
                    is_padding = functional.pad(padded.new_zeros(outputs, dtype=torch.bool), (0, extra), value=True)
                    rows: Any = padded.masked_fill(is_padding, torch.finfo(example_of(node).dtype).min).flatten(0, -2)
                    loss.update_arg(0, rows.to(example_of(loss.args[0]).dtype).node)
                # The compiler makes no copy where the next op can read the slice.
                result: Any = padded[..., :outputs].contiguous()
            result.node.meta.update(node.meta)
            node.replace_all_uses_with(result.node)
            graph.graph.erase_node(node)
            self.uses += 1
        return []
