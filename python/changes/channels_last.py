"""The layout in which tensor cores run convolutions. They follow their input's, so weights and checkpoints stay."""

from __future__ import annotations

from typing import Any

import torch

from . import internals, results
from .change import Call, Change
from .restoring import Restorer
from .sites import Site, is_cache


class ChannelsLast(Change):
    kind = "channels-last"

    def inward(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dim() != 4 or not tensor.is_floating_point() or not tensor.is_contiguous():
            return tensor
        self.uses += 1
        return tensor.to(memory_format=torch.channels_last)

    def wrap(self, site: Site, call: Call) -> Call:
        restorer = Restorer(site, lambda x: x.contiguous() if x.dim() == 4 else x)

        def run(*args: Any, **kwargs: Any) -> Any:
            # A copy of a cache would take the writes that are meant for the script's.
            if not self.is_on or any(map(is_cache, internals.flatten((args, kwargs))[0])):
                return call(*args, **kwargs)
            given = results.tensors_of((args, kwargs))
            moved = [self.inward(tensor) for tensor in given]
            copies = [(old, new, internals.version_of(new)) for old, new in zip(given, moved) if new is not old]
            if not copies:
                return call(*args, **kwargs)
            args, kwargs = results.with_tensors((args, kwargs), moved)
            result = restorer.call(call, args, kwargs)
            for original, copy, version in copies:
                if internals.version_of(copy) != version:  # The model wrote to its input, and the script may read it.
                    original.copy_(copy)
            return result

        return run
