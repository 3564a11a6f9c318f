"""Judges the loop's logits against fp32, on the same tokens, beside those of Transformers' own loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .prompt import without_cudnn_attention

TOKENS = 16


class InFloat32(TorchFunctionMode):
    """Widens each weight for the one op that reads it, so that the model is never held twice."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch.float32 if value in (torch.bfloat16, torch.float16) else value
            return value.float() if value.dtype in (torch.bfloat16, torch.float16) else value

        args, kwargs = tree_map_only((Tensor, torch.dtype), widened, (args, kwargs or {}))
        return func(*args, **kwargs)


@dataclass(frozen=True)
class Errors:
    """Norms of the differences from the logits in fp32, over the norm of those."""

    own: float
    faster: float


def errors(generate: Callable[..., Any], own_generate: Callable[..., Any], ids: Tensor, mask: Tensor) -> Errors:
    """The two functions are one model's `generate`, with and without this loop."""
    options = {"attention_mask": mask, "max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "do_sample": False}
    options |= {"num_beams": 1, "num_return_sequences": 1, "return_dict_in_generate": True, "output_logits": True}
    faster = generate(ids, **options)

    def repeat(text: Tensor, scores: Tensor) -> Tensor:
        return torch.full_like(scores, -torch.inf).scatter_(1, faster.sequences[:, text.shape[1], None], 0)

    def own_logits() -> Tensor:
        return torch.stack(own_generate(ids, **options, logits_processor=[repeat]).logits)

    with without_cudnn_attention():
        own = own_logits()
        with torch.autocast("cuda", enabled=False), InFloat32():
            exact = own_logits()
    return Errors(*(float((logits - exact).norm() / exact.norm()) for logits in (own, torch.stack(faster.logits))))
