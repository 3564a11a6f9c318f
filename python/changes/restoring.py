"""Gives whatever a call hands to the script the type or the layout that the script expects."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import results
from .change import Call
from .sites import Site

# The end of a list is where a model appends.
LAST_ELEMENTS = 64


def keys_of(container: Any) -> list[Any]:
    return list(container if isinstance(container, dict) else range(len(container))[-LAST_ELEMENTS:])


def containers_in(values: Iterable[object]) -> list[Any]:
    """The dictionaries and lists among a call's arguments, however deep. The model may write to them."""
    pending, met = list(values), {}
    while pending:
        value = pending.pop()
        if isinstance(value, (dict, list, tuple)) and id(value) not in met:
            met[id(value)] = value
            pending += [value[key] for key in keys_of(value)]
    return [value for value in met.values() if not isinstance(value, tuple)]


class Restorer:
    def __init__(self, site: Site, restore: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self.restore, self.tables = restore, [vars(module) for module in site.modules]

    def stored(self, containers: list[Any]) -> list[tuple[Any, Any, torch.Tensor]]:
        """The tensors in the modules' attributes and lists, as after `self.features = x`, and in `containers`."""
        slots = [(container, key) for container in containers for key in keys_of(container)]
        kinds = map(type, itertools.chain.from_iterable(map(dict.values, self.tables)))
        for table in () if {torch.Tensor, list}.isdisjoint(kinds) else self.tables:
            for name, value in table.items():
                if type(value) is torch.Tensor:
                    slots.append((table, name))
                elif type(value) is list:
                    slots += [(value, index) for index in keys_of(value)]
        return [(table, key, table[key]) for table, key in slots if type(table[key]) is torch.Tensor]

    def call(self, call: Call, args: Any, kwargs: Any) -> Any:
        containers = containers_in([*args, *kwargs.values()])
        earlier = {id(tensor): tensor for _, _, tensor in self.stored(containers)}
        result = call(*args, **kwargs)
        restored: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def restore(value: Any) -> Any:
            """A tensor that is handed out twice stays one."""
            if isinstance(value, torch.Tensor) and id(value) not in restored:
                restored[id(value)] = value, self.restore(value)
            return restored[id(value)][1] if id(value) in restored else value

        for table, key, tensor in self.stored(containers_in(containers)):
            if id(tensor) not in earlier:
                table[key] = restore(tensor)
        # A cache goes back into the model, and must stay the same object.
        return results.mapped(restore, result, False)
