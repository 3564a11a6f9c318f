"""Lets an inference loop start its next step while the last one's results are still on their way to the host.

`results.append(x.cpu())` makes the host wait for the GPU, and the GPU then waits for the host's next batch. Here the
copy gives a stand-in at once, which waits when it is first used and then turns into the plain tensor.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import Counter, deque
from types import FrameType
from typing import Any

import torch

from . import internals
from .change import Call, Change, is_capturing
from .sites import Site
from .state import is_own

MOST_PENDING = 8
MOST_EARLY_READS = 4
CLOCKS = frozenset({"time", "perf_counter", "monotonic", "time_ns", "perf_counter_ns", "now"})
# Pinned memory is scarce, and a larger copy is limited by the link, not by the wait.
LARGEST_COPY_BYTES = 2**25


class Link:
    """Copies between the host and the GPU that do not hold the host up."""

    def download(self, tensor: torch.Tensor) -> tuple[torch.Tensor, Any]:
        """Gives the tensor's pinned copy, and an event for its arrival."""
        pinned = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor, non_blocking=True)
        return pinned, torch.cuda.current_stream(tensor.device).record_event()

    def upload(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        """By way of a copy, since the script may write to its own tensor at once."""
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)

    def drain(self, device: torch.device) -> None:
        torch.cuda.synchronize(device)


class Transfer:
    def __init__(self, tensor: torch.Tensor, link: Link) -> None:
        self.pinned, self.event = link.download(tensor)
        self.is_pending, self.was_awaited, self.lock = True, False, threading.RLock()
        self.value = torch.empty_like(self.pinned, pin_memory=False)
        self.stand_in: Any = internals.tensor_without_memory(Arriving, self.value)
        vars(self.stand_in)["transfer"] = self

    def arrive(self) -> torch.Tensor:
        with self.lock:
            if self.is_pending:
                self.event.synchronize()
                with torch.inference_mode(self.value.is_inference()):
                    self.value.copy_(self.pinned)
                # A stand-in that C++ holds just now cannot be turned, and goes on passing its ops to the value.
                if internals.turn_into(self.stand_in, self.value):
                    self.value = self.stand_in
                self.is_pending, self.stand_in = False, None
                del self.pinned
            return self.value


def arrived(tensor: torch.Tensor) -> torch.Tensor:
    transfer: Transfer | None = vars(tensor).get("transfer") if type(tensor) is Arriving else None
    if transfer is None:
        return tensor
    transfer.was_awaited = True
    return transfer.arrive()


class Arriving(torch.Tensor):
    """It has no memory, so native code that passes PyTorch by gets an error, and never values that have not come."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        stand_ins = [x for x in internals.tensors_in((args, kwargs)) if type(x) is Arriving]
        if not stand_ins:  # It lies in a container of the script's own, and is met again at the dispatch.
            with internals.without_subclasses():
                return func(*args, **(kwargs or {}))
        if any([arrived(x) is not x for x in stand_ins]):
            args, kwargs = internals.map_tensors(arrived, (args, kwargs))
        return func(*args, **(kwargs or {}))

    __torch_dispatch__ = __torch_function__  # type: ignore[assignment]


def target_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device | None:
    """The device, where the call asks for nothing else."""
    if name != "to":
        return None if args or kwargs else torch.device(name)
    places = [*args, *kwargs.values()]
    return torch.device(places[0]) if len(places) == 1 and isinstance(places[0], (str, torch.device)) else None


def is_small_and_plain(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested
    return is_dense and not (tensor.requires_grad or tensor.is_quantized) and tensor.nbytes <= LARGEST_COPY_BYTES


class DeferCopies(Change):
    kind = "defer-copies"
    acts_in_sites = False
    # A copy has the values of its original.
    checks_itself = True

    def __init__(self) -> None:
        super().__init__()
        self.link, self.thread = Link(), threading.get_ident()
        self.pending: deque[Transfer] = deque()
        self.devices: set[torch.device] = set()
        # For each line of the script, its latest copy, and how many in a row were read before it ran again.
        self.latest: dict[object, Transfer] = {}
        self.early_reads: Counter[object] = Counter()

    def install(self) -> None:
        for name in ("cpu", "cuda", "to", "copy_"):
            setattr(torch.Tensor, name, self.around(name, getattr(torch.Tensor, name)))
        set_stream = torch.cuda.set_stream

        @functools.wraps(set_stream)
        def after_waiting(stream: Any) -> None:
            if not is_capturing():
                self.wait()
            set_stream(stream)

        torch.cuda.set_stream = after_waiting
        os.register_at_fork(before=self.wait)

    def switch(self, is_on: bool) -> None:
        super().switch(is_on)
        self.wait()

    def wait(self) -> None:
        """Makes up for the waits that were left out, where the script may have relied on them."""
        while self.devices:
            self.link.drain(self.devices.pop())
        while self.pending:
            self.pending.popleft().arrive()

    def around(self, name: str, plain: Call) -> Call:
        @functools.wraps(plain)
        def move(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not self.is_on:
                return plain(tensor, *args, **kwargs)
            caller = sys._getframe(1)
            if kwargs.get("non_blocking") or any(each is True for each in args):
                result = plain(tensor, *args, **kwargs)
                is_download = not result.is_cuda and any(x.is_cuda for x in internals.tensors_in((tensor, args)))
                if is_download and caller.f_globals is not globals():
                    self.give_way("the script makes a copy that does not block, and may count on a later wait")
                return result
            may_defer = not Site.running and name != "copy_" and threading.get_ident() == self.thread
            target = target_of(name, args, kwargs) if may_defer and is_small_and_plain(tensor) else None
            moved = self.moved(tensor, target, caller) if target else None
            return plain(tensor, *args, **kwargs) if moved is None else moved

        return move

    def moved(self, tensor: torch.Tensor, target: torch.device, caller: FrameType) -> torch.Tensor | None:
        """None where the script's own call is to run."""
        if internals.is_transformed() or is_capturing():
            return None
        if target.type == "cuda" and not tensor.is_cuda and any(each.is_pending for each in self.pending):
            return self.link.upload(tensor, target)
        if not (target.type == "cpu" and tensor.is_cuda and is_own(caller.f_code)):
            return None
        if CLOCKS.intersection(caller.f_code.co_names):
            self.step_aside("the script reads a clock, which would no longer include the GPU's work")
            return None
        return self.download(tensor, (caller.f_code, caller.f_lasti))

    def download(self, tensor: torch.Tensor, line: object) -> torch.Tensor | None:
        if earlier := self.latest.pop(line, None):
            self.early_reads[line] = self.early_reads[line] + 1 if earlier.was_awaited else 0
            self.uses += not earlier.was_awaited
        if self.early_reads[line] >= MOST_EARLY_READS:
            return None
        while self.pending and (len(self.pending) >= MOST_PENDING or self.pending[0].event.query()):
            self.pending.popleft().arrive()
        self.devices.add(tensor.device)
        transfer = self.latest[line] = Transfer(tensor, self.link)
        self.pending.append(transfer)
        stand_in: torch.Tensor = transfer.stand_in
        return stand_in
