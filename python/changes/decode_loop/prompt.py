"""The pass over the prompt, which is the model's own. A short one waits on the host, so it is replayed as a graph."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from .capture import Graph
from .giving_way import GiveWay, say_once

# A graph's prompts are padded to one of these numbers of tokens, over the whole batch.
GRAPH_TOKENS = 256, 512, 1024
MOST_GRAPHS = 4
# About the time that the host takes to launch one layer. Up to that, work on padding costs nothing.
LAYER_LAUNCH_S = 500e-6


@dataclass
class Prompt:
    logits: Tensor
    # Each layer's keys and values, [batch, heads, keys, size]. A layer with a window may hold only the last ones.
    past: list[tuple[Tensor, Tensor]]
    # [batch, length], false for padding.
    mask: Tensor
    # [batch]: the position of the next token, for a model that is told positions.
    next_positions: Tensor | None
    # Whether any padding comes first, and no position is past its token's place.
    is_left_padded: bool = False

    @property
    def length(self) -> int:
        return self.mask.shape[1]


@contextlib.contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN plans every new length, which takes longer than the pass itself."""
    cuda = torch.backends.cuda
    was_enabled = cuda.cudnn_sdp_enabled()
    cuda.enable_cudnn_sdp(was_enabled and not cuda.math_sdp_enabled())
    try:
        yield
    finally:
        cuda.enable_cudnn_sdp(was_enabled)


def copy_of(cache: Any) -> Any:
    """A dynamic cache never writes into its tensors, so the copy may share them."""
    other = copy.copy(cache)
    other.layers = [copy.copy(layer) for layer in cache.layers]
    return other


def past_in(cache: Any) -> list[tuple[Tensor, Tensor]]:
    layers: list[Any] = cache.layers if type(cache) is DynamicCache else []
    if not layers or not all(layer.is_initialized for layer in layers):
        raise GiveWay("the model does not keep keys and values for every layer")
    return [(layer.keys, layer.values) for layer in layers]


def is_left_padded(arguments: dict[str, Any]) -> bool:
    mask, positions = arguments.get("attention_mask"), arguments.get("position_ids")
    if mask is None or positions is None:
        return False
    shown, last = mask.bool(), positions[:, -1]
    return bool((shown[:, 1:] >= shown[:, :-1]).all() & ((last >= 0) & (last < mask.shape[1])).all())


def as_prompt(logits: Tensor, past: list[tuple[Tensor, Tensor]], length: int, arguments: dict[str, Any]) -> Prompt:
    batch, mask, positions = len(logits), arguments.get("attention_mask"), arguments.get("position_ids")
    mask = logits.new_ones((batch, length), dtype=torch.bool) if mask is None else mask.bool()
    if mask.shape != (batch, length):
        raise GiveWay("the mask has another length than the text")
    next_positions = None if positions is None else (positions[:, -1] + 1).expand(batch)
    return Prompt(logits[:, -1].to(torch.float32, copy=True), past, mask, next_positions)


def eager_pass(model: Any, ids: Tensor, config: Any, arguments: dict[str, Any]) -> tuple[Prompt, Any]:
    """Also returns a cache with the prompt in it. The caller's own is left as it was."""
    with without_cudnn_attention():
        outputs = model._prefill(ids, config, {**arguments, "past_key_values": copy_of(arguments["past_key_values"])})
    cache = outputs.get("past_key_values")
    return as_prompt(outputs.logits, past_in(cache), cache.get_seq_length(), arguments), cache


class PromptGraph:
    def __init__(self, model: Any, batch: int, width: int, empty_cache: Any) -> None:
        self.inputs = torch.zeros((3, batch, width), dtype=torch.long, device=model.device)
        self.inputs[1] = 1
        # A layer with a window copies its size to the card when it is first used, which a graph cannot do.
        empty_cache = copy_of(empty_cache)
        for layer in empty_cache.layers:
            vars(layer).update({name: x.to(model.device) for name, x in vars(layer).items() if isinstance(x, Tensor)})

        def run() -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
            inputs = dict(zip(("input_ids", "attention_mask", "position_ids"), self.inputs))
            outputs = model(
                **inputs, past_key_values=copy_of(empty_cache), use_cache=True, logits_to_keep=1, return_dict=True
            )
            return outputs.logits, past_in(outputs.past_key_values)

        # The pass before the capture should take the same path, which is the one for padded prompts.
        self.inputs[1, :, 0] = 0
        with without_cudnn_attention():
            self.graph = Graph(run)

    def __call__(self, ids: Tensor, arguments: dict[str, Any]) -> Prompt:
        length = ids.shape[1]
        self.inputs.zero_()
        for fixed, given in zip(self.inputs, (ids, arguments["attention_mask"], arguments["position_ids"])):
            fixed[:, -length:] = given
        logits, past = self.graph.replay()
        return as_prompt(
            logits, [(keys[:, :, -length:], values[:, :, -length:]) for keys, values in past], length, arguments
        )


class Prompts:
    """Whether a prompt is replayed depends on its shape alone, so that a call gives the same bits whenever it comes."""

    def __init__(self, model: Any) -> None:
        card = torch.cuda.get_device_properties(model.device)
        # Rough rates of an SM, on the low side.
        sm_flops = 0.1e12 if model.dtype == torch.float32 else 4e12 if card.major in (9, 10) else 0.8e12
        weights = sum(weight.numel() for weight in model.parameters()) - model.get_input_embeddings().weight.numel()
        layers = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", 1)
        self.most_tokens = LAYER_LAUNCH_S * layers * sm_flops * card.multi_processor_count / (2 * max(weights, 1))
        if not model._can_compile_fullgraph or model.config._attn_implementation not in ("sdpa", "eager"):
            self.most_tokens = 0
        self.graphs: dict[tuple[int, int], PromptGraph] = {}

    def width_for(self, ids: Tensor, config: Any, arguments: dict[str, Any]) -> int | None:
        mask, positions = arguments.get("attention_mask"), arguments.get("position_ids")
        if mask is None or positions is None or mask.shape != ids.shape or positions.shape[1] != ids.shape[1]:
            return None
        is_whole = arguments["past_key_values"].get_seq_length() == 0 and config.prefill_chunk_size is None
        if not is_whole or arguments.get("inputs_embeds") is not None or arguments.get("logits_to_keep") != 1:
            return None
        widths = (tokens // len(ids) for tokens in GRAPH_TOKENS if tokens <= self.most_tokens)
        return next((width for width in widths if width > ids.shape[1]), None)

    def read(self, model: Any, ids: Tensor, config: Any, arguments: dict[str, Any]) -> Prompt:
        # This waits for the card, so it comes before the pass, during which the host has other work.
        is_usual = is_left_padded(arguments)
        return replace(self.run_pass(model, ids, config, arguments), is_left_padded=is_usual)

    def run_pass(self, model: Any, ids: Tensor, config: Any, arguments: dict[str, Any]) -> Prompt:
        width = self.width_for(ids, config, arguments)
        if width is not None:
            shape = len(ids), width
            try:
                graph = self.graphs.pop(shape, None) or PromptGraph(model, *shape, arguments["past_key_values"])
            except GiveWay as reason:
                say_once(f"prompts are read without a graph, since {reason}")
                self.most_tokens = 0
            else:
                self.graphs = dict([*self.graphs.items(), (shape, graph)][-MOST_GRAPHS:])
                return graph(ids, arguments)
        return eager_pass(model, ids, config, arguments)[0]
