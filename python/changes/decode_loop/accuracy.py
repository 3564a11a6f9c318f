"""Judges the loop's logits against fp32, on the same tokens, beside those of Transformers' own loop."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ..change import Change, switched_off
from .loop import LastCall, past_sites
from .prompt import without_cudnn_attention

TOKENS = 16
# The pass in fp32 needs room, so a long prompt is cut to its end.
MOST_PROMPT_TOKENS = 4096


class InFloat32(TorchFunctionMode):
    """Widens each weight for the one op that reads it, so that the model is never held twice."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch.float32 if value in (torch.bfloat16, torch.float16) else value
            return value.float() if value.dtype in (torch.bfloat16, torch.float16) else value

        args, kwargs = tree_map_only((Tensor, torch.dtype), widened, (args, kwargs or {}))
        return func(*args, **kwargs)


def logits_three_ways(change: Change, call: LastCall) -> tuple[Tensor, Tensor, Tensor]:
    """By Transformers' loop, by ours, and by Transformers' in fp32, with the others made to follow our tokens."""
    model: Any = call.model()
    ids = call.ids[:, -max(1, MOST_PROMPT_TOKENS // len(call.ids)) :]
    options = {
        "attention_mask": torch.ones_like(ids) if call.mask is None else call.mask[:, -ids.shape[1] :],
        "max_new_tokens": TOKENS,
        "min_new_tokens": TOKENS,
        "do_sample": False,
        "num_beams": 1,
        "num_return_sequences": 1,
        "stop_strings": None,
        "use_cache": True,
        "return_dict_in_generate": True,
        "output_logits": True,
    }

    def own_logits() -> Tensor:
        def repeat(text: Tensor, scores: Tensor) -> Tensor:
            return torch.full_like(scores, -torch.inf).scatter_(1, changed.sequences[:, text.shape[1], None], 0)

        with switched_off([change]), without_cudnn_attention(), past_sites():
            return torch.stack(model.generate(ids, **options, logits_processor=[repeat]).logits)

    # A script that trains may have left the mode in which it generates.
    modes = {module: module.training for module in model.modules()}
    model.train(False)
    try:
        changed = model.generate(ids, **options)
        plain = own_logits()
        with torch.autocast("cuda", enabled=False), InFloat32():
            exact = own_logits()
    finally:
        for module, mode in modes.items():
            module.training = mode
    return plain, torch.stack(changed.logits), exact
