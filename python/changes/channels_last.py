"""The layout in which tensor cores run convolutions. They follow their input's, so weights and checkpoints stay."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch

from . import internals
from .change import Call, Change
from .own_hooks import gives_way_to_hooks
from .restoring import Restorer, containers_in
from .sites import Site, is_cache


def replace_in(containers: list[Any], replace: Call) -> None:
    for container in containers:
        for key in list(container if isinstance(container, dict) else range(len(container))):
            if (new := replace(container[key])) is not container[key]:
                container[key] = new


class ChannelsLast(Change):
    kind = "channels-last"

    def inward(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dim() != 4 or not tensor.is_floating_point() or not tensor.is_contiguous():
            return tensor
        self.uses += 1
        return tensor.to(memory_format=torch.channels_last)

    @contextlib.contextmanager
    def moved(self, args: Any, kwargs: Any) -> Iterator[tuple[Any, Any, bool]]:
        """The script's own dictionaries and lists hold the copies for a while, so that they get the model's writes."""
        # By the id of a tensor, its copy with that one's version. By the id of a copy or a new tuple, its original.
        copies: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}
        originals: dict[int, tuple[Any, Any]] = {}

        def move(value: Any) -> Any:
            if id(value) in copies:
                return copies[id(value)][1]
            moved = value
            if isinstance(value, torch.Tensor) and (moved := self.inward(value)) is not value:
                copies[id(value)] = value, moved, internals.version_of(moved)
            elif isinstance(value, tuple) and any(map(operator.is_not, items := list(map(move, value)), value)):
                moved = getattr(value, "_make", tuple)(items)
            if moved is not value:
                originals[id(moved)] = value, moved
            return moved

        containers = containers_in([kwargs, *args])
        replace_in(containers, move)
        try:
            yield move(args), kwargs, bool(copies)
        finally:
            replace_in(containers, lambda value: originals.get(id(value), [value])[0])
        for original, copy, version in copies.values():
            if internals.version_of(copy) != version:  # The model wrote to its input, and the script may read it.
                original.copy_(copy)

    def wrap(self, site: Site, call: Call) -> Call:
        if gives_way_to_hooks(self, site):
            return call
        restorer = Restorer(site, lambda x: x.contiguous() if x.dim() == 4 else x)

        def run(*args: Any, **kwargs: Any) -> Any:
            # A copy of a cache would take the writes that are meant for the script's.
            if not self.is_on or any(map(is_cache, internals.flatten((args, kwargs))[0])):
                return call(*args, **kwargs)
            with self.moved(args, kwargs) as (args, kwargs, has_copies):
                return restorer.call(call, args, kwargs) if has_copies else call(*args, **kwargs)

        return run
