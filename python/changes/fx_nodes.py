"""Reads the nodes of a graph that Dynamo traced. One op has many spellings: `a @ b`, `torch.matmul`, `a.matmul`."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from torch.fx import GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from .internals import example_of

IN_PLACE_OPERATORS = frozenset(
    {"setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "imatmul", "ipow", "iand", "ior", "ixor"}
)


def placeholders(graph: GraphModule) -> list[Node]:
    return [node for node in graph.graph.nodes if node.op == "placeholder"]


def op_of(node: object) -> str:
    """The op's bare name, such as "matmul"."""
    if not isinstance(node, Node) or node.op not in ("call_function", "call_method"):
        return ""
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")


def argument(node: Node, place: int, name: str, default: Any = None) -> Any:
    return node.args[place] if place < len(node.args) else node.kwargs.get(name, default)


def is_in_place(node: Node) -> bool:
    name = op_of(node)
    is_by_name = name in IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    return is_by_name or "out" in node.kwargs or bool(node.kwargs.get("inplace"))


def rate_of(dropout: Node) -> Any:
    is_on = argument(dropout, 2, "training", dropout.kwargs.get("train", True))
    return argument(dropout, 1, "p", 0.5) if is_on else 0


def dropouts_in(graph: GraphModule) -> Counter[tuple[str, str]]:
    """How many dropouts there are of each rate and size. Fused attention drops as many values as it has scores."""
    found: Counter[tuple[str, str]] = Counter()
    for node in graph.graph.nodes:
        if op_of(node) == "dropout" and rate_of(node):
            found[str(rate_of(node)), str(example_of(node).numel())] += 1
        elif node.kwargs.get("dropout_p") and "scores" in node.meta:
            found[str(node.kwargs["dropout_p"]), str(node.meta["scores"])] += 1
    return found


@contextlib.contextmanager
def writing_before(node: Node) -> Iterator[Callable[[Any], Any]]:
    """Gives a function that makes a node usable as a tensor. The ops on such tensors become new nodes."""
    tracer = GraphAppendingTracer(node.graph)
    with node.graph.inserting_before(node):
        yield lambda each: Proxy(each, tracer) if isinstance(each, Node) else each
