"""Finds attention that is written out, in a traced graph.

The pattern is `dropout(softmax(mask(scale(q @ k)))) @ v`, in which nothing else may read the scores. So attention whose
maps the script asks for, or whose scores are capped, does not match.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from .fx_nodes import argument, op_of, rate_of
from .internals import example_of

CASTS = frozenset({"to", "type", "type_as", "float", "contiguous"})
SCALINGS = {"mul": 1, "imul": 1, "mul_": 1, "truediv": -1, "itruediv": -1, "div": -1, "div_": -1}
# A score this low has no weight beside any other.
HIGHEST_FILL = -1e4


@dataclass
class Product:
    """`left @ right`, once the two are permuted. `order` then permutes the result."""

    left: Node
    right: Node
    left_order: list[int] | None = None
    right_order: list[int] | None = None
    order: list[int] | None = None


@dataclass
class Attention:
    scores: Product
    mixing: Product
    # From the last product back to the first.
    nodes: list[Node]
    scale: float = 1.0
    rate: Any = 0
    # Each is true where a score is hidden.
    masks: list[Node] = field(default_factory=list)
    biases: list[tuple[Node, float]] = field(default_factory=list)


def einsum_product(equation: str, left: Node, right: Node) -> Product | None:
    operands, _, result = equation.replace(" ", "").partition("->")
    first, _, second = operands.partition(",")
    batch = [letter for letter in result if letter in first and letter in second]
    rows, summed, columns = set(first) - set(second), set(first) - set(result), set(second) - set(first)
    if "." in equation or not len(rows) == len(summed) == len(columns) == 1 or len(batch) != len(result) - 2:
        return None
    return Product(
        left,
        right,
        [first.index(letter) for letter in (*batch, *rows, *summed)],
        [second.index(letter) for letter in (*batch, *summed, *columns)],
        [[*batch, *rows, *columns].index(letter) for letter in result],
    )


def product_of(node: Node) -> Product | None:
    args: Any = node.args
    if op_of(node) in ("matmul", "bmm") and len(args) == 2:
        return Product(*args)
    if op_of(node) == "einsum" and len(args) > 1:
        operands = args[1] if len(args) == 2 else args[1:]
        return einsum_product(args[0], *operands) if len(operands) == 2 else None
    return None


def readers_of(node: Node) -> list[Node]:
    """Those that use its values, and not only its type."""
    return [user for user in node.users if not (op_of(user) == "type_as" and user.args[0] is not node)]


def is_identity(order: list[int] | None) -> bool:
    return order is None or order == sorted(order)


def following(softmax: Node) -> tuple[list[Node], Any, Product] | None:
    """The nodes up to the product with the values, the rate of dropout among them, and that product."""
    nodes = [softmax]
    rates: list[Any] = []
    while len(readers := readers_of(nodes[-1])) == 1:
        weights, node = nodes[-1], readers[0]
        nodes.append(node)
        if product := product_of(node):
            is_left = product.left is weights and product.right is not weights and is_identity(product.left_order)
            return (nodes, rates[0] if rates else 0, product) if is_left and len(rates) <= 1 else None
        if node.args[:1] != (weights,) or op_of(node) not in (*CASTS, "dropout"):
            return None
        rates += [rate_of(node)] if op_of(node) == "dropout" and rate_of(node) else []
    return None


def is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def preceding(node: Any, found: Attention, depth: int = 0) -> bool:
    """Follows the scores back to their product, and fills in what was done to them on the way."""
    if not isinstance(node, Node) or len(readers_of(node)) != 1 or depth > 8:
        return False
    name, args = op_of(node), node.args
    found.nodes.append(node)
    if product := product_of(node):
        found.scores = product
        return is_identity(product.order)
    if name in SCALINGS and len(args) == 2 and not node.kwargs:
        scores, factor = args[::-1] if is_number(args[0]) and name == "mul" else args
        if not isinstance(factor, (int, float)) or factor <= 0:
            return False
        found.scale *= factor ** SCALINGS[name]
        return preceding(scores, found, depth + 1)
    if name in ("masked_fill", "masked_fill_"):
        fill = argument(node, 2, "value")
        # A bias that is added to hidden scores could tell them apart.
        if not is_number(fill) or fill * found.scale > HIGHEST_FILL or found.biases:
            return False
        found.masks.append(argument(node, 1, "mask"))
        return preceding(args[0], found, depth + 1)
    if name in ("add", "iadd", "add_") and len(args) == 2 and isinstance(args[1], Node) and not node.kwargs:
        found.biases.append((args[1], found.scale))
        return preceding(args[0], found, depth + 1)
    return name in CASTS and preceding(args[0], found, depth + 1)


def read_after_writing(graph: Graph) -> None:
    """After `scores.masked_fill_(…)` as a statement, the later nodes read that node's result, which is the same."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if op_of(node) in ("masked_fill_", "mul_", "div_", "add_") and isinstance(target := node.args[0], Node):
            for user in [user for user in target.users if places[user] > places[node]]:
                user.replace_input_with(target, node)


def attention_at(softmax: Node) -> Attention | None:
    scores = example_of(softmax)
    if op_of(softmax) != "softmax" or scores.dim() not in (3, 4):
        return None
    after = following(softmax) if argument(softmax, 1, "dim") in (-1, scores.dim() - 1) else None
    if after is None:
        return None
    nodes, rate, mixing = after
    found = Attention(mixing, mixing, nodes[::-1], rate=rate)
    if not preceding(softmax.args[0], found) or not is_number(rate):
        return None
    if any(user not in found.nodes for node in found.nodes[1:] for user in node.users):
        return None
    operands = (found.scores.left, found.scores.right, mixing.right)
    return found if all(example_of(each).dim() == scores.dim() for each in operands) else None
