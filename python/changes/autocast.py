"""Mixed precision: the model runs in 16 bits, and hands its results back in the 32 that the script expects."""

from __future__ import annotations

from typing import Any

import torch

from .change import Call, Change
from .own_hooks import gives_way_to_hooks
from .restoring import Restorer
from .sites import Site


class Autocast(Change):
    kind = "autocast"

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.rounding = dtype, torch.finfo(dtype).eps / 2

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor

    def wrap(self, site: Site, call: Call) -> Call:
        if gives_way_to_hooks(self, site):
            return call
        restorer = Restorer(site, self.widen)

        def run(*args: Any, **kwargs: Any) -> Any:
            weights = [next(model.parameters()) for model in site.models]
            device_type = weights[0].device.type
            is_full = all(weight.dtype == torch.float32 for weight in weights)
            if not (self.is_on and is_full) or torch.is_autocast_enabled(device_type):
                return call(*args, **kwargs)
            self.uses += 1
            # The cache would hand a cast that was made without gradients to a later use that needs them.
            with torch.autocast(device_type, self.dtype, cache_enabled=False):
                return restorer.call(call, args, kwargs)

        return run
