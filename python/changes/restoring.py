"""Gives whatever a call hands to the script the type or the layout that the script expects."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

from . import results
from .change import Call
from .sites import Site

# The end of a list is where a model appends.
LAST_ELEMENTS = 64


class Restorer:
    def __init__(self, site: Site, restore: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.restore, self.tables = restore, [vars(module) for module in site.modules]

    def stored(self) -> list[tuple[Any, Any, torch.Tensor]]:
        """The tensors that the modules hold in attributes and lists, as in `self.features = x`."""
        if {torch.Tensor, list}.isdisjoint(map(type, itertools.chain.from_iterable(map(dict.values, self.tables)))):
            return []
        slots: list[tuple[Any, Any]] = []
        for table in self.tables:
            for name, value in table.items():
                if type(value) is torch.Tensor:
                    slots.append((table, name))
                elif type(value) is list:
                    slots += [(value, index) for index in range(len(value))[-LAST_ELEMENTS:]]
        return [(table, key, table[key]) for table, key in slots if type(table[key]) is torch.Tensor]

    def call(self, call: Call, args: Any, kwargs: Any) -> Any:
        earlier = {id(tensor): tensor for _, _, tensor in self.stored()}
        result = call(*args, **kwargs)
        for table, key, tensor in self.stored():
            if id(tensor) not in earlier:
                table[key] = self.restore(tensor)
        # A cache goes back into the model, and must stay the same object.
        return results.mapped(lambda x: self.restore(x) if isinstance(x, torch.Tensor) else x, result, False)
