"""Skips `torch.cuda.empty_cache()` in the loop. PyTorch empties its cache by itself before it runs out of memory."""

from __future__ import annotations

import functools
import sys
import time

import torch

from .change import Change

# A call that comes more seldom is between phases, perhaps to make room for another program.
LOOP_PERIOD_S = 5
LEAST_FREE_SHARE = 0.2


class KeepCache(Change):
    kind = "keep-cache"
    # It computes nothing.
    checks_itself = True

    def install(self) -> None:
        plain = torch.cuda.empty_cache
        last_called_s: dict[object, float] = {}

        @functools.wraps(plain)
        def empty_cache() -> None:
            caller, now_s = sys._getframe(1), time.monotonic()
            line = (caller.f_code, caller.f_lineno)
            is_in_loop = now_s - last_called_s.get(line, -LOOP_PERIOD_S) < LOOP_PERIOD_S
            last_called_s[line] = now_s
            if self.is_on and is_in_loop and torch.cuda.is_initialized():
                free_bytes, total_bytes = torch.cuda.mem_get_info()
                if free_bytes > LEAST_FREE_SHARE * total_bytes:
                    self.uses += 1
                    return
                self.step_aside("the card's memory is nearly full")
            plain()

        torch.cuda.empty_cache = empty_cache
