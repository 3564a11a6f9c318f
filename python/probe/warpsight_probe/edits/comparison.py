"""Measures how far the edited script's record is from the unedited one's. src/trial/numbers.ts sets the limits."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

import torch

from ..errors import error_of, errors_of
from .record import ROUNDING, Incomparable, Record

# A learning rate may have become an fp32 tensor.
SETTING_TOLERANCE = 1e-5
# A copy that follows its weight by less has only been rounded.
LEAST_FOLLOWED = 1e-6


def is_other_distribution(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Zeros may be padding, and are left out."""
    first, second = first[first != 0], second[second != 0]
    if not (len(first) and len(second)):
        return len(first) != len(second)
    spreads = [float(each.std(correction=0)) for each in (first, second)]
    limit = max(0.1, 4 / math.sqrt(min(len(first), len(second)))) * max(spreads)
    return abs(spreads[0] - spreads[1]) > limit or abs(float(first.mean() - second.mean())) > 2 * limit


def setting_text(values: list[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)


def dropout_text(dropouts: dict[str, list[int]]) -> str:
    calls = (f"{kind} {'once' if count == 1 else f'{count} times'}" for kind, (count, _) in sorted(dropouts.items()))
    return " and ".join(calls) or "no dropout"


class Comparison:
    def __init__(self, before: Record, after: Record, trains: bool) -> None:
        self.before, self.after, self.trains = before, after, trains
        self.errors: list[dict[str, object]] = []
        self.differences: list[str] = []
        self.obstacles: list[str] = []
        self.unchecked: list[str] = []

    def findings(self) -> dict[str, object]:
        self.compare_initial_weights()
        self.compare_dropout()
        if self.trains:
            self.compare_settings()
            self.compare_updates()
            self.compare_other_state()
        try:
            self.require_same_batch()
            self.compare_outputs()
            if self.trains:
                self.compare_gradients()
        except Incomparable as cause:
            self.obstacles.insert(0, str(cause))
            # A buffer follows the batch, and its moves then say nothing either.
            self.errors = []
        edit = {"differences": self.differences[:1], "obstacles": self.obstacles[:1], "unchecked": self.unchecked}
        return {"errors": self.errors, "edit": edit}

    def by_model(self, names: Iterable[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(self.before.models[name], []).append(name)
        return groups

    def add(self, quantity: str, model: str | None, before: list[torch.Tensor], after: list[torch.Tensor]) -> None:
        """Where no model is named, any of them may magnify a rounding."""
        owns = [each.get(quantity, {}) for label, each in self.before.own_errors.items() if model in (None, label)]
        known = {
            key: max((own[key] for own in owns if own.get(key) is not None), default=None)
            for key in ("ownError", "roundingError")
        }
        self.errors.append({**errors_of(quantity, before, after, None), **known, "subject": model and f"in {model}"})

    def add_moves(self, subject: str, before: list[torch.Tensor], after: list[torch.Tensor], floor: float = 0) -> None:
        """Up to `floor`, a difference is rounding. A move that only the edited script makes differs by 100%."""
        wanted, found = (torch.cat([x.double() for x in each]) for each in (before, after))
        error = max(0, float((found - wanted).norm()) - floor)
        size = float(wanted.norm())
        difference = error and error / (size if size > floor else max(error, float(found.norm())))
        known = {"fromPlain": difference if math.isfinite(difference) else None, "subject": subject}
        self.errors.append({**errors_of("updates", None, None, None), **known})

    def compare_initial_weights(self) -> None:
        for name, before in self.before.initial.items():
            after, is_padded = self.after.initial[name], name in self.after.padded
            error = None if is_padded else error_of([after], [before])
            if error is not None and error <= 2 * ROUNDING:
                continue
            if is_other_distribution(before, after):
                self.differences.append(f"the weight {name} is initialised differently")
            elif not is_padded:
                self.obstacles.append(f"the weight {name} starts from other values, as with another seed or checkpoint")

    def compare_dropout(self) -> None:
        """Fused attention may make fewer calls for the same values, and padding adds values to the same calls."""
        before, after = self.before.dropouts, self.after.dropouts
        if before is None or after is None:
            self.unchecked.append("dropout within CUDA graphs")
            if before or after:
                self.obstacles.append("a CUDA graph's replay hides the rates of dropout")
        elif before.keys() != after.keys() or not all(
            calls == after[kind][0] or 0 < values == after[kind][1] for kind, (calls, values) in before.items()
        ):
            self.differences.append(f"a step had {dropout_text(before)}, and now has {dropout_text(after)}")
        elif before:
            self.unchecked.append("where in the models dropout is applied")

    def compare_settings(self) -> None:
        before, after = self.before, self.after
        if idle := self.by_model({*before.idle, *after.idle}):
            self.obstacles.append(f"{min(idle)} is updated too seldom in the first steps")
        for name in before.weights:
            kinds = [each.optimizers.get(name) for each in (before, after)]
            if kinds[0] != kinds[1] or not kinds[0]:
                self.unchecked.append("a small change to an update that is written by hand or of another class")
            for old, new in zip(before.settings.get(name, ()), after.settings.get(name, ())):
                for key in (key for key in old if len(old[key]) == len(new.get(key, ()))):
                    if not all(math.isclose(*pair, rel_tol=SETTING_TOLERANCE) for pair in zip(old[key], new[key])):
                        values = f"was {setting_text(old[key])}, and is now {setting_text(new[key])}"
                        self.differences.append(f"the optimiser's `{key}` for {name} {values}")

    def floor(self, names: list[str]) -> float:
        return math.hypot(*(self.before.roundings[name] for name in names))

    def compare_updates(self) -> None:
        before, after, cases = self.before, self.after, ("from gradients of zero", "from the same gradients")
        for model, names in self.by_model(before.weights).items():
            for case, *moves in zip(cases, before.moves, after.moves):
                old, new = ([each[name] for name in names] for each in moves)
                self.add_moves(f"in {model}, {case}", old, new, self.floor(names))
            if clipped := [name for name in names if name in before.clipped and name in after.clipped]:
                old, new = ([each.clipped[name] for name in clipped] for each in (before, after))
                self.add_moves(f"in {model}, where gradients are large enough to be clipped", old, new)

    def compare_other_state(self) -> None:
        """Moving averages, running statistics and counters. Only the sizes of their moves are safe from rounding."""
        before, after = self.before, self.after
        groups: dict[str, list[str]] = {}
        for name in before.shapes:
            if name in after.shapes and name not in before.weights:
                leaf = name.split(" #")[0].rpartition(".")[2]
                groups.setdefault(f"in each `{leaf}` of {before.models[name]}", []).append(name)
            elif name not in after.shapes and any(moves[name].any() for moves in before.moves):
                self.obstacles.append(f"only the unedited script has {name}, which its steps update")
        for subject, names in groups.items():
            for moves in zip(before.moves, after.moves):
                old, new = ([each[name].norm()[None] for name in names] for each in moves)
                self.add_moves(subject, old, new, self.floor(names))
        if names := [name for name, share in before.followed.items() if abs(share) > LEAST_FOLLOWED]:
            shares = (statistics.median(each.followed.get(name, 0) for name in names) for each in (before, after))
            old, new = ([torch.tensor([share])] for share in shares)
            self.add_moves("in the copies of the weights that no module holds", old, new, LEAST_FOLLOWED / 4)

    def require_same_batch(self) -> None:
        before, after = self.before, self.after
        if before.inputs and after.inputs:
            difference = error_of(after.inputs, before.inputs)
            if difference is None or difference > 2 * ROUNDING:
                raise Incomparable("the two give their model different batches, even from the same seed")
        if not all(each.losses if self.trains else any(each.outputs.values()) for each in (before, after)):
            raise Incomparable("a step shows no loss or output in Python, as when it is a CUDA graph's replay")

    def compare_outputs(self) -> None:
        """A trained model is judged by its gradients, since an edit may move its last op into the loss."""
        trained = self.by_model(self.before.weights) if self.trains else {}
        for name, before in self.before.outputs.items():
            model, after = self.before.models.get(name, name), self.after.outputs.get(name, [])
            if model in trained:
                continue
            if before and [x.shape for x in before] == [x.shape for x in after]:
                for old, new in zip(before, after):
                    self.add("outputs", model, [old], [new])
            elif self.trains:
                self.unchecked.append(f"the outputs of {model}, but for their effect on the loss")
            else:
                self.obstacles.append(f"{model} does not show outputs of the same sizes in both")

    def compare_gradients(self) -> None:
        before, after = self.before, self.after
        # An edit may add two losses up, to make one backward pass of them.
        is_merged = len(before.losses) != len(after.losses)
        old, new = ([torch.cat(each.losses).sum()[None]] if is_merged else each.losses for each in (before, after))
        self.add("losses", None, old, new)
        groups = self.by_model(name for name in before.weights if name in before.gradients or name in after.gradients)
        if not groups:
            self.obstacles.append("no weight shows its gradient in Python")
        for model, names in groups.items():
            for quantity, pair in (
                ("gradients", (before.gradients, after.gradients)),
                ("gradient-norms", (before.gradient_norms, after.gradient_norms)),
            ):
                zeros = {name: torch.zeros_like(pair[name not in pair[0]][name]) for name in names}
                old, new = ([each.get(name, zeros[name]) for name in names] for each in pair)
                self.add(quantity, model, old, new)
