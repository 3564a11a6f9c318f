"""Workers need a batch's indexes ahead of time. A sampler that is read early would miss what the script does meanwhile.

So they are given a forecast, from a twin of the sampler. The sampler itself is read when the script asks for a batch,
as it always was, and a batch from a worker counts only if the two agree.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Sampler

from .state import package_of_type

SEQUENCES = (list, tuple, range, torch.Tensor)
# Their samplers keep records, which a twin would share. They do not follow the training, and are simply read ahead.
TRAINER_PACKAGES = ("accelerate", "transformers", "lightning", "lightning_fabric", "pytorch_lightning")


def with_inner(sampler: object) -> Iterator[object]:
    yield sampler
    for name, value in getattr(sampler, "__dict__", {}).items():
        if name.lstrip("_") in ("sampler", "batch_sampler") and value is not None:
            yield from with_inner(value)


def can_have_twin(sampler: object) -> bool:
    return type(sampler) in SEQUENCES or (isinstance(sampler, Sampler) and package_of_type(sampler) == "torch")


def twin_of(sampler: Any) -> Any:
    if not isinstance(sampler, Sampler):
        return sampler
    twin = copy.copy(sampler)
    for name, value in vars(sampler).items():
        is_generator = isinstance(value, torch.Generator)
        vars(twin)[name] = (
            torch.Generator(value.device).set_state(value.get_state()) if is_generator else twin_of(value)
        )
    return twin


def values_of(indexes: Any) -> Any:
    """A copy that `==` can compare."""
    if isinstance(indexes, (list, tuple)):
        return [each if type(each) is int else values_of(each) for each in indexes]
    return indexes.tolist() if hasattr(indexes, "tolist") else indexes


class Forecast:
    def __init__(self, loader: DataLoader[Any]) -> None:
        """Must be made just before the sampler is first read, which is when it draws its order."""
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        samplers = list(with_inner(sampler))
        self.is_possible = all(can_have_twin(each) or package_of_type(each) in TRAINER_PACKAGES for each in samplers)
        self.twin = twin_of(sampler) if all(map(can_have_twin, samplers)) else None
        self.random_state = torch.get_rng_state()

    def split(self, indexes: Iterator[Any], taken: int) -> tuple[Iterator[Any], Iterator[Any]]:
        """The forecast and the true indexes, of which `taken` batches have been read."""
        if self.twin is None:
            ahead, true = itertools.tee(indexes)
            return ahead, true
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.random_state)
            ahead = iter(self.twin)
            list(itertools.islice(ahead, taken))
        return ahead, indexes
