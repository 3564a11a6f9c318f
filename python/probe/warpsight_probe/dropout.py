"""Turns dropout off, so that two versions which draw it differently can be compared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from . import internals

DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


def turn_dropout_off() -> None:
    """For the rest of the run. It must come before the script's imports, which may take the functions by name."""
    plain_attention = functional.scaled_dot_product_attention

    def unchanged(input: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return input

    def attention(*args: Any, dropout_p: float = 0.0, **kwargs: Any) -> torch.Tensor:
        return plain_attention(*args[:4], *((0.0, *args[5:]) if len(args) > 4 else ()), **kwargs)

    def without_rate(plain: Callable[..., None]) -> Callable[..., None]:
        def construct(module: Any, *args: Any, **kwargs: Any) -> None:
            plain(module, *args, **kwargs)
            module.dropout = 0.0

        return construct

    # The compiler lists PyTorch's functions at its first use, and would take ours for those.
    internals.list_traced_functions()
    for name in DROPOUTS:
        setattr(functional, name, unchanged)
    functional.scaled_dot_product_attention = attention
    for kind in (torch.nn.RNNBase, torch.nn.MultiheadAttention):
        kind.__init__ = without_rate(kind.__init__)
