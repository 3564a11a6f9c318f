"""A token of any model as one CUDA graph: the model's own pass, over a cache of fixed size."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, StaticLayer

from .capture import Graph
from .giving_way import GiveWay
from .prompt import Prompt
from .shared_keys import without_copied_keys

# Attention reads the whole cache, so that is a power of two with little to spare, and is doubled when it is full.
LEAST_CAPACITY = 512
# Between calls, graphs and their caches may keep this share of the card's memory.
KEPT_MEMORY_SHARE = 0.03
MOST_GRAPHS = 8


class FixedLayer(StaticLayer):
    """All layers write at one index, which is on the card. The model's own mask hides what is outside a window."""

    cumulative_length: Any

    def __init__(self, keys: Tensor, values: Tensor, index: Tensor) -> None:
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.cumulative_length, self.is_initialized = keys, values, index, True
        self.dtype, self.device, self.batch_size = keys.dtype, keys.device, len(keys)

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        assert self.keys is not None and self.values is not None
        index = self.cumulative_length.view(1)
        # Under autocast the values come in 16 bits, and a dynamic cache widens them to the keys' type too.
        key_states, value_states = key_states.to(self.keys.dtype), value_states.to(self.values.dtype)
        return self.keys.index_copy_(2, index, key_states), self.values.index_copy_(2, index, value_states)


class TokenGraph:
    def __init__(self, model: Any, prompt: Prompt, capacity: int) -> None:
        def enlarged(tensor: Tensor) -> Tensor:
            return tensor.new_zeros((*tensor.shape[:2], capacity, tensor.shape[3]))

        batch, device = len(prompt.mask), prompt.mask.device
        self.past = [(enlarged(keys), enlarged(values)) for keys, values in prompt.past]
        self.mask = torch.ones((batch, capacity), dtype=torch.bool, device=device)
        self.tokens, self.position_shifts = torch.zeros((2, batch, 1), dtype=torch.long, device=device)
        self.index = torch.zeros((), dtype=torch.long, device=device)
        cache = Cache(layers=[FixedLayer(keys, values, self.index) for keys, values in self.past])
        self.capacity, self.bytes = capacity, sum(keys.nbytes + values.nbytes for keys, values in self.past)
        has_positions = prompt.next_positions is not None

        def run() -> Tensor:
            inputs = {"input_ids": self.tokens, "attention_mask": self.mask, "past_key_values": cache}
            if has_positions:
                inputs["position_ids"] = self.position_shifts + self.index
            with without_copied_keys():
                logits: Tensor = model(**inputs, use_cache=True, return_dict=True).logits
            return logits[:, -1].float().contiguous()

        # A mixture of experts has a form for single tokens, which `generate` switches to as well.
        with getattr(model, "_optimize_model_for_decode", contextlib.nullcontext)():
            self.graph = Graph(run, branching=True)

    def take(self, prompt: Prompt, length: int) -> None:
        """`prompt.past` ends at `length`. What an earlier call left is cleared, since a masked NaN still spreads."""
        fixed, given = ([tensor for pair in past for tensor in pair] for past in (self.past, prompt.past))
        torch._foreach_zero_(fixed)
        for to, tensor in zip(fixed, given):
            to[:, :, length - tensor.shape[2] : length] = tensor
        self.mask.fill_(True)[:, : prompt.length] = prompt.mask
        if prompt.next_positions is not None:
            self.position_shifts[:, 0] = prompt.next_positions - prompt.length


class TokenGraphs:
    """One model's graphs, with the most recently used last."""

    def __init__(self) -> None:
        self.graphs: dict[object, TokenGraph] = {}

    def get(self, model: Any, prompt: Prompt, capacity: int) -> TokenGraph:
        if not model._can_compile_fullgraph or model.config._attn_implementation not in ("sdpa", "eager"):
            raise GiveWay("the model, with its attention, does not take a cache of fixed size")
        key = len(prompt.mask), capacity, prompt.next_positions is None
        graph = self.graphs.pop(key, None) or TokenGraph(model, prompt, capacity)
        budget_bytes = KEPT_MEMORY_SHARE * torch.cuda.get_device_properties(model.device).total_memory
        if graph.bytes <= budget_bytes:
            self.graphs[key] = graph
        while len(self.graphs) > MOST_GRAPHS or sum(each.bytes for each in self.graphs.values()) > budget_bytes:
            del self.graphs[next(iter(self.graphs))]
        return graph


class GraphedDecoder:
    name = "graph"

    def __init__(self, model: Any, graphs: TokenGraphs, prompt: Prompt) -> None:
        self.model, self.graphs, self.prompt = model, graphs, prompt
        self.make_room(prompt.length)

    def make_room(self, length: int) -> None:
        self.current = self.graphs.get(self.model, self.prompt, max(LEAST_CAPACITY, 1 << length.bit_length()))
        self.current.take(self.prompt, length)
        self.prompt.past = []

    def step(self, tokens: Tensor, length: int) -> Tensor:
        if length == self.current.capacity:
            self.prompt.past = self.current.past
            try:
                self.make_room(length)
            except GiveWay as reason:
                # Tokens have been handed out, so it is too late to start again.
                raise RuntimeError(f"decode-loop could not enlarge its cache: {reason}") from reason
        self.current.tokens.copy_(tokens[:, None])
        self.current.index.fill_(length)
        return self.current.graph.replay()

    @property
    def past(self) -> list[tuple[Tensor, Tensor]]:
        return self.current.past
