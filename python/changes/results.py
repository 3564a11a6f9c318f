"""The tensors in what a model returns: in containers, records and distributions, and in a cache of keys."""

from __future__ import annotations

import collections
import copy
import dataclasses
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributions import Distribution, TransformedDistribution

from . import internals

RECORD_TYPES = (types.SimpleNamespace, collections.UserDict, Distribution)


def is_record(value: object) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, (type, torch.nn.Module))
    # A transform knows its own samples by their identity, which a copy would not have.
    is_open = isinstance(value, RECORD_TYPES) and not isinstance(value, TransformedDistribution)
    is_table = isinstance(value, dict) and bool(internals.tensors_in(dict(value)))
    return (is_dataclass or is_open or is_table) and hasattr(value, "__dict__")


def mapped(function: Callable[[Any], Any], result: Any, opens_caches: bool = True) -> Any:
    """A copy, with `function` applied to each of its leaves."""

    def of_leaf(leaf: Any) -> Any:
        if not (is_record(leaf) or (opens_caches and type(leaf).__module__ == "transformers.cache_utils")):
            return function(leaf)
        # With `__getattr__ = dict.__getitem__`, a dictionary fails when `copy` asks for its methods.
        kind: Any = type(leaf)
        record = kind.__new__(kind) if issubclass(kind, dict) and hasattr(kind, "__getattr__") else copy.copy(leaf)
        vars(record).update(mapped(function, dict(vars(leaf)), opens_caches))
        for key, value in mapped(function, dict(leaf), opens_caches).items() if isinstance(leaf, dict) else ():
            record[key] = value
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
