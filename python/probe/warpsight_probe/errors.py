"""How far apart two versions of a quantity are. src/trial/numbers.ts sets the limits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Optional

import torch

from .internals import local_part

Values = Optional[Sequence[torch.Tensor]]
SAMPLED_VALUES = 2**14


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    """The same places of any tensor of this size, weighted so that their norm stands for that of the whole."""
    flat = local_part(tensor.detach()).to_dense().flatten()
    if len(flat) <= SAMPLED_VALUES:
        return flat.double().cpu()
    # Chosen at random, since a fixed stride may meet one column only.
    places = torch.randint(len(flat), (SAMPLED_VALUES,), generator=torch.Generator().manual_seed(0), device="cpu")
    return flat[places.to(flat.device)].double().cpu() * math.sqrt(len(flat) / SAMPLED_VALUES)


def error_of(values: Values, reference: Values, is_centred: bool = False) -> float | None:
    """The norm of the differences over that of the reference. None where they differ in size, or in being finite.

    Centred, it is over the reference's spread, since 1000 is a poor answer where the right ones are 999.5 and 1000.5.
    """
    if values is None or reference is None or [x.shape for x in values] != [x.shape for x in reference]:
        return None
    found, wanted = (torch.cat([x.double().flatten().cpu() for x in each]) for each in (values, reference))
    # A masked logit is the lowest number of its type, or infinite.
    is_usual = wanted.abs() < 1e30
    if not is_usual.any() or not torch.equal(found.abs() < 1e30, is_usual):
        return None
    found, wanted = found[is_usual], wanted[is_usual]
    spread = (wanted - wanted.mean()).norm() if is_centred else 0
    error, size = (found - wanted).norm().item(), float(spread or wanted.norm())
    return 0 if error == 0 else error / size if size else None


def errors_of(
    quantity: str, plain: Values, changed: Values, exact: Values, rounded: Values = None
) -> dict[str, object]:
    is_centred = quantity == "outputs"
    return {
        "quantity": quantity,
        "fromPlain": error_of(changed, plain, is_centred),
        "fromExact": error_of(changed, exact, is_centred),
        "ownError": error_of(plain, exact, is_centred),
        "roundingError": error_of(rounded, exact, is_centred),
        "timesOwnError": None,
    }
