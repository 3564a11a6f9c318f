"""What a script's first steps show of its models and loaders. The changes' descriptors decide from these facts."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader

from . import internals
from .devices import generators
from .functions import FunctionFinder
from .patches import Patches

# The functions on the stack are noted in so many steps. Holding their frames any longer would hold their tensors.
STEPS_WITH_STACKS = 3
FEWEST_VOCABULARY_WORDS = 1024
LEAST_SHARE_OF_STEPS = 1 / 3
FUSABLE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
CONTAINERS = (torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ModuleDict)


def repeated_blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The outermost modules that have parts, and that stand in a row with others of their class and size."""
    children = list(model.children())
    kinds = [(type(child), *(weight.shape for weight in child.parameters())) for child in children]
    counts = Counter(kinds)

    def is_block(child: torch.nn.Module, kind: tuple[object, ...]) -> bool:
        has_parts = len(kind) > 1 and next(child.children(), None) is not None and not isinstance(child, CONTAINERS)
        return isinstance(model, CONTAINERS) and has_parts and counts[kind] > 1

    found = ([child] if is_block(child, kind) else repeated_blocks(child) for child, kind in zip(children, kinds))
    return [block for blocks in found for block in blocks]


class Survey:
    def __init__(self, patches: Patches) -> None:
        self.has_loader = self.has_workers = False
        patches.wrap(DataLoader, internals.LOADER_STARTED, self.loader_started)
        patches.wrap(internals.fetcher_class(), "fetch", self.fetch)
        self.restart()

    def restart(self) -> None:
        self.steps, self.calls_in_step, self.fetch_s = -1, 0, 0.0
        self.models: dict[int, tuple[torch.nn.Module, dict[str, Any]]] = {}
        self.steps_called: dict[int, set[int]] = {}
        self.shapes: dict[tuple[int, int], set[object]] = {}
        self.draws = self.takes_mask = self.generates = False
        self.function_finder: FunctionFinder | None = FunctionFinder()
        self.functions: dict[str, object] = {"forwardFunction": None, "stepFunction": None, "keepsCopies": False}

    def boundary(self) -> None:
        self.steps, self.calls_in_step = self.steps + 1, 0
        if self.function_finder and self.steps == STEPS_WITH_STACKS:
            self.functions, self.function_finder = self.function_finder.found(STEPS_WITH_STACKS), None

    def backward(self) -> None:
        if self.function_finder:
            self.function_finder.backward()

    def loader_started(self, plain: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        self.has_loader = True
        self.has_workers |= loader.num_workers > 0
        return plain(loader)

    def fetch(self, plain: Callable[..., Any], fetcher: object, indexes: object) -> Any:
        started = time.perf_counter()
        batch = plain(fetcher, indexes)
        self.fetch_s += time.perf_counter() - started
        return batch

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        inner = model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
        how = {"name": type(inner).__name__, "withGradients": torch.is_grad_enabled(), "training": inner.training}
        self.generates |= kwargs.get("past_key_values") is not None and hasattr(inner, "generate")
        _, known = self.models.get(id(inner), (inner, how))
        # A model that is called in both ways is trained, and the calls without gradients are evaluations.
        if self.steps < 0 or known["withGradients"] > how["withGradients"]:
            return call(*args, **kwargs)
        self.models[id(inner)] = inner, how
        self.steps_called.setdefault(id(inner), set()).add(self.steps)
        self.calls_in_step += 1
        shapes = tuple(tensor.shape for tensor in internals.tensors_in((args, kwargs)))
        self.shapes.setdefault((id(inner), self.calls_in_step), set()).add(shapes)
        self.takes_mask |= "attention_mask" in kwargs and "input_ids" in kwargs
        if self.function_finder:
            self.function_finder.model_called()
        before = [generator.get_state() for generator in generators()]
        result = call(*args, **kwargs)
        self.draws |= not all(map(torch.equal, before, (generator.get_state() for generator in generators())))
        return result

    @property
    def shapes_vary(self) -> bool:
        return any(len(seen) > 2 for seen in self.shapes.values())

    def models_of_a_step(self) -> list[tuple[torch.nn.Module, dict[str, Any]]]:
        """Beside a model that trains, one that runs seldom and without gradients is evaluated, as an average is."""
        trains = any(how["withGradients"] for _, how in self.models.values())
        fewest = max(2, self.steps * LEAST_SHARE_OF_STEPS) if trains and self.steps > 2 else 0
        regular = {key for key, steps in self.steps_called.items() if len(steps) >= fewest}
        return [(model, how) for key, (model, how) in self.models.items() if how["withGradients"] or key in regular]

    def facts(self, source: object, warm_s: float) -> dict[str, object]:
        described = self.models_of_a_step()
        models = [model for model, _ in described]
        blocks = Counter(type(block).__name__ for model in models for block in repeated_blocks(model))
        widths = (m.out_features for model in models for m in model.modules() if isinstance(m, torch.nn.Linear))
        return {
            "models": [how for _, how in described],
            **self.functions,
            "blocks": [{"name": name, "count": count} for name, count in blocks.items()],
            "hasOddVocabulary": any(width >= FEWEST_VOCABULARY_WORDS and width % 8 for width in widths),
            "hasPlainOptimizer": type(source) in FUSABLE and not getattr(source, "defaults", {}).get("fused"),
            "isRecurrent": any(isinstance(m, torch.nn.RNNBase) for model in models for m in model.modules()),
            "isSharded": any(map(internals.is_sharded, models)),
            "isCompiled": internals.compilations() > 0,
            "drawsRandomly": self.draws,
            "generates": self.generates,
            "takesMask": self.takes_mask,
            "shapesVary": self.shapes_vary,
            "hasLoader": self.has_loader,
            "loadingShare": min(1, self.fetch_s / warm_s),
        }
