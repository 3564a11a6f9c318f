"""Matrix products by the kernels in this folder, which warpsight wrote. Whatever they do not serve goes to PyTorch.

    import this_folder
    this_folder.patch(model)                            # makes a model's linear layers and gated MLPs use them
    y = this_folder.linear(x, weight, bias)             # or in place of F.linear
    y = this_folder.gated(x, gate_weight, up_weight)    # and of F.silu(F.linear(x, gate)) * F.linear(x, up)

They run on the current stream, and work with autograd, autocast, CUDA graphs and torch.compile.
`python check.py` builds, checks and times each kernel, and turns off those that PyTorch beats on this card.
"""

import functools
import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Size, Tensor, nn

from . import direct, kernels, mlps, ops

__all__ = ["gated", "grouped_mm", "linear", "mm", "patch"]

_PRODUCTS = {kernel.product for kernel in kernels.KERNELS if not kernel.product.groups}
# The outputs and inputs of the layers that have a kernel for their product or for one of its gradients.
_LAYERS = frozenset(
    {"NT": (p.n, p.k), "NN": (p.k, p.n), "TN": (p.m, p.n)}[p.layout]
    for p in _PRODUCTS
    if p.layout != "TT" and not p.gate
)
_GATED_LAYERS = frozenset((p.n, p.k, p.gate) for p in _PRODUCTS if p.gate)
_PLAIN_TYPES = (Tensor, nn.Parameter)


def _are_plain(*tensors: Tensor | None) -> bool:
    """A subclass, such as DTensor, and a sparse or nested tensor are more than a pointer and a shape."""
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES or tensor.layout is not torch.strided or tensor.is_nested
        ):
            return False
    return not ops.is_intercepted()


def _autocast(tensor: Tensor) -> Tensor:
    eligible = tensor.is_cuda and tensor.dtype in (torch.float32, torch.float16, torch.bfloat16)
    return tensor.to(torch.get_autocast_dtype("cuda")) if eligible and torch.is_autocast_enabled() else tensor


@functools.lru_cache(4096)
def _has_kernel(shape: Size, weight_shape: Size, dtype: str, bias_shape: Size | None, device: int) -> bool:
    """For a layer's product or for one of its gradients."""
    if device < 0 or tuple(weight_shape) not in _LAYERS or shape[-1:] != weight_shape[1:] or 0 in shape:
        return False
    rows, (n, k) = math.prod(shape[:-1]), weight_shape
    products = [
        kernels.FusedGemm(rows, n, k, dtype, "NT", bias_shape is not None),
        kernels.FusedGemm(rows, k, n, dtype, "NN"),
        kernels.FusedGemm(n, k, rows, dtype, "TN"),
    ]
    return bias_shape in (None, (n,)) and any(kernels.kernel_for(product, device) for product in products)


def _is_layer(input: Tensor, weight: Tensor) -> bool:
    return input.is_cuda and weight.dim() == 2 and input.shape[-1:] == weight.shape[1:] and input.numel() > 0


def mm(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch.mm, plus a bias for each column. fp8 gives bf16."""
    if a.dim() != 2 or b.dim() != 2 or (bias is not None and bias.dim() != 1):
        raise ValueError(f"mm takes two matrices and maybe a vector, not {tuple(a.shape)} and {tuple(b.shape)}")
    if not _are_plain(a, b, bias):
        return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)
    return ops.product(_autocast(a), _autocast(b), None if bias is None else _autocast(bias), None)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear."""
    if not _are_plain(input, weight, bias):
        return F.linear(input, weight, bias)
    if torch.compiler.is_compiling():
        # Compiled code may serve any number of rows, so its op picks the kernel as it runs.
        is_served = _is_layer(input, weight) and any(layer == tuple(weight.shape) for layer in _LAYERS)
        if not is_served or (bias is not None and bias.dim() != 1):
            return F.linear(input, weight, bias)
        return mm(input.reshape(-1, input.shape[-1]), weight.t(), bias).view(*input.shape[:-1], weight.shape[0])
    casts, trains = torch.is_autocast_enabled(), ops.needs_gradient(input, weight, bias)
    if casts or trains:
        dtype = kernels.type_name(torch.get_autocast_dtype("cuda") if casts else input.dtype)
        if not _has_kernel(input.shape, weight.shape, dtype, None if bias is None else bias.shape, input.get_device()):
            return F.linear(input, weight, bias)
    if casts:
        input, weight, bias = _autocast(input), _autocast(weight), None if bias is None else _autocast(bias)
    return ops.differentiable_linear(input, weight, bias) if trains else ops.linear(input, weight, bias)


def gated(input: Tensor, gate_weight: Tensor, up_weight: Tensor, activation: str = "silu") -> Tensor:
    """activation(F.linear(input, gate_weight)) * F.linear(input, up_weight), with "silu", "gelu" (tanh) or "relu".

    A gradient needs both products, so where one is wanted they run apart.
    """
    if activation not in ops.ACTIVATIONS:
        raise ValueError(f"the activation must be one of {', '.join(ops.ACTIVATIONS)}, not {activation!r}")
    if _are_plain(input, gate_weight, up_weight) and not ops.needs_gradient(input, gate_weight, up_weight):
        if not (torch.compiler.is_compiling() or torch.is_autocast_enabled()):
            try:
                output = direct.run(input, gate_weight, up_weight, activation)
                if output is not None:
                    return output
            except direct.Unfit:
                pass
        is_served = any(layer == (*gate_weight.shape, activation) for layer in _GATED_LAYERS)
        if is_served and _is_layer(input, gate_weight) and up_weight.shape == gate_weight.shape:
            rows = _autocast(input).reshape(-1, input.shape[-1])
            output = ops.gated(rows, _autocast(gate_weight).t(), _autocast(up_weight).t(), activation)
            return output.view(*input.shape[:-1], -1)
    return ops.ACTIVATIONS[activation](linear(input, gate_weight)) * linear(input, up_weight)


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """torch._grouped_mm for a [m, k] and b [groups, k, n]. Where a gradient is needed, PyTorch does it all."""
    if a.dim() != 2 or b.dim() != 3 or not _are_plain(a, b, offs) or ops.needs_gradient(a, b):
        return torch._grouped_mm(a, b, offs)
    return ops.product(a, b, None, offs)


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _gated_forward(mlp: mlps.GatedMlp, activation: str, input: Tensor) -> Tensor:
    gate, up = mlp.gate_proj, mlp.up_proj
    # An adapter or a hook may have been added since, and must run.
    if mlps.is_bare(gate, (nn.Linear, _Linear)) and mlps.is_bare(up, (nn.Linear, _Linear)):
        output: Tensor = mlp.down_proj(gated(input, gate.weight, up.weight, activation))
    else:
        output = type(mlp).forward(mlp, input)
    return output


def patch(model: nn.Module) -> int:
    """Makes each plain nn.Linear and gated MLP that has a kernel here use it. Parameters stay as they are.

    Returns the number of linear layers that this covers.
    """
    covered: set[nn.Module] = set()
    for module in model.modules():
        if type(module) is nn.Linear and tuple(module.weight.shape) in _LAYERS:
            module.__class__ = _Linear
            covered.add(module)
        activation = mlps.gate_of(module, (nn.Linear, _Linear)) if _GATED_LAYERS else None
        mlp = cast(mlps.GatedMlp, module)
        if activation and (*mlp.gate_proj.weight.shape, activation) in _GATED_LAYERS:
            mlp.forward = functools.partial(_gated_forward, mlp, activation)
            covered |= {mlp.gate_proj, mlp.up_proj}
    return len(covered)
