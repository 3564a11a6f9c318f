"""Matrix products by the kernels in this folder, which warpsight wrote. Any other shape, type or card goes to PyTorch.

    import this_folder
    y = this_folder.linear(x, weight, bias)   # in place of F.linear
    this_folder.patch(model)                  # or make every nn.Linear of a model use it

They run on the current stream, and work with autograd, autocast, CUDA graphs and torch.compile.
`python check.py` checks and times each kernel against PyTorch.
"""

import hashlib
from typing import Optional, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import kernels

__all__ = ["grouped_mm", "linear", "mm", "patch"]

# Each folder has its own op, so that several can be imported.
_OP_NAME = f"warpsight_{hashlib.sha256(__name__.encode()).hexdigest()[:8]}::mm"
# The rows, outputs and inputs of the layers that have a kernel for their product or for one of its gradients.
_LAYERS = frozenset(
    {"NT": (m, n, k), "NN": (m, k, n), "TN": (k, m, n)}[layout]
    for m, n, k, _, layout, _, groups in kernels.KERNELS
    if layout != "TT" and not groups
)
_LOADS_EARLY = any(kernel.constant_b for kernel in kernels.KERNELS.values())


@torch.library.custom_op(_OP_NAME, mutates_args=())
def _mm(a: Tensor, b: Tensor, bias: Optional[Tensor], group_ends: Optional[Tensor]) -> Tensor:
    kernel = kernels.find(a, b, bias, group_ends)
    if kernel:
        return kernels.launch(kernel, a, b, bias, group_ends)
    if group_ends is not None:
        return torch._grouped_mm(a, b, group_ends).contiguous()
    with torch.autocast("cuda", enabled=False):
        a, b = (matrix.to(kernels.output_type(matrix.dtype)) for matrix in (a, b))
        return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)


@_mm.register_fake
def _(a: Tensor, b: Tensor, bias: Optional[Tensor], group_ends: Optional[Tensor]) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[-1]), dtype=kernels.output_type(a.dtype))


class _Context(Protocol):
    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


def _save(ctx: _Context, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _gradients(ctx: _Context, grad: Tensor) -> tuple[Optional[Tensor], ...]:
    a, b = ctx.saved_tensors
    needs_a, needs_b, needs_bias, _ = ctx.needs_input_grad
    grad = grad.contiguous()
    grad_a = _mm(grad, b.t(), None, None) if needs_a else None
    grad_b = None
    if needs_b:
        # In B's own layout, so that the optimiser needs no copy.
        grad_b = _mm(grad.t(), a, None, None).t() if kernels.is_transposed(b) else _mm(a.t(), grad, None, None)
    return grad_a, grad_b, grad.sum(0) if needs_bias else None, None


_mm.register_autograd(_gradients, setup_context=_save)


def _autocast(tensor: Tensor) -> Tensor:
    eligible = tensor.is_cuda and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
    return tensor.to(torch.get_autocast_dtype("cuda")) if eligible and torch.is_autocast_enabled("cuda") else tensor


def mm(a: Tensor, b: Tensor, bias: Optional[Tensor] = None) -> Tensor:
    """torch.mm, plus a bias for each column. fp8 gives bf16."""
    if a.dim() != 2 or b.dim() != 2 or (bias is not None and bias.dim() != 1):
        raise ValueError(f"mm takes two matrices and maybe a vector, not {tuple(a.shape)} and {tuple(b.shape)}")
    cast_b = _autocast(b)
    if _LOADS_EARLY and cast_b is not b:
        # A weight that was cast just now is not constant.
        return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)
    return _mm(_autocast(a), cast_b, None if bias is None else _autocast(bias), None)


def linear(input: Tensor, weight: Tensor, bias: Optional[Tensor] = None) -> Tensor:
    """F.linear."""
    if input.is_cuda and input.numel() > 0 and input.dim() > 0 and weight.dim() == 2 and (bias is None or bias.dim() == 1):
        rows = input.numel() // input.shape[-1]
        if any(rows == m and weight.shape == (n, k) for m, n, k in _LAYERS):
            return mm(input.reshape(rows, -1), weight.t(), bias).view(*input.shape[:-1], weight.shape[0])
    return F.linear(input, weight, bias)


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """torch._grouped_mm for a [m, k] and b [groups, k, n]. Where a gradient is needed, PyTorch does it all."""
    if a.dim() != 2 or b.dim() != 3 or (torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)):
        return torch._grouped_mm(a, b, offs)
    return _mm(a, b, None, offs)


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def patch(model: nn.Module) -> int:
    """Makes each plain nn.Linear that has a kernel here use it, and returns their number. Parameters stay as they are."""
    shapes = {(n, k) for _, n, k in _LAYERS}
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear and tuple(layer.weight.shape) in shapes]
    for layer in layers:
        layer.__class__ = _Linear
    return len(layers)
