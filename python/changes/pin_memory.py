"""Pinned memory for the batches that a loader's workers make, from which the GPU copies faster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from . import internals
from .change import Change


def pinned(batch: Any) -> Any:
    return internals.map_tensors(lambda x: x.pin_memory() if x.layout is torch.strided else x, batch)


class PinMemory(Change):
    kind = "pin-memory"
    acts_in_sites = False
    # A copy has the values of its original.
    checks_itself = True

    def install(self) -> None:
        internals.wrap_loaders(self.start)

    def take_turn(self) -> bool:
        self.uses += self.is_on
        return self.is_on

    def start(self, loader: DataLoader[Any], plain: Callable[[], Any]) -> Any:
        # PyTorch's pinning turns a tuple into a list, which its own collation has done already.
        fits = loader.num_workers > 0 and loader.collate_fn is default_collate and torch.cuda.is_available()
        if loader.pin_memory or not fits or not self.take_turn():
            return plain()
        loader.pin_memory = True
        try:
            return plain()
        finally:
            loader.pin_memory = False
