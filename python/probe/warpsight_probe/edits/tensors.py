"""Finds the weights and buffers of every model in the process, and matches them with the unedited script's."""

from __future__ import annotations

import gc
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .. import internals
from ..errors import sample_of
from ..patches import Patches

# What torch.compile, DDP, FSDP and checkpointing put before a weight's name.
WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:_orig_mod|module|_(?:fsdp|checkpoint)_wrapped_module)\.")
NUMBER = "_warpsight_number"
COMPARED_VALUES = 256
LEAST_COSINE = 0.99


def instances(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    return internals.local_part(tensor.detach())


def is_readable(tensor: torch.Tensor | None) -> bool:
    if tensor is None or nn.parameter.is_lazy(tensor) or tensor.is_nested:
        return False
    values = values_of(tensor)
    if type(values) is not torch.Tensor or values.layout is not torch.strided or values.is_meta or values.is_quantized:
        return False
    return values.untyped_storage().nbytes() > 0


def sampled(tensor: torch.Tensor) -> torch.Tensor:
    """A sample that stays as it is, which that of a small fp64 tensor on the host would not."""
    return sample_of(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).clone()


def optimized_weights() -> list[torch.Tensor]:
    groups = (group for each in instances(torch.optim.Optimizer) for group in vars(each).get("param_groups", ()))
    return [weight for group in groups for weight in group["params"]]


def all_weights() -> list[torch.Tensor]:
    found = {id(weight): weight for weight in (*instances(nn.Parameter), *optimized_weights())}
    return list(filter(is_readable, found.values()))


def number_modules(patches: Patches) -> None:
    """In the order in which they are made. Nothing else tells a model from its copy in the same way in both runs."""
    numbers = itertools.count()

    def registered(module: nn.Module, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            vars(module).setdefault(NUMBER, next(numbers))

    def copied(plain: Callable[..., None], module: nn.Module, state: Any) -> None:
        plain(module, state)
        vars(module)[NUMBER] = next(numbers)

    patches.callback(nn.modules.module.register_module_parameter_registration_hook(registered).remove)
    patches.wrap(nn.Module, "__setstate__", copied)


def label_of(model: nn.Module) -> str:
    while type(model).__name__ in ("OptimizedModule", "DistributedDataParallel", "DataParallel"):
        model = next(model.children())
    return type(model).__name__


def numbered(name: str, counts: Counter[str]) -> str:
    counts[name] += 1
    return name if counts[name] == 1 else f"{name} #{counts[name]}"


@dataclass
class Held:
    """A weight or a buffer. The script may replace a buffer, so that is looked up each time."""

    get: Callable[[], Any]
    model: str
    is_weight: bool
    # That in the unedited script.
    shape: list[int]

    def part(self, tensor: torch.Tensor) -> torch.Tensor:
        """Of this one or its gradient, what was there before the edit padded it."""
        values = values_of(tensor).to_dense()
        return values[tuple(map(slice, self.shape))] if values.dim() == len(self.shape) else values

    def can_hold(self, shape: list[int]) -> bool:
        return len(shape) == len(self.shape) and all(now >= earlier for now, earlier in zip(self.shape, shape))


def members(root: nn.Module) -> Iterator[tuple[str, Callable[[], Any], bool]]:
    for name, weight in root.named_parameters():
        yield name, lambda weight=weight: weight, True  # type: ignore[misc]
    for name, _ in root.named_buffers():
        path, _dot, leaf = name.rpartition(".")
        owner = root.get_submodule(path)
        yield name, lambda owner=owner, leaf=leaf: getattr(owner, leaf, None), False  # type: ignore[misc]


def held_tensors() -> dict[str, Held]:
    """Where two models have a weight of one name, the older one keeps it."""
    gc.collect()
    modules = [each for each in instances(nn.Module) if hasattr(each, "training")]
    inner = {id(child) for module in modules for child in module.children()}
    roots = [module for module in modules if id(module) not in inner]
    roots.sort(key=lambda root: (min(vars(each).get(NUMBER, math.inf) for each in root.modules()), label_of(root)))
    found: dict[str, Held] = {}
    met: set[int] = set()
    names: Counter[str] = Counter()

    def add(model: str, entries: Iterable[tuple[str, Callable[[], Any], bool]]) -> None:
        for name, get, is_weight in entries:
            if id(get()) not in met and is_readable(get()):
                met.add(id(get()))
                shape = list(values_of(get()).shape)
                found[numbered(WRAPPERS.sub("", name), names)] = Held(get, model, is_weight, shape)

    labels: Counter[str] = Counter()
    for root in roots:
        add(numbered(label_of(root), labels), members(root))
    for weight in optimized_weights():
        add("the weights outside any module", [("outside any module", lambda weight=weight: weight, True)])  # type: ignore[misc]
    return found


def renamed(own: dict[str, Held], shapes: dict[str, list[int]]) -> dict[str, Held]:
    """By the unedited script's names. Where a name is gone, the next new one of that shape stands for it."""
    new = [name for name in own if name not in shapes]
    earlier = {}
    for name in (name for name in shapes if name not in own):
        fitting = [each for each in new if own[each].shape == shapes[name]]
        fitting = fitting or [each for each in new if own[each].is_weight and own[each].can_hold(shapes[name])]
        if fitting:
            new.remove(fitting[0])
            earlier[fitting[0]] = name
    return {earlier.get(name, name): held for name, held in own.items()}


class LooseCopies:
    """Tensors that no module holds and that are multiples of a weight, as a moving average in a dictionary is."""

    def __init__(self, weights: dict[str, Held], held: Iterable[Held]) -> None:
        self.held = list(held)
        self.heads: dict[torch.Size, dict[str, torch.Tensor]] = {}
        for name, weight in weights.items():
            values = values_of(weight.get())
            # Weights that are all ones are multiples of too much else.
            if values.is_floating_point() and len((head := self.head_of(values)).unique()) > 2:
                self.heads.setdefault(values.shape, {})[name] = head

    @staticmethod
    def head_of(values: torch.Tensor) -> torch.Tensor:
        return values.flatten()[:COMPARED_VALUES].to("cpu", torch.float64, copy=True)

    def multiples(self) -> Counter[str]:
        """For each weight as it was at first, the sum of its copies over it."""
        states = [dict(vars(each).get("state", {})) for each in instances(torch.optim.Optimizer)]
        known = [*(each.get() for each in self.held), *internals.tensors_in([list(x.values()) for x in states])]
        met = {values_of(each).data_ptr() for each in known if is_readable(each)}
        met.update(head.data_ptr() for heads in self.heads.values() for head in heads.values())
        sums: Any = Counter()
        for tensor in instances(torch.Tensor):
            if type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.is_nested or tensor.shape not in self.heads:
                continue
            try:
                if not (tensor.is_floating_point() and is_readable(tensor)) or tensor.data_ptr() in met:
                    continue
                met.add(tensor.data_ptr())
                head = self.head_of(tensor.detach())
            except RuntimeError:  # What a compiler or a CUDA graph has left behind may have no values.
                continue
            for name, weight in self.heads[tensor.shape].items():
                if (product := float(head @ weight)) > LEAST_COSINE * float(head.norm() * weight.norm()):
                    sums[name] += product / float(weight @ weight)
        return sums  # type: ignore[no-any-return]
