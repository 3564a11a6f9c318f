"""Captures a model's pass as a CUDA graph, or says why it cannot be one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..change import without_collecting
from .branches import Branches
from .giving_way import GiveWay

Result = TypeVar("Result")
STREAMS = 4

_spoilt: list[torch.cuda.CUDAGraph] = []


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


def capture_nothing() -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device="cuda")
    graph.capture_end()
    return graph


@functools.cache
def shared_on(device: int) -> tuple[list[torch.cuda.Stream], torch.cuda.CUDAGraph]:
    """The streams of all captures, and a graph that keeps their one pool of memory alive.

    cuBLAS allocates a stream's workspace in the first capture, later graphs use it too, and PyTorch may free it at any
    time. In a pool that only our graphs draw on, that does no harm: each one's result is read before another runs.
    """
    streams = [torch.cuda.Stream(device, priority=-1) for _ in range(STREAMS)]
    with torch.cuda.stream(streams[0]):
        return streams, capture_nothing()


@contextlib.contextmanager
def capturing(graph: torch.cuda.CUDAGraph) -> Iterator[list[torch.cuda.Stream]]:
    device = torch.cuda.current_device()
    torch.cuda.current_stream().synchronize()
    streams, keeper = shared_on(device)
    with torch.cuda.stream(streams[0]):
        # Other threads, such as a loader's, may go on using the card.
        graph.capture_begin(keeper.pool(), capture_error_mode="thread_local")
        try:
            yield streams
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                # After a spoilt capture, the allocators and the random generator believe that it goes on. The host's
                # allocator cannot be told otherwise, so the graph that it points to stays, and the pool is given up.
                _spoilt.extend([graph, keeper])
                shared_on.cache_clear()
                with contextlib.suppress(RuntimeError, AttributeError):
                    torch._C._cuda_endAllocateToPool(device, keeper.pool())
                capture_nothing()
                raise
        streams[0].synchronize()


class Graph(Generic[Result]):
    """`run` is called twice: once as usual, so that libraries set themselves up, and once to be captured."""

    def __init__(self, run: Callable[[], Result], branching: bool = False) -> None:
        self.graph = torch.cuda.CUDAGraph()
        try:
            with contextlib.ExitStack() as stack:
                run()
                if torch.is_autocast_enabled():
                    # Its cached copies of the weights would be freed, or go stale, under the graph.
                    stack.enter_context(torch.autocast("cuda", torch.get_autocast_dtype("cuda"), cache_enabled=False))
                    torch.clear_autocast_cache()
                stack.enter_context(without_collecting())
                streams = stack.enter_context(capturing(self.graph))
                stack.enter_context(WithoutTheHost())
                if branching:
                    stack.enter_context(Branches(streams))
                stack.enter_context(ConstantsOnCard())
                self.result = run()
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            first_line = str(error).partition("\n")[0]
            raise GiveWay(f"the model's pass cannot be a graph ({first_line})") from error

    def replay(self) -> Result:
        self.graph.replay()
        return self.result
