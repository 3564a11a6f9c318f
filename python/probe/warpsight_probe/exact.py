"""Runs a script's code in higher precision, as the yardstick for its own rounding and for a change's."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from . import internals
from .survey import repeated_blocks

CASTS = frozenset({"to", "float", "half", "bfloat16", "type", "type_as"})
READ_NO_VALUES = frozenset({"__get__", "__set__", "size", "dim", "numel", "stride", "is_floating_point", "__len__"})
WRITE_IN_PLACE = frozenset({"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"})
DRAW_BY_TYPE = frozenset({"rand", "randn", "rand_like", "randn_like"})
# The pass needs this many times the memory of a step, beside the wider weights.
MEMORY_FACTOR = 3


def rounded(tensor: torch.Tensor, rounding: float) -> torch.Tensor:
    """To a number format with this relative error. Gradients pass as if nothing had happened."""
    fraction, exponent = torch.frexp(tensor.detach())
    return tensor + (torch.ldexp((fraction / rounding).round() * rounding, exponent) - tensor.detach())


class HighPrecision(TorchFunctionMode):
    """Widens each op's operands as it comes, so weights need not be held twice.

    With a `rounding`, only the weights are rounded that much. No code in that format could do better, so the result
    shows how far the model itself magnifies such an error.
    """

    def __init__(self, dtype: torch.dtype, rounding: float) -> None:
        super().__init__()
        self.dtype, self.rounding = dtype, rounding

    def widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return self.dtype
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        wide = value.to(self.dtype)
        return rounded(wide, self.rounding) if self.rounding and isinstance(value, torch.nn.Parameter) else wide

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in READ_NO_VALUES:
            return func(*args, **kwargs)
        if name in DRAW_BY_TYPE:  # Each type has a sequence of its own.
            return func(*args, **{**kwargs, "dtype": torch.float32}).to(self.dtype)
        if name in CASTS:
            result = func(*args, **kwargs)
            is_float = isinstance(result, torch.Tensor) and result.is_floating_point()
            return args[0].to(result.device, self.dtype) if is_float else result
        kept = 1 if name in WRITE_IN_PLACE or (name.endswith("_") and not name.endswith("__")) else 0
        wide_args, wide_kwargs = internals.map_leaves(self.widen, (args[kept:], kwargs))
        with contextlib.ExitStack() as modes:
            for kind in filter(torch.is_autocast_enabled, ("cuda", "cpu")):
                modes.enter_context(torch.autocast(kind, enabled=False))
            result = func(*args[:kept], *wide_args, **wide_kwargs)
        is_made_anew = isinstance(result, torch.Tensor) and not internals.tensors_in((args, kwargs))
        return self.widen(result) if is_made_anew else result


def switches_of_tf32() -> list[tuple[Any, str, object]]:
    """With the values that turn it off. Once a script has used the newer ones, reading the older ones raises."""
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        return [
            (each, "fp32_precision", "ieee") for each in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
        ]
    return [(each, "allow_tf32", False) for each in (backends.cuda.matmul, backends.cudnn)]


def fits_whole(weights: Sequence[torch.Tensor], dtype: torch.dtype) -> bool:
    device = weights[0].device
    if device.type != "cuda":
        return True
    torch.cuda.empty_cache()
    step_bytes = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
    wide_bytes = dtype.itemsize * sum(weight.numel() * (2 + weight.requires_grad) for weight in weights)
    # A run that is being timed may share the card.
    return MEMORY_FACTOR * step_bytes + wide_bytes < torch.cuda.mem_get_info(device)[0] / 2


class SharingTensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))


def in_its_turn(block: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The block runs again in the backward pass, and then finds a cache of keys as it was before it wrote to it."""
    with SharingTensors():
        caches = (x for x in (*args, *kwargs.values()) if type(x).__name__.endswith("Cache"))
        earlier = {id(cache): copy.deepcopy(cache) for cache in caches}

    def run(*args: Any, **kwargs: Any) -> Any:
        if internals.is_in_backward():
            args, kwargs = internals.map_leaves(lambda x: earlier.get(id(x), x), (args, kwargs))
        return block(*args, **kwargs)

    return checkpoint(run, *args, use_reentrant=False, **kwargs)


@contextlib.contextmanager
def in_high_precision(models: Sequence[torch.nn.Module], rounding: float = 0) -> Iterator[None]:
    """fp32 for a model with 16-bit weights, and else fp64. Where the whole does not fit, it goes block by block."""
    weights = [weight for model in models for weight in model.parameters() if weight.is_floating_point()]
    dtype = torch.float32 if any(weight.itemsize == 2 for weight in weights) else torch.float64
    with contextlib.ExitStack() as restore:
        for owner, name, value in switches_of_tf32():
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        if fits_whole(weights, dtype):
            for weight in weights:
                restore.callback(setattr, weight, "data", weight.data)
                restore.callback(setattr, weight, "grad", None)
                weight.data = weight.data.to(dtype)
        else:
            for block in (block for model in models for block in repeated_blocks(model)):
                in_turn = functools.partial(in_its_turn, internals.own_call(block))
                restore.callback(internals.replace_call(block, in_turn))
        with HighPrecision(dtype, rounding):
            yield
