"""Gives whatever a call hands to the script the type or the layout that the script expects."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import internals, results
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
        # Each module has many tuples and dictionaries, so the first call shows which of them may hold tensors.
        self.nests: list[tuple[dict[str, Any], str]] | None = None

    def find_nests(self) -> list[tuple[dict[str, Any], str]]:
        return [
            (table, name)
            for table in self.tables
            for name, value in table.items()
            if type(value) in (tuple, dict) and name not in internals.MEMBER_TABLES
            if not value or internals.tensors_in(value)
        ]

    def stored(self, containers: list[Any]) -> list[tuple[Any, Any, Any]]:
        """The tensors and tuples that the modules hold, as after `self.features = x`, and in `containers`."""
        nests = self.find_nests() if self.nests is None else self.nests
        containers = [*containers, *containers_in(table.get(name) for table, name in nests)]
        slots = [(container, key) for container in containers for key in keys_of(container)]
        slots += [(table, name) for table, name in nests if name in table]
        kinds = map(type, itertools.chain.from_iterable(map(dict.values, self.tables)))
        for table in () if {torch.Tensor, list}.isdisjoint(kinds) else self.tables:
            for name, value in table.items():
                if type(value) is torch.Tensor:
                    slots.append((table, name))
                elif type(value) is list:
                    slots += [(value, index) for index in keys_of(value)]
        return [(table, key, table[key]) for table, key in slots if type(table[key]) in (torch.Tensor, tuple)]

    def call(self, call: Call, args: Any, kwargs: Any) -> Any:
        containers = containers_in([*args, *kwargs.values()])
        held = [value for _, _, value in self.stored(containers)]
        earlier = {id(value): value for value in (*held, *internals.tensors_in([x for x in held if type(x) is tuple]))}
        result = call(*args, **kwargs)
        if self.nests is None:
            self.nests = self.find_nests()
        restored: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def restore(value: Any) -> Any:
            """A tensor that is handed out twice stays one."""
            if isinstance(value, torch.Tensor) and id(value) not in restored:
                restored[id(value)] = value, self.restore(value)
            return restored[id(value)][1] if id(value) in restored else value

        def restore_new(value: Any) -> Any:
            if id(value) in earlier:
                return value
            return tuple(map(restore_new, value)) if type(value) is tuple else restore(value)

        for table, key, value in self.stored(containers_in(containers)):
            table[key] = restore_new(value)
        # A cache goes back into the model, and must stay the same object.
        return results.mapped(restore, result, False)
