"""Compiles a repeated block once for all its copies, and the head and the loss apart."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from . import internals
from .block_cache import BlockCache
from .change import Call
from .compiler import Compiler, traced
from .own_hooks import gives_way_to_hooks
from .sites import Detached, Site

# A layer this wide is a vocabulary's head. Compiled, it can be padded.
FEWEST_HEAD_OUTPUTS = 4096
REMEMBERED_CALLS = 4


def is_odd_head(module: torch.nn.Module) -> bool:
    return (
        type(module) is torch.nn.Linear and module.out_features >= FEWEST_HEAD_OUTPUTS and module.out_features % 8 > 0
    )


def rates_in(block: torch.nn.Module) -> list[float]:
    """Such as that of stochastic depth, which grows from block to block. Dynamo would stop at the eighth."""
    return [value for module in block.modules() for value in vars(module).values() if type(value) is float]


class CompileBlocks(Compiler):
    kind = "compile-blocks"

    def __init__(self, blocks: Sequence[str], dynamic: bool = False) -> None:
        """`blocks` are the names of their classes."""
        super().__init__(dynamic)
        self.blocks = blocks

    def wrap(self, site: Site, call: Call) -> Call:
        # Blocks of another size are compiled apart, or the compiler would make one slow graph for all sizes.
        compiled: dict[object, Call] = {}
        modules = site.modules
        if any(isinstance(module, torch.nn.DataParallel) for module in modules):
            self.give_way("DataParallel copies the blocks in each step")
            return call
        if gives_way_to_hooks(self, site):
            return call
        for module in modules:
            name = type(module).__name__
            if name in self.blocks or is_odd_head(module):
                kind = (name, *(weight.shape for weight in module.parameters()), *rates_in(module))
                compiled[kind] = compiled.get(kind) or traced(self, site, f"{name}_{len(compiled)}")
                internals.replace_call(module, Detached(self.around(internals.own_call(module), compiled[kind])))
            # Where the models of Transformers keep their loss.
            if isinstance(getattr(type(module), "loss_function", None), property):
                self.compile_loss(module, traced(self, site, "loss"))
        # A block's gradients leave at its end anyway.
        internals.keep_graphs_whole()
        return lambda *args, **kwargs: call(*args, **kwargs)

    def compile_loss(self, model: Any, compiled: Call) -> None:
        if type(model).loss_function.fset:
            plain = model.loss_function
            model.loss_function = Detached(self.around(plain, compiled), in_copies=plain)

    def around(self, plain: Call, compiled: Call) -> Call:
        # The latest calls, by their input's address, since a step may call a block both compiled and not.
        calls: deque[tuple[object, bool]] = deque([(None, False)], REMEMBERED_CALLS)
        cache, fast = BlockCache(), functools.partial(compiled, plain)

        def run(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return plain(*args, **kwargs)
            address = args[0].data_ptr() if args and type(args[0]) is torch.Tensor and not args[0].is_sparse else None
            if internals.is_in_backward():
                # A checkpointed block runs again, and must draw the same dropout as before.
                is_compiled = next((how for where, how in calls if where == address), calls[0][1])
            else:
                site = Site.running
                is_compiled = bool(self.is_on and site and (torch.is_grad_enabled() or not site.with_gradients))
                calls.appendleft((address, is_compiled))
            return cache.without_it(fast, args, kwargs) if is_compiled else cache.watching(plain, args, kwargs)

        run.__dict__["__wrapped__"] = plain
        return run
