"""Spreads ops over streams by what they read and write, so that a graph runs independent ones side by side.

One token's kernels are mostly too small to fill the card, and a chain of them takes a few microseconds a link. This is
sound only for code whose every kernel is an op of PyTorch's, which watching.py requires.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# No tensor is freed while another stream may still read it. Past this, the streams meet and all are let go.
MOST_HELD_BYTES = 64 << 20


@dataclass(eq=False)
class Launch:
    order: int
    stream: int
    ended: torch.cuda.Event


@dataclass
class Memory:
    storage: torch.UntypedStorage
    writer: Launch | None = None
    readers: list[Launch] = field(default_factory=list)


def storages_in(tree: Any) -> dict[int, torch.UntypedStorage]:
    storages = (leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.is_cuda)
    return {storage.data_ptr(): storage for storage in storages}


class Branches(TorchDispatchMode):
    """The first of the streams must be the current one. All work has joined it again at the end."""

    def __init__(self, streams: list[torch.cuda.Stream]) -> None:
        super().__init__()
        self.streams, self.depth = streams, 0

    def __enter__(self) -> Branches:
        if self.depth == 0:
            self.part()
        self.depth += 1
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self.depth -= 1
        if self.depth == 0:
            self.join()

    def part(self) -> None:
        for stream in self.streams[1:]:
            stream.wait_stream(self.streams[0])
        self.memories: dict[int, Memory] = {}
        self.last_orders, self.held_bytes = [0] * len(self.streams), 0

    def join(self) -> None:
        for stream in self.streams[1:]:
            self.streams[0].wait_stream(stream)
        self.memories = {}

    def stream_after(self, needed: set[Launch]) -> int:
        """One that ends with a launch that must be waited for anyway, or else the one that has been idle longest."""
        ends = [launch for launch in needed if launch.order == self.last_orders[launch.stream]]
        return self.last_orders.index(max(launch.order for launch in ends) if ends else min(self.last_orders))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # In inference mode, ops such as `reshape` arrive whole, and may or may not copy.
        if func._can_decompose():
            with self:
                return func.decompose(*args, **kwargs)
        if func.is_view or func is torch.ops.aten._unsafe_view.default:
            return func(*args, **kwargs)

        given = {**{each.name: value for each, value in zip(func._schema.arguments, args)}, **kwargs}
        changed = [each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write]
        written = storages_in([given.get(name) for name in changed])
        used = {at: self.memories.setdefault(at, Memory(storage)) for at, storage in storages_in(given).items()}
        needed = {memory.writer for memory in used.values() if memory.writer}
        needed.update(reader for at in written for reader in used[at].readers)

        index = self.stream_after(needed)
        stream = self.streams[index]
        for earlier in needed:
            if earlier.stream != index:
                stream.wait_event(earlier.ended)
        with torch.cuda.stream(stream):
            result = func(*args, **kwargs)
        launch = Launch(max(self.last_orders) + 1, index, stream.record_event())
        self.last_orders[index] = launch.order

        for memory in used.values():
            memory.readers.append(launch)
        made = {at: storage for at, storage in storages_in(result).items() if at not in used}
        self.memories.update({at: Memory(storage, launch) for at, storage in {**written, **made}.items()})
        self.held_bytes += sum(storage.nbytes() for storage in made.values())
        if self.held_bytes > MOST_HELD_BYTES:
            self.join()
            self.part()
        return result
