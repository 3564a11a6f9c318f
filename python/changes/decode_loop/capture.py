"""Captures a model's pass as a CUDA graph, or says why it cannot be one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .branches import Branches
from .giving_way import GiveWay

Result = TypeVar("Result")
STREAMS = 4


class ConstantsOnCard(TorchFunctionMode):
    """`torch.tensor(0.0, device="cuda")` copies from the host, which a graph cannot do. Filling gives the same."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.tensor and args and type(args[0]) in (bool, int, float):
            return torch.full((), args[0], **kwargs)
        return func(*args, **kwargs)


class WithoutTheHost(TorchDispatchMode):
    """Stops at an op that a replay could not repeat, before CUDA sees it and spoils the capture."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        reads_values = torch.Tag.data_dependent_output in func.tags and any(tensor.is_cuda for tensor in tensors)
        is_plain_index = func is torch.ops.aten.index.Tensor and all(t.dtype != torch.bool for t in tensors[1:])
        if reads_values or (torch.Tag.dynamic_output_shape in func.tags and not is_plain_index):
            raise GiveWay(f"the model waits for the card in {func}")
        return func(*args, **kwargs)


@functools.cache
def streams_of(device: int) -> list[torch.cuda.Stream]:
    """Made once, since cuBLAS keeps a workspace for every stream that it has seen."""
    return [torch.cuda.Stream(device) for _ in range(STREAMS)]


class Graph(Generic[Result]):
    """`run` is called twice: once as usual, so that libraries set themselves up, and once to be captured."""

    def __init__(self, run: Callable[[], Result], branching: bool = False) -> None:
        streams, caller = streams_of(torch.cuda.current_device()), torch.cuda.current_stream()
        self.graph = torch.cuda.CUDAGraph()

        def arranged() -> Result:
            # Autocast's cached copies of the weights would be freed, or go stale, under the graph.
            with contextlib.ExitStack() as stack:
                if torch.is_autocast_enabled():
                    torch.clear_autocast_cache()
                    stack.enter_context(torch.autocast("cuda", torch.get_autocast_dtype("cuda"), cache_enabled=False))
                if branching:
                    stack.enter_context(Branches(streams))
                stack.enter_context(ConstantsOnCard())
                return run()

        streams[0].wait_stream(caller)
        try:
            with torch.cuda.stream(streams[0]):
                arranged()
                streams[0].synchronize()
                self.result = self.captured(arranged)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise GiveWay(f"the model's pass cannot be a graph ({str(error).splitlines()[0]})") from error
        finally:
            caller.wait_stream(streams[0])

    def captured(self, run: Callable[[], Result]) -> Result:
        # Other threads, such as a loader's, may go on using the card.
        self.graph.capture_begin(capture_error_mode="thread_local")
        try:
            with WithoutTheHost():
                return run()
        finally:
            try:
                self.graph.capture_end()
            except RuntimeError:
                # A spoilt capture leaves the random generator unusable until a sound one has ended.
                sound = torch.cuda.CUDAGraph()
                sound.capture_begin(capture_error_mode="thread_local")
                torch.zeros(1, device="cuda")
                sound.capture_end()
                raise

    def replay(self) -> Result:
        self.graph.replay()
        return self.result
