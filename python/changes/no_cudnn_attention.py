"""cuDNN plans attention afresh for each new length, which takes longer than a step. PyTorch's own kernels do not."""

from __future__ import annotations

from typing import Any

import torch

from .change import Call, Change
from .sites import Site


class NoCudnnAttention(Change):
    """The switch holds for the whole run, since a checkpointed block must find it the same when it runs again."""

    kind = "no-cudnn-attention"

    def install(self) -> None:
        self.was_allowed: bool = torch.backends.cuda.cudnn_sdp_enabled()
        self.switch(self.was_allowed)

    def switch(self, is_on: bool) -> None:
        super().switch(is_on)
        torch.backends.cuda.enable_cudnn_sdp(self.was_allowed and not is_on)

    def wrap(self, site: Site, call: Call) -> Call:
        def run(*args: Any, **kwargs: Any) -> Any:
            self.uses += self.is_on and not torch.backends.cuda.cudnn_sdp_enabled()
            return call(*args, **kwargs)

        return run
