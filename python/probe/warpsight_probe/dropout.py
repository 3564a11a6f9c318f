"""Turns dropout off, so that two versions which draw it differently can be compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from . import internals

DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
DRAWS_BY_LAYOUT = ("rand_like", "randn_like")


def in_any_layout(draw: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Noise is drawn in the order of memory, so a diffusion model would get other noise under channels-last."""

    def draw_alike(input: torch.Tensor, **kwargs: Any) -> torch.Tensor:
        if kwargs.get("memory_format") or input.dim() != 4 or input.is_contiguous():
            return draw(input, **kwargs)
        noise = draw(input, **{**kwargs, "memory_format": torch.contiguous_format})
        return noise.contiguous(memory_format=torch.channels_last) if input.stride(1) == 1 else noise

    return draw_alike


def turn_dropout_off(hear: Callable[[str, float, int], None] | None = None) -> None:
    """For the rest of the run. It must come before the script's imports, which may take the functions by name.

    Outside compiled code, `hear` is told the kind, rate and number of values of each call that would have drawn.
    """
    plain_attention = functional.scaled_dot_product_attention

    def stand_in(kind: str) -> Callable[..., torch.Tensor]:
        def unchanged(
            input: torch.Tensor, p: float = 0.5, training: bool = "alpha" not in kind, inplace: bool = False
        ) -> torch.Tensor:
            if not torch.compiler.is_compiling() and hear and training and p:
                hear(kind, float(p), input.numel())
            return input

        return unchanged

    def attention(*args: Any, dropout_p: float = 0.0, **kwargs: Any) -> torch.Tensor:
        result = plain_attention(*args[:4], *((0.0, *args[5:]) if len(args) > 4 else ()), **kwargs)
        if not torch.compiler.is_compiling() and hear and (rate := args[4] if len(args) > 4 else dropout_p):
            keys = args[1] if len(args) > 1 else kwargs["key"]
            hear("dropout", float(rate), 0 if keys.is_nested else result.shape[:-1].numel() * keys.shape[-2])
        return result

    def without_rate(plain: Callable[..., None]) -> Callable[..., None]:
        def construct(module: Any, *args: Any, **kwargs: Any) -> None:
            plain(module, *args, **kwargs)
            module.dropout_turned_off, module.dropout = module.dropout, 0.0

        return construct

    dropouts = {name: stand_in(name) for name in DROPOUTS}
    internals.replace_unlisted(functional, {**dropouts, "scaled_dot_product_attention": attention})
    internals.replace_unlisted(torch, {name: in_any_layout(getattr(torch, name)) for name in DRAWS_BY_LAYOUT})
    for kind in (torch.nn.RNNBase, torch.nn.MultiheadAttention):
        kind.__init__ = without_rate(kind.__init__)
