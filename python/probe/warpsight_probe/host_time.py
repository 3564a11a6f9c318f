"""How long the host takes for a step when it never has to wait for the GPU.

A step that the GPU limits hides this, and it caps every saving. So the GPU is drained before each call that would wait
for it, and the time of that draining is taken off the step. Draining between the passes as well keeps the queue of
launches from filling up.
"""

from __future__ import annotations

import functools
import statistics
import time
import warnings
from collections.abc import Callable, Generator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .devices import used_cards
from .patches import Patches

READS = ("item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__", "__format__", "__repr__")
# The driver holds about 1,024 launches, and then makes the host wait.
QUEUED_LAUNCHES = 900


class HostTimer:
    def __init__(self) -> None:
        self.synchronize = functools.partial(torch.cuda.synchronize, used_cards()[0])
        self.waits_s: list[float] = []
        self.own_s: list[float] = []
        self.unseen_waits = 0
        self.is_drained = False

    def drain(self, *_: object) -> None:
        self.drained(lambda: None)

    def drained(self, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return plain(*args, **kwargs)
        earlier, self.is_drained = self.is_drained, True
        try:
            started = time.perf_counter()
            self.synchronize()
            self.waits_s.append(time.perf_counter() - started)
            return plain(*args, **kwargs)
        finally:
            self.is_drained = earlier

    def backward(self, plain: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self.drain()
        plain(*args, **kwargs)

    def make(self, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        on_host = str(kwargs.get("device") or "cpu") == "cpu"
        return plain(*args, **kwargs) if on_host else self.drained(plain, *args, **kwargs)

    def read(self, plain: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.drained(plain, tensor, *args, **kwargs) if tensor.is_cuda else plain(tensor, *args, **kwargs)

    def move(self, plain: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        names = (str(each)[:3] for each in (*args, kwargs.get("device")) if isinstance(each, (str, torch.device)))
        crosses = plain.__name__ == "cuda" or any(name != tensor.device.type[:3] for name in names)
        if crosses and not (plain.__name__ == "cuda" and tensor.is_cuda):
            return self.drained(plain, tensor, *args, **kwargs)
        return plain(tensor, *args, **kwargs)

    def heard(self, message: object, *_: object) -> None:
        """PyTorch warns of each wait. One with no draining before it cannot be timed."""
        self.unseen_waits += "called a synchronizing" in str(message) and not self.is_drained

    def measure(self, steps: int, is_compiled: bool) -> Generator[None, None, None]:
        with Patches() as patches:
            for name in READS:
                patches.wrap(torch.Tensor, name, self.read)
            for name in ("to", "cuda"):
                patches.wrap(torch.Tensor, name, self.move)
            for owner in (torch.cuda, torch.cuda.Stream, torch.cuda.Event):
                patches.wrap(owner, "synchronize", self.drained)
            patches.wrap(torch.autograd, "backward", self.backward)
            # Compiled code checks that these functions are PyTorch's own, and would compile again.
            for name in () if is_compiled else ("tensor", "as_tensor"):
                patches.wrap(torch, name, self.make)
            patches.callback(register_optimizer_step_pre_hook(self.drain).remove)
            patches.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("always", ".*called a synchronizing")
            warnings.showwarning = self.heard  # type: ignore[assignment]
            torch.cuda.set_sync_debug_mode("warn")
            patches.callback(torch.cuda.set_sync_debug_mode, "default")
            for _ in range(steps):
                self.drain()
                started, earlier = time.perf_counter(), len(self.waits_s)
                yield
                self.own_s.append(time.perf_counter() - started - sum(self.waits_s[earlier:]))
            self.drain()

    def host_us(self, step_us: float, launches: float) -> float | None:
        """None where the host may have waited unseen: in an op that reads a result, or behind a full queue."""
        if not self.own_s:
            return None
        own_us = min(step_us, 1e6 * statistics.median(self.own_s))
        longest_queue = launches * 1e6 * max(self.waits_s[1:]) / step_us
        return None if self.unseen_waits or longest_queue > QUEUED_LAUNCHES else own_us
