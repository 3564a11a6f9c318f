"""Workers for a DataLoader that has none.

A worker has only a copy of the data set. That is as good as the original while nothing changes it: neither loading a
sample, as a cache, a counter or an own generator would, nor the script in the middle of an epoch. So the first batches
are loaded as before and watched, and after that both sides watch their copy at every batch. At the first change, the
script's own process loads the rest.
"""

from __future__ import annotations

import itertools
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from . import internals
from .change import Change, first_line, installed
from .in_worker import InWorker, is_same, rows_read, seeded
from .loader_order import Forecast, values_of
from .loader_state import LoaderState, add_what_may_run
from .pin_memory import PinMemory
from .state import State, Trace

# A faster batch is loaded sooner than it is handed over.
SHORTEST_LOADING_S = 0.001
FEWEST_BATCHES = 8
WATCHED_BATCHES = 2


class LoaderWorkers(Change):
    kind = "loader-workers"
    acts_in_sites = False
    # Its first batch from a worker is compared with the same batch from the script's own process.
    checks_itself = True

    def __init__(self, workers: int) -> None:
        super().__init__()
        self.workers = workers
        self.unfit: weakref.WeakSet[DataLoader[Any]] = weakref.WeakSet()

    def install(self) -> None:
        internals.wrap_loaders(self.start)

    def start(self, loader: DataLoader[Any], plain: Callable[[], Any]) -> Any:
        iterator = plain()
        has_indexes = not isinstance(loader.dataset, IterableDataset)
        if self.is_on and loader.num_workers == 0 and has_indexes and loader not in self.unfit:
            own = internals.LoaderIterator(iterator)
            # Unlike a generator, this goes on after a batch whose error the script has caught.
            rest = map(own.load, iter(lambda: next(own.indexes), own))
            own.feed(iterator, itertools.chain(self.batches(loader, own), rest))
        return iterator

    def batches(self, loader: DataLoader[Any], own: internals.LoaderIterator) -> Iterator[Any]:
        """The first two, and then as many as workers can load."""
        trace, forecast = Trace(), Forecast(loader)
        roots: list[object] = [loader.dataset, loader.collate_fn]
        state, loading_s, fault = None, 0.0, None
        for count, indexes in enumerate(itertools.islice(own.indexes, WATCHED_BATCHES)):
            if count == 0:
                with trace.recording():
                    batch = own.load(indexes)
            else:
                add_what_may_run(trace, roots)
                state, started_s = LoaderState(trace, roots), time.perf_counter()
                batch = own.load(indexes)
                loading_s, fault = time.perf_counter() - started_s, fault_of(loader, state, indexes, batch)
            yield batch
        if state and loading_s >= SHORTEST_LOADING_S and (fault or is_long(loader)):
            if not (fault or forecast.is_possible):
                fault = "the loader has a sampler of its own, which may follow the training"
            fault = fault or (yield from self.from_workers(loader, own, InWorker(own.fetch, trace, roots), forecast))
            if fault:
                self.step_aside(fault)
                self.unfit.add(loader)

    def from_workers(
        self, loader: DataLoader[Any], own: internals.LoaderIterator, worker: InWorker, forecast: Forecast
    ) -> Any:
        """Yields batches, and returns the reason if it had to stop. No index is lost or used twice."""
        ordered: deque[tuple[int, Any]] = deque()
        ahead, own.indexes = forecast.split(own.indexes, WATCHED_BATCHES)
        due: list[Any] = []

        def orders() -> Iterator[tuple[int, Any]]:
            for seed, indexes in enumerate(ahead, own.seed % 2**62):
                ordered.append((seed, values_of(indexes)))
                yield seed, indexes

        state, fault = LoaderState(worker.trace, worker.roots), None
        must_pin = loader.pin_memory or any(isinstance(each, PinMemory) and each.take_turn() for each in installed)
        pool = DataLoader(
            worker,
            batch_size=None,
            sampler=orders(),
            num_workers=self.workers,
            collate_fn=lambda parcel: parcel,
            pin_memory=must_pin and torch.cuda.is_available(),
            multiprocessing_context="fork",
            generator=torch.Generator(),
        )
        try:
            for count, parcel in enumerate(pool):
                (seed, expected), due = ordered.popleft(), list(itertools.islice(own.indexes, 1))
                if values_of(due) != [expected]:
                    fault = "the script changes the order of the samples within an epoch"
                    break
                difference = state.difference()
                if parcel.rows != rows_read(loader.dataset, due[0], state.large_arrays):
                    difference = "an array"
                fault = parcel.opened().fault or (difference and f"the script changes {difference} within an epoch")
                if count == 0 and not fault:
                    with seeded(seed):
                        is_equal = is_same(own.fetch(due[0]), parcel.batch)
                    fault = None if is_equal else "a worker loads other values than the script's own process"
                if fault:
                    break
                due.clear()
                self.uses += 1
                yield parcel.batch
        except (OSError, RuntimeError, IndexError) as error:
            fault = f"a worker failed with {first_line(error)}"
        own.indexes = itertools.chain(due, own.indexes)
        return fault


def is_long(loader: DataLoader[Any]) -> bool:
    try:
        return len(loader) >= FEWEST_BATCHES
    except TypeError:
        return True


def fault_of(loader: DataLoader[Any], state: State, indexes: Any, batch: Any) -> str | None:
    if difference := state.difference():
        return f"loading a sample changes {difference}"
    if state.unreadable:
        return f"the data set uses {state.unreadable}"
    if rows_read(loader.dataset, indexes, state.large_arrays) is None:
        return "the data set reads a large array that the script could write to unnoticed"
    if any(x.is_cuda for x in (*state.tensors, *internals.tensors_in(batch))):
        return "the data set lives on the GPU"
    return None
