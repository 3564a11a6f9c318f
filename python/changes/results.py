"""The tensors in what a model returns: in tuples, lists and dictionaries, and in the cache of keys of Transformers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import internals


def mapped(function: Callable[[Any], Any], result: Any) -> Any:
    """A copy, with `function` applied to each of its leaves."""

    def of_leaf(leaf: Any) -> Any:
        if type(leaf).__module__ != "transformers.cache_utils":
            return function(leaf)
        cache = copy.copy(leaf)
        vars(cache).update(mapped(function, dict(vars(leaf))))
        return cache

    leaves, layout = internals.flatten(result)
    return internals.unflatten(list(map(of_leaf, leaves)), layout)


def leaves_of(result: Any) -> list[Any]:
    leaves: list[Any] = []

    def note(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    mapped(note, result)
    return leaves


def tensors_of(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(result) if isinstance(leaf, torch.Tensor)]


def with_tensors(result: Any, tensors: Sequence[torch.Tensor]) -> Any:
    """The same, with these in the places of its tensors."""
    remaining = iter(tensors)
    return mapped(lambda leaf: next(remaining) if isinstance(leaf, torch.Tensor) else leaf, result)
