"""The cards that a script uses. One that only calls `.to("cuda:1")` never makes that card the current one."""

from __future__ import annotations

import torch


def used_cards() -> list[int]:
    """The one with the most memory in use comes first."""
    if not torch.cuda.is_initialized():
        return []
    if torch.cuda.device_count() == 1:
        return [0]
    reserved = {index: torch.cuda.memory_reserved(index) for index in range(torch.cuda.device_count())}
    return sorted(filter(reserved.get, reserved), key=lambda index: -reserved[index]) or [torch.cuda.current_device()]


def synchronize() -> None:
    for index in used_cards():
        torch.cuda.synchronize(index)


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def generators() -> list[torch.Generator]:
    return [torch.default_generator, *(torch.cuda.default_generators[index] for index in used_cards())]


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def agree(value: float) -> float:
    """The largest of the ranks' values. Whatever decides how many steps are made goes through this, on every rank."""
    if not is_distributed():
        return value
    device = "cpu" if "gloo" in str(torch.distributed.get_backend()) else f"cuda:{used_cards()[0]}"
    shared = torch.tensor([float(value)], device=device)
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.item()
