"""Pads a wide layer whose outputs are no multiple of 8, as tensor cores want. The weight itself keeps its shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule
from torch.nn import functional

from .compiler import Assumption, Rewrite
from .fx_nodes import argument, op_of, writing_before
from .internals import example_of
from .sites import Site

FEWEST_OUTPUTS = 1024
PADDED_TO = 64


class PadVocabulary(Rewrite):
    kind = "pad-vocabulary"

    def rewrite(self, graph: GraphModule, inputs: Sequence[Any], site: Site) -> list[Assumption]:
        for node in [node for node in graph.graph.nodes if op_of(node) == "linear"]:
            x, weight, bias = (argument(node, place, name) for place, name in enumerate(("input", "weight", "bias")))
            outputs, *rest = example_of(weight).shape
            if not isinstance(outputs, int) or len(rest) != 1 or outputs < FEWEST_OUTPUTS or outputs % 8 == 0:
                continue
            extra = -outputs % PADDED_TO
            with writing_before(node) as tensor:
                padded_bias = bias and functional.pad(tensor(bias), (0, extra))
                padded = functional.linear(tensor(x), functional.pad(tensor(weight), (0, 0, 0, extra)), padded_bias)
                # The compiler makes no copy where the next op can read the slice.
                result: Any = padded[..., :outputs].contiguous()
            result.node.meta.update(node.meta)
            node.replace_all_uses_with(result.node)
            graph.graph.erase_node(node)
            self.uses += 1
        return []
