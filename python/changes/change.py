"""What every change promises: it checks its assumptions at each call, and gives way to the script where one fails."""

from __future__ import annotations

import contextlib
import gc
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from .sites import Site

Call = Callable[..., Any]


@dataclass
class Comparison:
    """One quantity, computed from the same weights and inputs by the script's code and by the change."""

    quantity: str
    plain: Sequence[torch.Tensor]
    changed: Sequence[torch.Tensor]
    exact: Sequence[torch.Tensor] | None = None
    # Where set, the change may be off by this many times the plain code's error, in place of a share of the values.
    times_own_error: float | None = None


class Change:
    kind = ""
    # Whether it does its work within the calls of a site, so that comparing those calls checks it.
    acts_in_sites = True
    # Whether it compares its results with the script's own as it runs, so that being used is proof enough.
    checks_itself = False
    # The relative rounding error of the arithmetic that it brings in, or 0.
    rounding = 0.0
    uses_dynamo = False
    # Whether it replays the changes within it, in place of calling them.
    replays = False
    # Set by `warpsight optimize` in each trial, whose log then shows in full the errors that a change hides.
    is_on_trial = False
    # Set by `warpsight optimize` in a run that will call `compare`.
    is_checked = False
    # Set by `warpsight optimize` where calls of a model are the steps. A change that stands in for such calls calls it.
    on_replaced_call: Callable[[], None] | None = None

    def __init__(self) -> None:
        self.is_on = True
        self.uses = 0
        self.reason: str | None = None
        # A call raised an error with this change among those around it, and none was found to be the cause.
        self.has_failed = False

    def install(self) -> None:
        """Runs when speedups.py is imported."""

    def wrap(self, site: Site, call: Call) -> Call:
        """Runs at a site's first call. `call` is the script's code, with the changes before this one around it."""
        return call

    def wrap_step(self, site: Site, call: Call) -> Call:
        """The same, for the function that holds a whole step."""
        return call

    def compare(self) -> list[Comparison]:
        """For `warpsight optimize`, between two steps: whatever comparing a site's calls would not show."""
        return []

    def switch(self, is_on: bool) -> None:
        self.is_on = is_on

    def step_aside(self, reason: str) -> None:
        """This call runs the script's own code. Only the first reason is printed."""
        if self.reason is None:
            self.reason = reason
            print(f"speedups: {self.kind} gives way to your own code, since {reason}", file=sys.stderr)

    def give_way(self, reason: str) -> None:
        """The rest of the run does."""
        self.step_aside(reason)
        self.switch(False)


installed: list[Change] = []


@contextlib.contextmanager
def switched_off(changes: Iterable[Change]) -> Iterator[None]:
    were_on = [change for change in changes if change.is_on]
    for change in were_on:
        change.switch(False)
    try:
        yield
    finally:
        for change in were_on:
            change.switch(True)


def without_dynamo() -> contextlib.AbstractContextManager[None]:
    return switched_off(change for change in installed if change.uses_dynamo)


def first_line(error: BaseException) -> str:
    if Change.is_on_trial:
        traceback.print_exception(type(error), error, error.__traceback__)
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:200]


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Python may free an old CUDA graph whenever it collects garbage, and that spoils a capture under way."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
