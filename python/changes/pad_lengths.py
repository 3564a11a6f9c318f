"""Pads texts to a few lengths, so that each length can have a CUDA graph.

That is safe where the call itself says what padding is: an `attention_mask` of 0 hides it from the other positions, and
a label of -100 from the loss, as in Transformers. Any other call keeps its length.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Optional

import torch
from torch.nn import functional

from . import internals, results
from .change import Call, Change, installed, switched_off
from .sites import Site, is_cache

FILLS = {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0, "labels": -100}
SHORTEST_BUCKET = 64
FIRST_CALLS = 6
# A longer bucket serves until a shorter one has been wanted often enough to pay for its capture.
CALLS_THAT_PAY = 100


def bucket_of(length: int) -> int:
    """64, 96, 128, 192, 256, 384 and so on."""
    power = max(SHORTEST_BUCKET, 1 << (length - 1).bit_length())
    return power * 3 // 4 if SHORTEST_BUCKET < power * 3 // 4 >= length else power


class PadLengths(Change):
    kind = "pad-lengths"

    def __init__(self) -> None:
        super().__init__()
        self.wanted: Counter[int] = Counter()
        self.buckets: set[int] = set()

    def choose(self, length: int, most_positions: int) -> int:
        own = max(length, min(bucket_of(length), most_positions))
        self.wanted[own] += 1
        is_early = sum(self.wanted.values()) <= FIRST_CALLS
        if is_early or self.wanted[own] >= CALLS_THAT_PAY or own > max(self.buckets, default=0):
            self.buckets.add(own)
        return min(bucket for bucket in self.buckets if bucket >= length)

    def wrap(self, site: Site, call: Call) -> Call:
        limits = (getattr(getattr(module, "config", None), "max_position_embeddings", 0) for module in site.modules)
        most_positions = min(filter(None, limits), default=2**31)
        # A classifier finds the last token of a text by this one.
        tokens = (getattr(getattr(module, "config", None), "pad_token_id", None) for module in site.modules)
        fills = {**FILLS, "input_ids": next((token for token in tokens if token is not None and token >= 0), 0)}
        unpadded: dict[object, dict[int, Shapes]] = {}

        def run(*args: Any, **kwargs: Any) -> Any:
            texts = {name: x for name, x in kwargs.items() if name in FILLS and isinstance(x, torch.Tensor)}
            mask = texts.get("attention_mask")
            if not self.is_on or mask is None or mask.dim() != 2:
                return call(*args, **kwargs)
            texts = {name: x for name, x in texts.items() if x.shape == mask.shape}
            others = internals.tensors_in((args, {name: x for name, x in kwargs.items() if name not in texts}))
            if "input_ids" not in texts or any(x.dim() > 1 for x in others):
                self.step_aside("the call has a tensor whose padding is not known")
                return call(*args, **kwargs)
            length, layout = mask.shape[1], repr(sorted((name, x) for name, x in kwargs.items() if type(x) is bool))
            # Two calls of different lengths, as they are, show which dimensions of the results are the text's.
            shapes = unpadded.setdefault((layout, *texts), {})
            if len(shapes) < 2:
                # Compiled for an odd length, a block would be compiled again for the padded ones.
                with switched_off(each for each in installed if each.uses_dynamo):
                    result = call(*args, **kwargs)
                shapes[length] = shapes_in(result)
                return result
            dimensions = text_dimensions(shapes)
            if dimensions is None:
                self.step_aside("the padding could not be cut from what the model returns")
                return call(*args, **kwargs)
            # A batch that fills its bucket would show nothing of what padding does.
            extra = self.choose(length + (Change.is_checked and length < most_positions), most_positions) - length
            padded = {name: functional.pad(x, (0, extra), value=fills[name]) for name, x in texts.items()}
            result = call(*args, **{**kwargs, **padded})
            outputs = internals.tensors_in(result)
            if len(outputs) != len(dimensions):
                raise RuntimeError("the model returns other results than before")
            self.uses += extra > 0
            return results.with_tensors(result, [cut(x, each, length) for x, each in zip(outputs, dimensions)])

        return run


Shapes = Optional[list[torch.Size]]


def shapes_in(result: Any) -> Shapes:
    """None where it holds an object, such as a cache, whose tensors are out of reach."""
    leaves = internals.flatten(result)[0]
    return None if any(map(is_cache, leaves)) else [x.shape for x in leaves if isinstance(x, torch.Tensor)]


def text_dimensions(by_length: dict[int, Shapes]) -> list[list[int]] | None:
    """For each result, the dimensions that were as long as the text in both calls. None if one varied otherwise."""
    (first_length, first), (second_length, second) = by_length.items()
    if first is None or second is None or list(map(len, first)) != list(map(len, second)):
        return None
    varied = [
        [(place, pair) for place, pair in enumerate(zip(a, b)) if pair[0] != pair[1]] for a, b in zip(first, second)
    ]
    if any(pair != (first_length, second_length) for each in varied for _, pair in each):
        return None
    return [[place for place, _ in each] for each in varied]


def cut(tensor: torch.Tensor, dimensions: list[int], length: int) -> torch.Tensor:
    for dimension in dimensions:
        tensor = tensor.narrow(dimension, 0, length)
    return tensor.contiguous()
