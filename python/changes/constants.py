"""Lets a capture pass `torch.tensor(0.0, device="cuda")`, which would copy from the host and wait for it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from . import internals
from .change import Call

MOST_VALUES = 16
plain_tensor = torch.tensor


def filled_tensor(data: Any, *args: Any, **options: Any) -> torch.Tensor:
    """Kernels write the numbers. They are as fixed as any other that the captured code passes to an op."""
    leaves, device = internals.flatten(data)[0], options.get("device")
    is_few_numbers = 0 < len(leaves) <= MOST_VALUES and all(type(leaf) in (bool, int, float) for leaf in leaves)
    if device is None or not is_few_numbers or options.get("requires_grad") or options.get("pin_memory"):
        return plain_tensor(data, *args, **options)
    host = plain_tensor(data, *args, **{**options, "device": "cpu"})
    values = [torch.full((), value, dtype=host.dtype, device=device) for value in host.flatten().tolist()]
    return torch.stack(values).view(host.shape)


@contextlib.contextmanager
def made_by(make: Call) -> Iterator[None]:
    earlier, torch.tensor = torch.tensor, make
    try:
        yield
    finally:
        torch.tensor = earlier


def without_copies() -> contextlib.AbstractContextManager[None]:
    return made_by(filled_tensor)


def for_compiled_code(call: Call, args: Any, kwargs: Any) -> Any:
    """It checks that `torch.tensor` is PyTorch's own, and copies no constants anyway."""
    if torch.tensor is not filled_tensor:
        return call(*args, **kwargs)
    with made_by(plain_tensor):
        return call(*args, **kwargs)
