"""Replaces the gradients after each backward pass, and notes what the script's optimisers make of them.

Adam follows the sign of each gradient, which a rounding may flip. Only on the very same gradients can two updates be
compared closely.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import torch

from ..patches import Patches
from .record import Record, Samples
from .tensors import Held, sampled, values_of

# These choose how an update is computed, not what. Decoupled decay is a class in some releases, and shows in the moves.
NOT_SETTINGS = frozenset({"params", "fused", "foreach", "capturable", "differentiable", "decoupled_weight_decay"})


def settings_of(group: dict[str, Any]) -> dict[str, list[float]]:
    found = {}
    for key, value in group.items():
        values = value if isinstance(value, (list, tuple)) else [value]
        are_numbers = all(isinstance(x, (int, float)) or (torch.is_tensor(x) and x.numel() == 1) for x in values)
        if key not in NOT_SETTINGS and are_numbers:
            found[key] = list(map(float, values))
    return found


def give_gradient(name: str, held: Held, size: float) -> None:
    """Random values of this size, which only the name decides. Padding gets none."""
    weight = held.get()
    is_sparse = weight.grad.is_sparse
    gradient = torch.zeros_like(weight) if is_sparse else weight.grad
    generator = torch.Generator(gradient.device).manual_seed(zlib.crc32(name.encode()))
    values_of(gradient).zero_()
    held.part(gradient).copy_(size * torch.randn(held.shape, generator=generator, device=gradient.device))
    if is_sparse:
        weight.grad = gradient.to_sparse(1)


def watch_updates(patches: Patches, listener: Callable[[Any], None]) -> None:
    """`listener` is told of an optimiser just before it uses the gradients: so after its closure, if it has one."""
    from torch.optim.optimizer import register_optimizer_step_pre_hook

    def before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if not callable(closure):
            return listener(optimizer)

        def then_tell(*args: Any, **kwargs: Any) -> Any:
            loss = closure(*args, **kwargs)
            listener(optimizer)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": then_tell}
        return (args[0], then_tell, *args[2:]), kwargs

    patches.callback(register_optimizer_step_pre_hook(torch.compiler.disable(before_step)).remove)


def note_settings(record: Record, optimizer: Any, names: dict[int, str]) -> None:
    for group in optimizer.param_groups:
        settings = settings_of(group)
        for name in filter(None, (names.get(id(weight)) for weight in group["params"])):
            record.optimizers[name] = type(optimizer).__name__
            record.settings.setdefault(name, []).append(settings)


def note_clipped(record: Record, optimizer: Any, names: dict[int, str]) -> None:
    """The gradients are then cleared, since an update with them could ruin the rest of the step."""
    # A fused optimiser takes off the loss's scale itself.
    scale = getattr(optimizer, "grad_scale", None)
    for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
        if weight.grad is not None:
            if name := names.get(id(weight)):
                norm = sampled(values_of(weight.grad).to_dense()).norm()[None]
                record.clipped.setdefault(name, norm / (1 if scale is None else float(scale)))
            weight.grad.zero_()


def moves_between(start: Samples, end: Samples) -> Samples:
    """A buffer that has grown or shrunk has moved by all its values."""
    moves = {name: now - start[name] if now.shape == start[name].shape else now for name, now in end.items()}
    return {name: move.nan_to_num(0, 0, 0).float() for name, move in moves.items()}
