"""Keeps a cache of keys out of a compiled block. Each block writes its own layer of it, and so would compile anew."""

from __future__ import annotations

from typing import Any

import torch

from .change import Call

PLAIN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")


class EmptyLayer:
    """Stands for Transformers' cache while the block's layer is empty: an update then gives back what it is given."""

    def __init__(self, cache: object) -> None:
        self.cache = cache
        self.written: list[tuple[torch.Tensor, torch.Tensor]] = []

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if self.written:
            raise RuntimeError("a block writes to its cache twice")
        self.written.append((keys, values))
        return keys, values

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cache, name)


def cache_in(args: Any, kwargs: Any) -> Any:
    caches = [x for x in (*args, *kwargs.values()) if type(x).__name__ == "DynamicCache" and hasattr(x, "layers")]
    return caches[0] if len(caches) == 1 and not getattr(caches[0], "offloading", False) else None


def filled_layers(cache: Any) -> set[int]:
    kinds = ((place, layer) for place, layer in enumerate(cache.layers) if type(layer).__name__ in PLAIN_LAYERS)
    return {place for place, layer in kinds if layer.get_seq_length() > 0}


class BlockCache:
    """For one block. A call that is not compiled shows which layer is the block's."""

    def __init__(self) -> None:
        self.layer: int | None = None

    def watching(self, call: Call, args: Any, kwargs: Any) -> Any:
        cache = cache_in(args, kwargs)
        if cache is None or self.layer is not None:
            return call(*args, **kwargs)
        before = filled_layers(cache)
        result = call(*args, **kwargs)
        if len(written := filled_layers(cache) - before) == 1:
            self.layer = written.pop()
        return result

    def without_it(self, call: Call, args: Any, kwargs: Any) -> Any:
        cache = cache_in(args, kwargs)
        if cache is None or self.layer is None or cache.get_seq_length(self.layer) > 0:
            return call(*args, **kwargs)
        empty = EmptyLayer(cache)
        named = {name: empty if x is cache else x for name, x in kwargs.items()}
        result = call(*(empty if x is cache else x for x in args), **named)
        for keys, values in empty.written:
            cache.update(keys, values, self.layer)
        return result
