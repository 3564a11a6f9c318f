"""CUDA graphs for the CPU: a capture notes each op, and a replay runs those ops again into the same tensors."""

import contextlib
import gc
import traceback
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from changes import capture, internals


def is_copied_from_the_host():
    """As by `torch.tensor(1.0, device=x.device)`, in the tests' own code."""
    caller = next(each for each in reversed(traceback.extract_stack()[:-2]) if "/torch/" not in each.filename)
    return caller.filename.endswith("test_graphs.py") and "device=" in caller.line


class FakeGraph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.ops, self.overwritten = [], []

    @classmethod
    def ignore_compile_internals(cls):
        """Or compiled code would run uncompiled in a capture, which it does not on a GPU."""
        return True

    @torch.compiler.disable
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_read = op is torch.ops.aten._local_scalar_dense.default and not self.may_read
        if is_read or (op is torch.ops.aten.lift_fresh.default and is_copied_from_the_host()):
            raise RuntimeError("called a synchronizing CUDA operation")
        if op.is_view or op is torch.ops.aten.empty_like.default or op.namespace == "profiler":
            return op(*args, **(kwargs or {}))
        # A real capture runs nothing. Batch norm writes its statistics without declaring it.
        self.overwritten += [(x, x.clone()) for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        result = op(*args, **(kwargs or {}))
        self.ops.append((op, args, kwargs or {}, result))
        return result

    may_read = False

    def capture_begin(self, *_, **__):
        self.collections = gc.get_stats()[0]["collections"]
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        assert gc.get_stats()[0]["collections"] == self.collections, "a collection could have freed an old graph"
        for tensor, content in reversed(self.overwritten):
            if not torch.equal(tensor, content) and not content.data.isnan().any():
                tensor.data.copy_(content)

    def replay(self):
        FakeGraph.replays += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for op, args, kwargs, result in self.ops:
                for fixed, fresh in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs))):
                    if isinstance(fixed, torch.Tensor):
                        fixed.data.copy_(fresh)


class FakeStream:
    def __init__(self, device):
        self.device = device


@contextlib.contextmanager
def fake_graphs():
    def nothing(*_):
        return contextlib.nullcontext()

    names = ["stream", "synchronize", "graph_pool_handle", "set_sync_debug_mode", "get_sync_debug_mode"]
    FakeGraph.replays = 0
    with (
        mock.patch.multiple(torch.cuda, CUDAGraph=FakeGraph, **dict.fromkeys(names, nothing)),
        mock.patch.object(torch.cuda, "Stream", FakeStream),
        mock.patch.object(internals, "current_stream_key", lambda: "default"),
        mock.patch.object(capture, "require_room", nothing),
        mock.patch.object(torch.Tensor, "is_cuda", property(lambda _: True), create=True),
    ):
        yield FakeGraph
