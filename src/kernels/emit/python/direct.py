"""The short way from a layer's tensors to its kernel, in eager mode.

There the host's time for a call matters as much as the kernel's. So all that follows from shapes and types is worked
out once, and a call only checks what may differ, allocates the output and launches.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Size, Tensor

from . import kernels


class Unfit(Exception):
    """The tensors need a copy, a cast or a workspace, so they must take the general way."""


@functools.lru_cache(4096)
def _plan(
    shape: Size, weight_shape: Size, dtype: torch.dtype, device: int, has_bias: bool, gate: str | None
) -> tuple[Callable[..., None], tuple[int, ...], int] | type[Unfit] | None:
    if device < 0 or len(weight_shape) != 2 or shape[-1:] != weight_shape[1:] or 0 in shape:
        return None
    if dtype not in (torch.bfloat16, torch.float16):
        return Unfit
    rows, (n, k) = math.prod(shape[:-1]), weight_shape
    kernel = kernels.kernel_for(
        kernels.FusedGemm(rows, n, k, kernels.type_name(dtype), "NT", has_bias, 0, gate), device
    )
    if not kernel:
        return None
    launcher = kernels.launcher_of(kernel, device)
    return Unfit if launcher.workspace_bytes(rows) else (launcher.run, (*shape[:-1], n), rows)


def run(input: Tensor, weight: Tensor, other: Tensor | None, gate: str | None) -> Tensor | None:
    """`other` is the bias, or with a gate the up projection's weights. None where no kernel serves these sizes."""
    dtype, device, weight_shape = input.dtype, input.get_device(), weight.shape
    plan = _plan(input.shape, weight_shape, dtype, device, other is not None and not gate, gate)
    if plan is None:
        return None
    if not isinstance(plan, tuple) or weight.dtype is not dtype or weight.get_device() != device:
        raise Unfit
    a, b, up, bias = input.data_ptr(), weight.data_ptr(), 0, 0
    if other is not None:
        wanted = weight_shape if gate else weight_shape[:1]
        if other.dtype is not dtype or other.get_device() != device or other.shape != wanted:
            raise Unfit
        if not other.is_contiguous():
            raise Unfit
        up, bias = (other.data_ptr(), 0) if gate else (0, other.data_ptr())
    if (a | b | up) % 16 or not (input.is_contiguous() and weight.is_contiguous()):
        raise Unfit
    call, output_shape, rows = plan
    output = input.new_empty(output_shape)
    call(rows, torch._C._cuda_getCurrentRawStream(device), a, b, up, output.data_ptr(), bias, 0, 0)
    return output
