"""The tensors in what a model returns: in tuples, lists, dictionaries and dataclasses, and in a cache of keys."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import internals


def is_record(value: object) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, (type, torch.nn.Module))
    return hasattr(value, "__dict__") and (is_dataclass or isinstance(value, types.SimpleNamespace))


def mapped(function: Callable[[Any], Any], result: Any, opens_caches: bool = True) -> Any:
    """A copy, with `function` applied to each of its leaves."""

    def of_leaf(leaf: Any) -> Any:
        if not (is_record(leaf) or (opens_caches and type(leaf).__module__ == "transformers.cache_utils")):
            return function(leaf)
        record = copy.copy(leaf)
        vars(record).update(mapped(function, dict(vars(leaf)), opens_caches))
        return record

    leaves, layout = internals.flatten(result)
    return internals.unflatten(list(map(of_leaf, leaves)), layout)


def leaves_of(result: Any, opens_caches: bool = True) -> list[Any]:
    leaves: list[Any] = []

    def note(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    mapped(note, result, opens_caches)
    return leaves


def tensors_of(result: Any, opens_caches: bool = True) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_of(result, opens_caches) if isinstance(leaf, torch.Tensor)]


def with_tensors(result: Any, tensors: Sequence[torch.Tensor]) -> Any:
    """The same, with these in the places of its tensors."""
    remaining = iter(tensors)
    return mapped(lambda leaf: next(remaining) if isinstance(leaf, torch.Tensor) else leaf, result)
