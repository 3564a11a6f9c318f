"""What a run leaves to be compared. Tensors are samples, and weights go by their names in the unedited script."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

# An edit may bring in bf16.
ROUNDING = 2.0**-8
Samples = dict[str, torch.Tensor]


class Incomparable(Exception):
    """The two scripts cannot be compared, for this reason."""


@dataclass
class Record:
    shapes: dict[str, list[int]] = field(default_factory=dict)
    # The model that each weight or buffer belongs to. Each is judged apart, or a large one would hide a small one.
    models: dict[str, str] = field(default_factory=dict)
    # The trained weights, whole, for the edited script to take.
    weights: Samples = field(default_factory=dict)
    # The same before any update, and those of them that the edit has made larger.
    initial: Samples = field(default_factory=dict)
    padded: list[str] = field(default_factory=list)
    # Trained weights that some round did not update.
    idle: list[str] = field(default_factory=list)

    # By kind and rate: how many calls, and how many values they took. None where a CUDA graph hid them.
    dropouts: dict[str, list[int]] | None = None

    # The class of each weight's optimiser, and its settings at the first few calls.
    optimizers: dict[str, str] = field(default_factory=dict)
    settings: dict[str, list[dict[str, list[float]]]] = field(default_factory=dict)
    # How far each tensor moved with gradients of zero, and with the same given ones.
    moves: list[Samples] = field(default_factory=list)
    # How much of such a move may be fp32's rounding.
    roundings: dict[str, float] = field(default_factory=dict)
    # How far the copies of a weight that no module holds followed it, as a share of the weight.
    followed: dict[str, float] = field(default_factory=dict)
    # The norm of what was left of a huge gradient.
    clipped: Samples = field(default_factory=dict)

    inputs: list[torch.Tensor] = field(default_factory=list)
    # By the first weight of the module that was called.
    outputs: dict[str, list[torch.Tensor]] = field(default_factory=dict)
    losses: list[torch.Tensor] = field(default_factory=list)
    gradients: Samples = field(default_factory=dict)
    gradient_norms: Samples = field(default_factory=dict)
    # By model and quantity: how far the unedited script is from itself in higher precision.
    own_errors: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
