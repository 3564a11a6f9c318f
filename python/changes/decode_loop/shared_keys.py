"""Attention of one token whose heads share keys. Given a mask, Transformers copies the whole cache for each head."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, *args: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """The heads that share keys are passed as the tokens of one head, which gives the same sums."""
    batch, heads, tokens, size = query.shape
    has_one_mask = attention_mask is not None and attention_mask.dim() == 4 and attention_mask.shape[1] == 1
    # One sequence's few shared heads would leave most SMs idle, which costs more than the copies.
    is_worth_it = batch > 1 and tokens == 1 and heads > key.shape[1]
    if not is_worth_it or not has_one_mask or kwargs.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, *args, **kwargs)
    grouped = query.reshape(batch, key.shape[1], -1, size)
    # Without a module no keys are copied, and with a mask no causal order is added.
    no_module: Any = None
    output, _ = sdpa_attention_forward(no_module, grouped, key, value, attention_mask, *args, **kwargs)
    return output.transpose(1, 2).reshape(batch, 1, heads, -1), None


@contextlib.contextmanager
def without_copied_keys() -> Iterator[None]:
    if ALL_ATTENTION_FUNCTIONS["sdpa"] is not sdpa_attention_forward:
        yield
        return
    ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]
