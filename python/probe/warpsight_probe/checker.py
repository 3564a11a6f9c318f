"""Checks the changes of a trial against the script's own code, in one process, on one step's weights and inputs."""

from __future__ import annotations

import contextlib
import statistics
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from . import internals
from .devices import is_distributed
from .errors import error_of, errors_of
from .exact import in_high_precision
from .measure import Stage
from .passes import NotedCall, Observation

if TYPE_CHECKING:
    from changes.change import Change
    from changes.sites import Site

# A new shape runs once as it is, is then captured, and is then replayed.
CHANGED_PASSES = 3
# A new kind of call is first traced and watched as well.
MOST_CHANGED_PASSES = 7
DRAWS = 5
# Beside a step's first call, so many before the latest are kept until one of them gets gradients.
LATEST_CALLS = 3
# Past this, the pass in higher precision has computed something else, as with a kernel that knows only one type.
MOST_OWN_ERROR = 0.5
NOISE_SHARE = 0.01
LOST_FACTOR = 10


def has_lost_a_gradient(plain: Observation, changed: Observation, exact: Observation) -> bool:
    """One weight's among hundreds hardly shows in their sum. A gradient that is only rounding noise may shrink."""
    norms = [[float(norm.sum()) for norm in each.gradient_norms] for each in (plain, changed, exact)]
    least = NOISE_SHARE * max(norms[0])
    return any(min(own, true) > max(least, LOST_FACTOR * new) for own, new, true in zip(*norms))


def compared(plain: Observation, others: list[Observation | None], loss: float | None) -> list[dict[str, object]]:
    """`others` are the changed pass, the exact one, and the exact one with rounded weights."""

    def quantity(name: str, values_of: Any) -> dict[str, object]:
        return errors_of(name, *(values_of(each) if each else None for each in (plain, *others)))

    found = []
    for place in range(len(plain.outputs)):
        found.append(quantity("outputs", lambda each, place=place: each.outputs[place : place + 1]))
    if plain.loss_term is not None and loss:
        found.append(quantity("losses", lambda each: [loss + each.loss_term - plain.loss_term]))
    if any(gradient.numel() for gradient in plain.gradients):
        found.append(quantity("gradients", lambda each: each.gradients))
        norms = quantity("gradient-norms", lambda each: each.gradient_norms)
        is_lost = others[0] is not None and has_lost_a_gradient(plain, others[0], others[1] or plain)
        found.append({**norms, "fromPlain": None, "fromExact": None} if is_lost else norms)
    return found


def spread_of(passes: list[Observation]) -> list[float]:
    """For each output and gradient, how far it moves from draw to draw."""
    columns = zip(*([*each.outputs, *each.gradients] for each in passes))
    return [torch.stack(column).nan_to_num(0, 0, 0).var(0).sum().sqrt().item() for column in columns if len(column[0])]


class Checker:
    def __init__(self, package: str, between_passes: Callable[[], None] = lambda: None) -> None:
        """`package` is the name under which speedups.py has imported python/changes."""
        self.between_passes = between_passes
        self.runtime: Any = sys.modules[f"{package}.change"]
        self.changes: list[Change] = self.runtime.installed
        self.noted: dict[Site, list[NotedCall]] | None = None
        self.loss: float | None = None
        self.errors: list[dict[str, object]] = []
        self.checked: set[Change] = {change for change in self.changes if change.checks_itself}

    def call(self, site: Site, args: Any, kwargs: Any) -> Any:
        if self.noted is None or site.holds_step:
            return site.run(args, kwargs)
        calls = self.noted.setdefault(site, [])
        if calls and (not site.with_gradients or any(each.output_gradients for each in calls)):
            return site.run(args, kwargs)
        del calls[1:-LATEST_CALLS]
        calls.append(NotedCall(site.models, args, kwargs))
        result = site.run(args, kwargs)
        calls[-1].watch(result)
        return result

    def take_calls(self) -> dict[Site, NotedCall]:
        """For each site, one that the loss was made of. An agent may act many times before it learns."""
        noted, self.noted = self.noted or {}, None
        return {site: max(calls, key=lambda each: bool(each.output_gradients)) for site, calls in noted.items()}

    def find_culprits(self, site: Site, args: Any, kwargs: Any) -> list[Change]:
        """Repeats a call that has failed, with one change off at a time. Those that compile stay off, to save time."""
        # Ranks that repeat a pass unevenly would wait for each other.
        if is_distributed() or site.changed is None:
            return []
        compilers = [change for change in self.changes if change.is_on and change.uses_dynamo]
        others = [[change] for change in site.changes if change.is_on and not change.uses_dynamo]
        for suspects in filter(None, (compilers, *others)):
            with contextlib.suppress(Exception), self.runtime.switched_off([*compilers, *suspects]), site.busy():
                site.changed(*args, **kwargs)
                return suspects
        return []

    def backward(self, roots: Any) -> None:
        if self.noted:
            losses = [abs(root.item()) for root in internals.tensors_in(roots) if root.numel() == 1]
            self.loss = max([self.loss or 0, *losses])

    def note_a_step(self) -> Stage:
        """A graph of the whole step would hide the calls within it."""
        self.noted, self.runtime.Change.is_checked = {}, True
        with self.runtime.switched_off(each for each in self.changes if each.replays and not each.acts_in_sites):
            yield

    def changed_pass(self, site: Site, noted: NotedCall) -> Observation:
        """Repeats the call until it is a replay. Ranks make the same number of passes, or they would deadlock."""
        graphs = [change for change in site.changes if change.replays and change.is_on and change.uses]
        for count in range(1, MOST_CHANGED_PASSES + 1):
            self.between_passes()
            uses = [change.uses for change in graphs]
            found = noted.repeat(site.run)
            is_replay = all(change.uses > earlier for change, earlier in zip(graphs, uses))
            if count >= CHANGED_PASSES and (is_replay or is_distributed()):
                break
        return found

    def plain_pass(self, site: Site, noted: NotedCall, seed: int = 0, within: Any = None) -> Observation:
        self.between_passes()
        with self.runtime.switched_off(self.changes), site.busy():
            return noted.repeat(lambda args, kwargs: site.plain(*args, **kwargs), seed, within)

    def exact_pass(self, site: Site, noted: NotedCall, rounding: float = 0) -> Observation | None:
        # The ranks of a sharded model gather its weights in their own type, and must not part ways at an error.
        if any(map(internals.is_sharded, site.models)):
            return None
        try:
            with internals.uncompiled():
                return self.plain_pass(site, noted, within=in_high_precision(site.models, rounding))
        except Exception:
            print("warpsight: no pass in higher precision, so the script's own is the yardstick", file=sys.stderr)
            traceback.print_exc()
            return None

    def check_numbers(self) -> None:
        calls = self.take_calls()
        for change in self.changes:
            for each in change.compare() if change.is_on else ():
                found = errors_of(each.quantity, each.plain, each.changed, each.exact)
                self.errors.append({**found, "timesOwnError": each.times_own_error})
                self.checked.add(change)
        in_sites = [change for change in self.changes if change.acts_in_sites and not change.checks_itself]
        for site, noted in calls.items() if in_sites else ():
            uses = [change.uses for change in in_sites]
            changed = self.changed_pass(site, noted)
            used = [change for change, earlier in zip(in_sites, uses) if change.uses > earlier]
            plain, exact = self.plain_pass(site, noted), self.exact_pass(site, noted)
            if exact and plain.outputs and (error_of(plain.outputs, exact.outputs) or 0) > MOST_OWN_ERROR:
                exact = None
            rounding = max(change.rounding for change in in_sites)
            rounded = self.exact_pass(site, noted, rounding) if exact and rounding else None
            errors = compared(plain, [changed, exact, rounded], self.loss)
            self.errors += errors
            # A replay runs the changes that it has captured, though they do not hear of it.
            self.checked.update((in_sites if any(change.replays for change in used) else used) if errors else ())

    def check_draws(self) -> None:
        """With dropout on: the changed code must vary from draw to draw about as much as the script's."""
        calls = self.take_calls()
        for site, noted in calls.items():
            changed = spread_of([noted.repeat(site.run, seed) for seed in range(DRAWS)])
            plain = spread_of([self.plain_pass(site, noted, seed) for seed in range(DRAWS)])
            ratios = [after / before for before, after in zip(plain, changed) if before > 0]
            if ratios:
                ratio = statistics.median(ratios)
                difference = 1 - min(ratio, 1 / ratio) if ratio > 0 else 1
                self.errors.append({**errors_of("dropout", None, None, None), "fromPlain": difference})

    def report(self) -> dict[str, object]:
        changes = [
            {
                "kind": change.kind,
                "isUsed": change.uses > 0 and change.is_on,
                "isChecked": change in self.checked,
                "hasFailed": change.has_failed,
                "reason": change.reason,
            }
            for change in self.changes
        ]
        return {"changes": changes, "errors": self.errors}
