"""Compiles a repeated block once for all its copies, and the head and the loss apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from . import internals
from .change import Call
from .compiler import Compiler, traced
from .sites import Detached, Site

# A layer this wide is a vocabulary's head. Compiled, it can be padded.
FEWEST_HEAD_OUTPUTS = 4096


def is_odd_head(module: torch.nn.Module) -> bool:
    return (
        type(module) is torch.nn.Linear and module.out_features >= FEWEST_HEAD_OUTPUTS and module.out_features % 8 > 0
    )


class CompileBlocks(Compiler):
    kind = "compile-blocks"

    def __init__(self, blocks: Sequence[str], dynamic: bool = False) -> None:
        """`blocks` are the names of their classes."""
        super().__init__(dynamic)
        self.blocks = blocks

    def wrap(self, site: Site, call: Call) -> Call:
        compiled = {name: traced(self, site, name) for name in (*self.blocks, "Linear", "loss")}
        modules = site.modules
        if any(isinstance(module, torch.nn.DataParallel) for module in modules):
            self.give_way("DataParallel copies the blocks in each step")
            return call
        for module in modules:
            name = type(module).__name__
            if name in self.blocks or is_odd_head(module):
                internals.replace_call(module, Detached(self.around(internals.own_call(module), compiled[name])))
            # Where the models of Transformers keep their loss.
            if isinstance(getattr(type(module), "loss_function", None), property):
                self.compile_loss(module, compiled["loss"])
        return lambda *args, **kwargs: call(*args, **kwargs)

    def compile_loss(self, model: Any, compiled: Call) -> None:
        if type(model).loss_function.fset:
            plain = model.loss_function
            model.loss_function = Detached(self.around(plain, compiled), in_copies=plain)

    def around(self, plain: Call, compiled: Call) -> Call:
        was_compiled = False

        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal was_compiled
            if torch.compiler.is_compiling():
                return plain(*args, **kwargs)
            # A checkpointed block runs again in the backward pass, and must draw the same dropout as before.
            if not internals.is_in_backward():
                site = Site.running
                was_compiled = bool(self.is_on and site and (torch.is_grad_enabled() or not site.with_gradients))
            return compiled(plain, *args, **kwargs) if was_compiled else plain(*args, **kwargs)

        run.__dict__["__wrapped__"] = plain
        return run
