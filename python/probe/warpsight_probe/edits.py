"""Compares one step of a script with the same step after the user's own edit, for `warpsight prove`.

The two run in turn, without dropout. The first leaves its weights and what its step computed in a file. The second
takes those weights, makes the step, and measures how far it is off.
"""

from __future__ import annotations

import gc
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Generator
from typing import Any

import torch

from . import internals
from .checker import compared
from .errors import errors_of, sample_of
from .exact import in_high_precision
from .imports import after_import
from .passes import NotedCall, seed_everything
from .patches import Patches

# What torch.compile and DDP put before a weight's name.
WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:_orig_mod|module)\.")
# An edit may bring in bf16.
ROUNDING = 2.0**-8
MOST_OUTPUTS = 8


class Incomparable(Exception):
    """The two steps cannot be compared, for this reason."""


def named_tensors() -> dict[str, torch.Tensor]:
    """The trained weights and the buffers of every model in the process. Frozen weights are the same by their seeds."""
    modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    inner = {id(child) for module in modules for child in module.children()}
    roots = [module for module in modules if id(module) not in inner]
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for root in roots:
        trained = ((name, weight) for name, weight in root.named_parameters() if weight.requires_grad)
        for name, tensor in itertools.chain(trained, root.named_buffers()):
            found.setdefault(id(tensor), (WRAPPERS.sub("", name), tensor))
    # Two models may have a weight of one name. The smaller one keeps it.
    counts: Counter[str] = Counter()
    names = {}
    for key, (name, _) in sorted(found.items(), key=lambda entry: entry[1][1].numel()):
        names[key] = f"{name}#{counts[name]}" if counts[name] else name
        counts[name] += 1
    return {names[key]: tensor for key, (_, tensor) in found.items()}


def corner(tensor: torch.Tensor, shape: torch.Size) -> torch.Tensor | None:
    """The part that was there before it was padded."""
    tensor = internals.local_part(tensor.detach()).to_dense()
    if tensor.dim() != len(shape) or any(now < earlier for now, earlier in zip(tensor.shape, shape)):
        return None
    return tensor[tuple(map(slice, shape))]


class EditCheck:
    def __init__(self, patches: Patches, folder: str, is_edited: bool) -> None:
        self.folder, self.is_edited = folder, is_edited
        self.before: dict[str, Any] = {}
        self.weights: dict[str, torch.Tensor] = {}
        self.shapes: dict[str, torch.Size] = {}
        self.noted: NotedCall | None = None
        self.model: torch.nn.Module | None = None
        self.is_noting = False
        self.loss_scale = 1.0
        self.seen: dict[str, Any] = {"inputs": [], "outputs": [], "losses": []}

        self.initialisations = 0
        self.while_building = patches.enter_context(Patches())
        for name in ("uniform_", "normal_"):
            self.while_building.wrap(torch.Tensor, name, self.initialise)
        patches.wrap(torch.autograd, "backward", self.backward)
        patches.wrap(torch.amp.GradScaler, "scale", self.scale)
        after_import("numpy.random", lambda module: patches.wrap(module, "default_rng", self.seeded_generator))

    def initialise(self, plain: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        """From a stream of its own, or a weight of another size would shift all the data that is drawn after it."""
        if torch.compiler.is_compiling() or tensor.is_meta or kwargs.get("generator"):
            return plain(tensor, *args, **kwargs)
        self.initialisations += 1
        generator = torch.Generator(tensor.device).manual_seed(self.initialisations)
        return plain(tensor, *args, **{**kwargs, "generator": generator})

    @staticmethod
    def seeded_generator(plain: Callable[..., Any], seed: Any = None) -> Any:
        return plain(0 if seed is None else seed)

    def scale(self, plain: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        self.loss_scale = scaler.get_scale()
        return plain(scaler, outputs)

    def backward(self, plain: Callable[..., None], roots: Any, *args: Any, **kwargs: Any) -> None:
        plain(roots, *args, **kwargs)
        if self.is_noting:
            losses = (root for root in internals.tensors_in(roots) if root.numel() == 1)
            self.seen["losses"] += [sample_of(loss) / self.loss_scale for loss in losses]
            self.seen["gradients"], self.seen["gradient-norms"] = [], []
            for name, weight in self.weights.items():
                if weight.requires_grad:
                    gradient = None if weight.grad is None else corner(weight.grad, self.shapes[name])
                    values = torch.zeros(1) if gradient is None else gradient.float() / self.loss_scale
                    self.seen["gradients"].append(sample_of(values))
                    self.seen["gradient-norms"].append(sample_of(values.norm()))

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not self.is_noting or self.noted:
            return call(*args, **kwargs)
        self.model = model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
        self.noted = NotedCall([self.model], args, kwargs)
        self.seen["inputs"] = [sample_of(x) for x in internals.tensors_in((args, kwargs))[:1]]
        result = call(*args, **kwargs)
        self.noted.watch(result)
        self.seen["outputs"] = [sample_of(x) for x in internals.tensors_in(result)[:MOST_OUTPUTS]]
        return result

    def take_weights(self, path: str) -> None:
        """By their names, or in their order where the edit has renamed them. A buffer may have come or gone."""
        self.before = torch.load(path, weights_only=True, mmap=True)
        own, trained = named_tensors(), self.before["trained"]
        renamed = [name for name, tensor in own.items() if tensor.requires_grad and name not in trained]
        missing = [name for name in trained if name not in own]
        if len(renamed) != len(missing):
            raise Incomparable(f"only one of the two trains a weight {(missing or renamed)[0]}")
        own.update({old: own[new] for old, new in zip(missing, renamed)})
        for name, values in self.before["weights"].items():
            target = corner(own[name], values.shape) if name in own else None
            if target is not None:
                target.data.copy_(values)
                self.weights[name], self.shapes[name] = own[name], values.shape
            elif name in trained:
                raise Incomparable(f"the weight {name} has another shape")

    def own_errors(self, loss: float | None) -> dict[str, dict[str, Any]]:
        """How far the unedited model is from itself in higher precision, by quantity."""
        noted, model = self.noted, self.model
        if noted is None or model is None or internals.is_sharded(model):
            return {}

        def call(args: Any, kwargs: Any) -> Any:
            return model(*args, **kwargs)

        plain = noted.repeat(call)
        try:
            with internals.uncompiled():
                wide = [noted.repeat(call, within=in_high_precision([model], each)) for each in (0, ROUNDING)]
        except Exception:
            return {}
        return {str(each["quantity"]): each for each in compared(plain, [plain, *wide], loss)}

    def one_step(self, rank: int, stop_counting: Callable[[], None]) -> Generator[None, None, list[dict[str, object]]]:
        self.while_building.close()
        path = os.path.join(self.folder, f"step-{rank}.pt")
        if self.is_edited:
            self.take_weights(path)
        else:
            self.weights = named_tensors()
            self.shapes = {name: internals.local_part(x).shape for name, x in self.weights.items()}
        start = {name: internals.local_part(x.detach()).to("cpu", copy=True) for name, x in self.weights.items()}
        seed_everything(rank)
        self.is_noting = True
        yield
        self.is_noting = False
        stop_counting()
        trained = [name for name, weight in self.weights.items() if weight.requires_grad]
        if self.seen["losses"]:
            # Adam's first steps follow the sign of each gradient, which a rounding may flip. Their sizes are steady.
            moves = (internals.local_part(self.weights[name].detach()).cpu().float() - start[name] for name in trained)
            self.seen["updates"] = [sample_of(move.norm()) for move in moves]
        if self.is_edited:
            return self.errors()
        own = self.own_errors(abs(self.seen["losses"][0].item()) * self.loss_scale if self.seen["losses"] else None)
        torch.save({"weights": start, "trained": trained, "seen": self.seen, "own": own}, path)
        return []

    def errors(self) -> list[dict[str, object]]:
        before, own = self.before["seen"], self.before["own"]
        if before["inputs"] and self.seen["inputs"]:
            difference: Any = errors_of("inputs", before["inputs"], self.seen["inputs"], None)["fromPlain"]
            if difference is None or difference > 2 * ROUNDING:
                raise Incomparable("the two give their model different batches, even from the same seed")
        quantities = ["losses", "gradients", "gradient-norms", "updates"] if before["losses"] else ["outputs"]
        if not all(each[quantities[0]] for each in (before, self.seen)):
            raise Incomparable("a step shows no loss or output in Python, as when it is a CUDA graph's replay")
        known = ("ownError", "roundingError")
        return [
            {**errors_of(name, before[name], self.seen[name], None), **{x: own.get(name, {}).get(x) for x in known}}
            for name in quantities
        ]
