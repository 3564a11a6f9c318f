"""Pads texts to a few lengths, so that each length can have a CUDA graph.

That is safe where the call itself says what padding is: an `attention_mask` of 0 hides it from the other positions, and
a label of -100 from the loss, as in Transformers. A decoder sees no later position. Any other call keeps its length.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from . import internals, results
from .change import Call, Change, without_dynamo
from .sites import PLAIN_TYPES, Site

# One for each text of a call: its input and, for a model with an encoder and a decoder, its target.
Lengths = tuple[int, ...]

INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")
TARGET_NAMES = ("labels", "decoder_input_ids", "decoder_attention_mask")
NO_LABEL = -100
SHORTEST_BUCKET = 64
# A text whose length has stood still for so many calls is left as it is.
LEARNING_CALLS = 4
FIRST_CALLS = 6
# A longer bucket serves until a shorter one has been wanted often enough to pay for its capture.
CALLS_THAT_PAY = 100


def bucket_of(length: int) -> int:
    """64, 96, 128, 192, 256, 384 and so on."""
    power = max(SHORTEST_BUCKET, 1 << (length - 1).bit_length())
    return power * 3 // 4 if SHORTEST_BUCKET < power * 3 // 4 >= length else power


def texts_in(args: Any, kwargs: Any, has_decoder: bool) -> list[list[str]] | None:
    """The names of each text's tensors. None where the call has another tensor that may follow a text's length."""
    shapes = {name: x.shape for name, x in kwargs.items() if isinstance(x, torch.Tensor) and x.dim() == 2}
    groups = [INPUT_NAMES, TARGET_NAMES] if has_decoder else [(*INPUT_NAMES, "labels")]
    texts = [[name for name in group if name in shapes] for group in groups]
    padded = {name for text in texts for name in text}
    others = internals.tensors_in((args, {name: x for name, x in kwargs.items() if name not in padded}))
    is_known = "input_ids" in padded and all(len({shapes[name] for name in text}) == 1 for text in texts)
    return texts if is_known and all(x.dim() <= 1 for x in others) else None


class PadLengths(Change):
    kind = "pad-lengths"

    def __init__(self) -> None:
        super().__init__()
        self.wanted: Counter[Lengths] = Counter()
        self.buckets: set[Lengths] = set()

    def choose(self, lengths: Lengths, most_positions: int) -> Lengths:
        own = tuple(max(length, min(bucket_of(length), most_positions)) for length in lengths)
        self.wanted[own] += 1
        if sum(self.wanted.values()) <= FIRST_CALLS or self.wanted[own] >= CALLS_THAT_PAY:
            self.buckets.add(own)
        fitting = [bucket for bucket in self.buckets if all(size >= n for size, n in zip(bucket, lengths))]
        if not fitting:
            fitting = [tuple(map(max, zip(own, *self.buckets)))]
            self.buckets.update(fitting)
        return min(fitting, key=lambda bucket: (sum(bucket), bucket))

    def wrap(self, site: Site, call: Call) -> Call:
        configs = [getattr(module, "config", None) for module in site.modules]
        limits = (getattr(config, "max_position_embeddings", 0) for config in configs)
        most_positions = min(filter(None, limits), default=2**31)
        has_decoder = any(getattr(config, "is_encoder_decoder", False) for config in configs)
        # A classifier finds the last token of a text by this one.
        tokens = (getattr(config, "pad_token_id", None) for config in configs)
        token = next((token for token in tokens if token is not None and token >= 0), 0)
        fills = {"input_ids": token, "decoder_input_ids": token, "labels": NO_LABEL}
        layouts: dict[object, Layout] = {}

        def run(*args: Any, **kwargs: Any) -> Any:
            if not (self.is_on and isinstance(kwargs.get("attention_mask"), torch.Tensor)):
                return call(*args, **kwargs)
            texts = texts_in(args, kwargs, has_decoder)
            if texts is None or "attention_mask" not in texts[0]:
                self.step_aside("the call has a tensor whose padding is not known")
                return call(*args, **kwargs)
            lengths = tuple(kwargs[text[0]].shape[1] for text in texts)
            switches = sorted((name, x) for name, x in kwargs.items() if type(x) is bool)
            layout = layouts.setdefault(repr((texts, switches, len(kwargs["input_ids"]))), Layout())
            if not layout.is_known:
                # Compiled for an odd length, a block would be compiled again for the padded ones.
                with without_dynamo() if layout.calls < LEARNING_CALLS else contextlib.nullcontext():
                    result = call(*args, **kwargs)
                layout.learn(lengths, result)
                return result
            if layout.cuts is None:
                self.step_aside("the padding could not be cut from what the model returns")
                return call(*args, **kwargs)
            # A batch that fills its bucket would show nothing of what padding does.
            least = tuple(length + (Change.is_checked and length < most_positions) for length in lengths)
            chosen = self.choose(least, most_positions)
            bucket = tuple(size if varies else n for size, n, varies in zip(chosen, lengths, layout.varies))
            padded = {
                name: functional.pad(kwargs[name], (0, size - length), value=fills.get(name, 0))
                for text, size, length in zip(texts, bucket, lengths)
                for name in text
            }
            result = call(*args, **{**kwargs, **padded})
            self.uses += bucket != lengths
            return layout.cut(result, lengths)

        return run


@dataclass
class Layout:
    """Which dimensions of a call's results are a text's length. Two calls of other lengths, as they are, show that."""

    first: tuple[Lengths, list[Any]] | None = None
    calls: int = 0
    is_known: bool = False
    varies: tuple[bool, ...] = ()
    # For each tensor, pairs of a dimension and the place of its text. None where the results cannot be cut.
    cuts: list[list[tuple[int, int]]] | None = None

    def learn(self, lengths: Lengths, result: Any) -> None:
        self.calls += 1
        leaves = [x.shape if isinstance(x, torch.Tensor) else x for x in results.leaves_of(result)]
        if not all(type(x) in (*PLAIN_TYPES, torch.Size) or isinstance(x, type) for x in leaves):
            self.is_known = True
        elif self.first is None:
            self.first = lengths, leaves
        else:
            pairs = list(zip(self.first[0], lengths))
            self.varies = tuple(a != b for a, b in pairs)
            is_enough = all(self.varies) or (any(self.varies) and self.calls >= LEARNING_CALLS)
            # Two texts whose lengths have gone together could not be told apart.
            if is_enough and len(set(pairs)) == len(pairs):
                self.is_known, self.cuts = True, cuts_of(self.first[1], leaves, pairs, result)

    def cut(self, result: Any, lengths: Lengths) -> Any:
        outputs, cuts = results.tensors_of(result), self.cuts or []
        if len(outputs) != len(cuts):
            raise RuntimeError("the model returns other results than before")
        for place, each in enumerate(cuts):
            for dimension, text in each:
                outputs[place] = outputs[place].narrow(dimension, 0, lengths[text])
        return results.with_tensors(result, [x.contiguous() for x in outputs])


def cuts_of(
    first: list[Any], second: list[Any], pairs: list[tuple[int, int]], result: Any
) -> list[list[tuple[int, int]]] | None:
    """From the shapes and plain values of two results. `pairs` are each text's lengths in the two."""
    if list(map(type, first)) != list(map(type, second)):
        return None
    cuts = []
    for a, b in zip(first, second):
        if type(a) is not torch.Size:
            if a != b:  # Such as a count of the tokens in a cache, which the padding would raise.
                return None
            continue
        varied = {place: pair for place, pair in enumerate(zip(a, b)) if pair[0] != pair[1]}
        if len(a) != len(b) or any(pair not in pairs for pair in varied.values()):
            return None
        cuts.append([(place, pairs.index(pair)) for place, pair in varied.items()])
    # What a cache holds for a whole text, as a recurrent state, would have taken in the padding.
    outside_caches = set(map(id, results.tensors_of(result, opens_caches=False)))
    tensors = results.tensors_of(result)
    return cuts if all(each or id(x) in outside_caches for x, each in zip(tensors, cuts)) else None
