"""Makes two versions of a script draw the same weights and the same data."""

from __future__ import annotations

import contextlib
import itertools
import os
import random
import sys
import zlib
from collections.abc import Callable
from typing import Any

import torch

from .. import internals
from ..imports import after_import
from ..patches import Patches


def seed_initialisations(patches: Patches) -> None:
    """Each has a stream of its own, or a weight of another size would shift all that is drawn after it."""
    seeds = itertools.count(1)

    def initialise(plain: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or tensor.is_meta or kwargs.get("generator"):
            return plain(tensor, *args, **kwargs)
        kwargs["generator"] = torch.Generator(tensor.device).manual_seed(next(seeds))
        if tensor.itemsize == 2:  # Each type has a sequence of its own.
            return tensor.copy_(plain(tensor.float(), *args, **kwargs))
        return plain(tensor, *args, **kwargs)

    for name in ("uniform_", "normal_"):
        patches.wrap(torch.Tensor, name, initialise)


def seed_data(patches: Patches) -> None:
    rank = int(os.environ.get("RANK", 0))

    def seed_numpy(module: Any) -> None:
        module.seed(rank)
        patches.wrap(module, "default_rng", lambda plain, seed=None: plain(0 if seed is None else seed))

    random.seed(rank)
    after_import("numpy.random", seed_numpy)
    patches.wrap(internals.fetcher_class(), "fetch", seeded_fetch)


def seeded_fetch(plain: Callable[..., Any], fetcher: object, indexes: object) -> Any:
    """A batch is then augmented alike, whether or not a worker loads it."""
    seed = zlib.crc32(repr(indexes).encode())
    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as restore:
        torch.default_generator.manual_seed(seed)
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get("numpy.random"):
            restore.callback(numpy.set_state, numpy.get_state())
            numpy.seed(seed)
        return plain(fetcher, indexes)
