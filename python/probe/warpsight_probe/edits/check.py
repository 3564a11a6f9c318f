"""Takes a script through a few rounds, without dropout. The unedited one leaves a record, which the edited one reads.

A round lasts until every trained weight has been updated, which is usually one step.

1. Uncompiled, to hear each dropout. Until now all gradients are set to zero, so both optimisers start alike.
2. With the unedited script's weights, halved, and gradients of zero. What moves is a decay or a moving average.
3. With the same made-up gradients in both, to compare the updates.
4. With the script's own gradients, to compare those and the losses. Weights that began as zeros now hide nothing.
5. With huge gradients, to see how they are clipped.

A script that does not train has only the fourth and the first.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch

from .. import internals
from ..checker import compared
from ..devices import is_capturing
from ..dropout import turn_dropout_off
from ..exact import in_high_precision
from ..passes import MOST_OUTPUTS, NotedCall, outputs_in, seed_everything
from ..patches import Patches
from .comparison import Comparison
from .record import ROUNDING, Incomparable, Record, Samples
from .seeds import seed_data, seed_initialisations
from .tensors import (
    Held,
    LooseCopies,
    all_weights,
    held_tensors,
    is_readable,
    label_of,
    number_modules,
    numbered,
    optimized_weights,
    renamed,
    sampled,
    values_of,
)
from .updates import give_gradient, moves_between, note_clipped, note_settings, watch_updates

Round = Generator[None, None, None]
MOST_STEPS_IN_ROUND = 8
MOST_REPEATED_MODELS = 8
USUAL_GRADIENT = 0.01
HUGE_GRADIENT = 100.0


class EditCheck:
    def __init__(self, patches: Patches, folder: str, is_edited: bool, trains: bool) -> None:
        self.folder, self.is_edited, self.trains = folder, is_edited, trains
        self.record, self.before = Record(), Record()
        self.held: dict[str, Held] = {}
        self.trained: dict[str, Held] = {}
        # These are keyed by the id of a weight. `initial` keeps each one alive.
        self.names: dict[int, str] = {}
        self.initial: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.trainable: set[int] = set()
        self.awaited: set[int] = set()
        self.updated: set[int] = set()
        self.idle: set[int] = set()

        self.called: dict[int, torch.nn.Module] = {}
        self.noted: dict[int, NotedCall] = {}
        self.dropouts: dict[str, list[int]] | None = None
        self.is_noting = False
        self.loss_scale, self.passes = 1.0, 0
        self.after_backward: Callable[[Any], None] = self.clear_gradients
        self.before_update: Callable[[Any], None] | None = None

        self.while_building = patches.enter_context(Patches())
        seed_initialisations(self.while_building)
        number_modules(self.while_building)
        seed_data(patches)
        turn_dropout_off(self.dropout_called)
        internals.draw_as_uncompiled()
        patches.wrap(torch.autograd, "backward", torch.compiler.disable(self.backward))
        patches.wrap(torch.amp.GradScaler, "scale", self.scale)
        watch_updates(patches, self.update_begins)
        # A step may end inside a compiled function, whose rest would stay compiled. So this starts before it does.
        self.uncompiled = patches.enter_context(contextlib.ExitStack())
        if trains:
            self.uncompiled.enter_context(internals.never_compiled())

    def scale(self, plain: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        self.loss_scale = scaler.get_scale()
        return plain(scaler, outputs)

    def backward(self, plain: Callable[..., None], roots: Any, *args: Any, **kwargs: Any) -> None:
        # A checkpointed block may start a pass of its own within the script's.
        is_inner = internals.is_in_backward()
        plain(roots, *args, **kwargs)
        if not (is_inner or is_capturing()):
            self.passes += 1
            self.after_backward(roots)

    def update_begins(self, optimizer: Any) -> None:
        self.updated.update(id(weight) for group in optimizer.param_groups for weight in group["params"])
        if self.before_update and not is_capturing():
            self.before_update(optimizer)

    def dropout_called(self, kind: str, rate: float, values: int) -> None:
        if self.dropouts is not None and not internals.is_in_backward():
            calls, total = self.dropouts.get(key := f"{kind} of {rate:g}", (0, 0))
            self.dropouts[key] = [calls + 1, total + values]

    def outermost_call(self, model: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.is_noting or self.dropouts is not None:
            self.called.setdefault(id(model), model)
        if not self.is_noting:
            return call(*args, **kwargs)
        name, noted = self.names.get(id(next(model.parameters())), label_of(model)), None
        if not self.record.outputs:
            self.record.inputs = list(map(sampled, internals.tensors_in((args, kwargs))[:1]))
        earlier = self.noted.get(id(model))
        is_wanted = len(self.noted) < MOST_REPEATED_MODELS if earlier is None else not earlier.has_gradients
        if is_wanted and not self.is_edited:
            inner = model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
            noted = self.noted[id(model)] = NotedCall([inner], args, kwargs)
        result = call(*args, **kwargs)
        if noted:
            noted.watch(result)
        outputs = [x for x in outputs_in(result) if x.numel()][:MOST_OUTPUTS]
        self.record.outputs.setdefault(name, []).extend(map(sampled, outputs))
        return result

    def note_initial_weights(self) -> None:
        for weight in all_weights():
            if id(weight) not in self.initial:
                self.initial[id(weight)] = weight, sampled(weight)
        self.note_trainable()

    def note_trainable(self) -> None:
        """A script with two models may freeze each while the other learns."""
        self.trainable.update(key for key, (weight, _) in self.initial.items() if weight.requires_grad)

    def clear_gradients(self, _: Any) -> None:
        if not self.initial:
            self.note_initial_weights()
        self.note_trainable()
        with torch.no_grad():
            for weight, _sample in self.initial.values():
                if weight.grad is not None:
                    weight.grad.mul_(0)  # An overflow stays one, for the loss's scale to adapt to.

    def with_gradients(self) -> Iterator[tuple[str, Held]]:
        return ((name, held) for name, held in self.held.items() if held.is_weight and held.get().grad is not None)

    def give_gradients(self, size: float) -> None:
        for name, held in self.with_gradients():
            give_gradient(name, held, size * self.loss_scale)

    def round(self, rank: int) -> Round:
        seed_everything(rank)
        self.updated, self.passes = set(), 0
        for _ in range(MOST_STEPS_IN_ROUND):
            yield
            if self.awaited <= self.updated:
                return
        self.idle |= self.awaited - self.updated
        self.awaited -= self.idle

    def hear_dropout(self, rank: int) -> Round:
        replays = []

        def replay(plain: Callable[..., None], graph: object) -> None:
            replays.append(graph)
            plain(graph)

        def module_called(module: torch.nn.Module, _: Any) -> None:
            if module.training and (rate := vars(module).get("dropout_turned_off")):
                for _layer in range(getattr(module, "num_layers", 2) - 1):
                    self.dropout_called("dropout", rate, 0)

        with self.uncompiled, Patches() as patches:
            self.uncompiled.enter_context(internals.never_compiled())
            patches.wrap(torch.cuda.CUDAGraph, "replay", replay)
            patches.callback(torch.nn.modules.module.register_module_forward_pre_hook(module_called).remove)
            self.dropouts = {}
            yield from self.round(rank)
            self.record.dropouts, self.dropouts = None if replays else self.dropouts, None

    def find_weights(self) -> None:
        """Names them, and takes the unedited script's values for those that are trained."""
        record, before = self.record, self.before
        self.note_initial_weights()
        self.held = renamed(held_tensors(), before.shapes)
        weights = {name: held for name, held in self.held.items() if held.is_weight}
        self.names = {id(held.get()): name for name, held in weights.items()}
        optimized = set(map(id, optimized_weights())).intersection(self.names) if self.trains else None
        trained = self.trainable.intersection(optimized or self.names)
        if self.is_edited and not self.trains:
            trained = {id(weights[name].get()) for name in before.weights if name in weights}
        self.trained = {name: held for name, held in weights.items() if id(held.get()) in trained}
        if self.is_edited and (unmatched := sorted(self.trained.keys() ^ before.weights.keys())):
            raise Incomparable(f"only one of the two {'trains' if self.trains else 'has'} the weight {unmatched[0]}")
        for name, shape in before.shapes.items():
            if name in self.held and self.held[name].can_hold(shape):
                record.padded += [name] * (self.held[name].shape != shape)
                self.held[name].shape = shape
            elif name in self.trained:
                raise Incomparable(f"the weight {name} has another shape")
        record.shapes = {name: held.shape for name, held in self.held.items()}
        record.initial = {name: self.initial[id(held.get())][1] for name, held in self.trained.items()}
        record.weights = before.weights if self.is_edited else self.copy_of_weights()
        self.set_weights(record.weights)

    def copy_of_weights(self) -> Samples:
        return {name: values_of(held.get()).to("cpu", copy=True) for name, held in self.trained.items()}

    def set_weights(self, weights: Samples, factor: float = 1) -> None:
        for name, values in weights.items():
            self.held[name].part(self.held[name].get()).data.copy_(values).mul_(factor)

    def samples(self) -> Samples:
        now = ((name, held, held.get()) for name, held in self.held.items())
        return {name: sampled(held.part(x)) if is_readable(x) else torch.zeros(1) for name, held, x in now}

    def try_updates(self, rank: int) -> Round:
        record = self.record
        self.before_update = lambda optimizer: note_settings(record, optimizer, self.names)
        copies = LooseCopies(self.trained, self.held.values())
        # A moving average would otherwise lie so near its weight that it moved by less than a rounding.
        self.set_weights(record.weights, 0.5)
        start = self.samples()
        multiples = copies.multiples()
        yield from self.round(rank)
        record.followed = {name: now - multiples[name] for name, now in copies.multiples().items() if name in multiples}
        record.moves.append(moves_between(start, self.samples()))

        self.set_weights(record.weights)
        start = self.samples()
        record.roundings = {name: 2.0**-22 * float(x.nan_to_num(0, 0, 0).norm()) for name, x in start.items()}
        self.after_backward = lambda _: self.give_gradients(USUAL_GRADIENT)
        yield from self.round(rank)
        record.moves.append(moves_between(start, self.samples()))

    def note_numbers(self, rank: int) -> Round:
        """A weight's gradient counts as its optimiser first finds it, whatever another model's pass adds later."""
        record = self.record

        def note(roots: Any) -> None:
            losses = (root for root in internals.tensors_in(roots) if root.numel() == 1)
            record.losses += [sampled(loss) / self.loss_scale for loss in losses]
            for name, held in self.with_gradients():
                if name in self.trained and id(held.get()) not in self.updated:
                    gradient = held.part(held.get().grad)
                    record.gradients[name] = sampled(gradient) / self.loss_scale
                    record.gradient_norms[name] = sampled(gradient.abs().float().norm()) / self.loss_scale

        self.after_backward, self.before_update, self.is_noting = note, None, True
        yield from self.round(rank)
        self.is_noting = False

    def try_clipping(self, rank: int) -> Round:
        usual_passes, start = self.passes, self.samples()
        # A script may skip a step whose gradients are huge, and must not do so for ever.
        self.after_backward = lambda _: self.give_gradients(
            HUGE_GRADIENT if self.passes <= usual_passes else USUAL_GRADIENT
        )
        self.before_update = lambda optimizer: note_clipped(self.record, optimizer, self.names)
        yield from self.round(rank)
        for name, move in moves_between(start, self.samples()).items():
            if name in self.trained and name not in self.record.optimizers:
                self.record.clipped[name] = move.norm()[None]

    def name_models(self) -> None:
        """The script may call the parts of one module in turn, as it would two models."""
        labels: Counter[str] = Counter()
        for key, model in self.called.items():
            ids = {id(each) for each in (*model.parameters(), *model.buffers())}
            names = [name for name, held in self.held.items() if id(held.get()) in ids]
            label = numbered(label_of(model), labels)
            self.record.models.update({name: label for name in names if name not in self.record.models})
            if key in self.noted:
                self.record.own_errors[label] = self.own_errors(self.noted[key])
        taken = set(self.record.models.values())
        for name, held in self.held.items():
            self.record.models.setdefault(name, f"{held.model} (not called)" if held.model in taken else held.model)

    def own_errors(self, noted: NotedCall) -> dict[str, dict[str, Any]]:
        """How far an unedited model is from itself in higher precision, by quantity."""
        model, losses = noted.models[0], self.record.losses
        if internals.is_sharded(model):
            return {}

        def call(args: Any, kwargs: Any) -> Any:
            return model(*args, **kwargs)

        try:
            with internals.uncompiled():
                plain = noted.repeat(call)
                wide = [noted.repeat(call, within=in_high_precision([model], each)) for each in (0, ROUNDING)]
        except Exception:
            return {}
        loss = max((abs(each.item()) * self.loss_scale for each in losses), default=None)
        return {str(each["quantity"]): each for each in compared(plain, [plain, *wide], loss)}

    def rounds(self, rank: int, stop_counting: Callable[[], None]) -> Generator[None, None, dict[str, object]]:
        """Starts at the end of the first step, and is resumed at the end of each. Gives the edited run's findings."""
        self.while_building.close()
        path = os.path.join(self.folder, f"record-{rank}.pt")
        self.record, self.is_noting, self.idle = Record(), False, set()
        self.after_backward, self.before_update = self.clear_gradients, None
        if self.is_edited:
            self.before = Record(**torch.load(path, weights_only=True, mmap=True))
        if self.trains:
            self.note_initial_weights()
            self.awaited = set(map(id, optimized_weights()))
            yield from self.hear_dropout(rank)
            self.find_weights()
            yield from self.try_updates(rank)
            weights = {} if self.is_edited else self.copy_of_weights()
            yield from self.note_numbers(rank)
            yield from self.try_clipping(rank)
            self.set_weights(weights)
            self.record.idle = [name for name, held in self.trained.items() if id(held.get()) in self.idle]
        else:
            self.find_weights()
            yield from self.note_numbers(rank)
            yield from self.hear_dropout(rank)
        stop_counting()
        if self.is_edited:
            return Comparison(self.before, self.record, self.trains).findings()
        self.after_backward = lambda _: None
        self.name_models()
        torch.save(vars(self.record), path)
        return {}
