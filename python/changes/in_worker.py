"""What a loader's worker does for a batch, and how the script's own process can tell that it is the right one."""

from __future__ import annotations

import contextlib
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data import Dataset, Subset

from . import internals
from .loader_state import LoaderState, generators_behind
from .pin_memory import pinned
from .state import State, Trace, host_tensor_reader

# A worker has the time to look into the elements of a longer list than the script's own process has.
LONGEST_FOLLOWED_IN_WORKERS = 100_000


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Each batch draws from streams of its own, whichever process loads it."""
    with contextlib.ExitStack() as restore:
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed % 2**32)
        yield


def is_same(first: Any, second: Any) -> bool:
    def plain(leaf: Any) -> object:
        if isinstance(leaf, torch.Tensor):
            return leaf.shape, leaf.dtype, Close(leaf)
        if hasattr(leaf, "tobytes"):
            return leaf.tobytes()
        return [plain(x) for x in internals.flatten(vars(leaf))[0]] if hasattr(leaf, "__dict__") else leaf

    return [plain(x) for x in internals.flatten(first)[0]] == [plain(x) for x in internals.flatten(second)[0]]


class Close:
    """A worker computes in one thread, so its sums may round differently."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.to_dense()

    def __eq__(self, other: Any) -> bool:
        return torch.allclose(self.tensor, other.tensor, rtol=1e-4, atol=1e-5, equal_nan=True)


def rows_read(dataset: Any, indexes: Any, arrays: Sequence[Any]) -> int | None:
    """A checksum of a batch's rows, in arrays that are too large to compare whole. None where a sample is not a row."""
    if not arrays:
        return 0
    rows = indexes if isinstance(indexes, (list, tuple)) or getattr(indexes, "ndim", False) else [indexes]
    try:
        while isinstance(dataset, Subset):
            rows, dataset = [dataset.indices[row] for row in rows], dataset.dataset
        if any(array.shape[:1] != (len(dataset),) for array in arrays):
            return None
        return hash(tuple(checksum_of(array[int(row)]) for array in arrays for row in rows))
    except (TypeError, ValueError, IndexError):
        return None


def checksum_of(row: Any) -> int:
    return hash(host_tensor_reader(row)()) if isinstance(row, torch.Tensor) else zlib.crc32(row.tobytes())


class Parcel:
    """A batch on its way from a worker, or the reason why there is none."""

    def __init__(self, packed: bytes = b"", rows: int | None = 0, fault: str | None = None) -> None:
        self.packed, self.rows, self.fault = packed, rows, fault
        self.batch: Any = None

    def opened(self, pins: bool = False) -> Parcel:
        """A tensor in shared memory holds a file open, so one that the script may keep is copied out."""
        if self.packed:
            batch, self.packed = pickle.loads(self.packed), b""
            self.batch = pinned(batch) if pins else internals.map_tensors(torch.Tensor.clone, batch)
        return self

    def pin_memory(self) -> Parcel:
        return self.opened(pins=True)


class InWorker(Dataset[Parcel]):
    def __init__(self, fetch: Callable[[Any], Any], trace: Trace, roots: Sequence[object]) -> None:
        """The first of the `roots` is the data set."""
        self.fetch, self.trace, self.roots = fetch, trace, roots
        self.state: State | None = None

    def __getitem__(self, order: Any) -> Parcel:
        seed, indexes = order
        if self.state is None:
            internals.forget_being_a_worker()
            usual = LoaderState(self.trace, self.roots)
            roots = [*self.roots, *generators_behind(usual.met.values())]
            self.state = LoaderState(self.trace, roots, longest_followed=LONGEST_FOLLOWED_IN_WORKERS)
            self.arrays = usual.large_arrays
            for array in self.state.large_arrays:
                if not isinstance(array, torch.Tensor):
                    array.flags.writeable = False
        try:
            with seeded(seed):
                # The queue would drop a batch that cannot be pickled, and the script would wait for ever.
                packed = bytes(ForkingPickler.dumps(self.fetch(indexes)))
        except Exception:
            return Parcel(fault="a batch could not be loaded in a worker")
        if difference := self.state.difference():
            return Parcel(fault=f"loading a sample changes {difference}")
        return Parcel(packed, rows_read(self.roots[0], indexes, self.arrays))
