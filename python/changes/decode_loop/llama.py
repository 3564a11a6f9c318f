"""Recognises the models that the token kernel computes: by their code, whatever their classes are called."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.models.llama import modeling_llama as llama
from transformers.models.mistral import modeling_mistral as mistral
from transformers.models.qwen2 import modeling_qwen2 as qwen2
from transformers.models.qwen3 import modeling_qwen3 as qwen3

from .giving_way import GiveWay
from .watching import helpers_of

FAMILY = {"Llama": llama, "Mistral": mistral, "Qwen2": qwen2, "Qwen3": qwen3}
NO_WINDOW = 2**30


@dataclass(frozen=True)
class Layer:
    # In the order of Layer in cu/layout.cuh. None stands for a bias or a norm that the model lacks.
    weights: list[Tensor | None]
    window: int


@dataclass(frozen=True)
class Llama:
    layers: list[Layer]
    embedding: Tensor
    head: list[Tensor | None]
    # Two for each layer, then the last.
    norms: list[Tensor]
    rotary: nn.Module
    sizes: dict[str, int]
    epsilon: float
    attention_scale: float


def instructions(code: CodeType) -> object:
    """Without the names of locals, the lines or the docstring."""
    constants = [each for each in code.co_consts if not (isinstance(each, str) and "\n" in each)]
    return code.co_code, code.co_names, [instructions(c) if isinstance(c, CodeType) else c for c in constants]


def computation(function: Any) -> object:
    inner = inspect.unwrap(function)
    if not inspect.isfunction(inner):
        return inner
    beside = {name: each for name, each in helpers_of(inner).items() if each is not function}
    is_own = inner.__globals__["__name__"].startswith("transformers.models.")
    return (
        (instructions(inner.__code__), {name: computation(each) for name, each in beside.items()}) if is_own else inner
    )


def kin(module: nn.Module, role: str, known: dict[object, set[str]]) -> set[str]:
    """The members of the family whose class for this role computes what the module does."""
    key = type(module), role
    if key not in known:
        own = computation(type(module).forward)
        known[key] = {name for name, file in FAMILY.items() if computation(getattr(file, name + role).forward) == own}
    if not known[key]:
        raise GiveWay(f"{type(module).__name__} does not compute what Llama's {role} does")
    return known[key]


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise GiveWay(otherwise)


def linear(module: Any, outputs: int, inputs: int) -> list[Tensor | None]:
    require(type(module) is nn.Linear, f"a product is a {type(module).__module__}.{type(module).__name__}")
    require(module.weight.shape == (outputs, inputs), "the layers differ in size")
    require(module.bias is None or module.bias.shape == (outputs,), "a bias has another size than its product")
    return [module.weight, module.bias]


def window_of(config: Any, index: int, body_kin: set[str]) -> int:
    if "Llama" in body_kin or ("Mistral" not in body_kin and config.layer_types[index] == "full_attention"):
        return NO_WINDOW
    return min(config.sliding_window or NO_WINDOW, NO_WINDOW)


def as_llama(model: Any, known: dict[object, set[str]]) -> Llama:
    """`known` remembers what classes compute."""
    kin(model, "ForCausalLM", known)
    body = model.model
    body_kin = kin(body, "Model", known)
    kin(body.rotary_emb, "RotaryEmbedding", known)
    embedding, blocks = body.embed_tokens, body.layers[: body.config.num_hidden_layers]
    require(type(embedding) is nn.Embedding and embedding.max_norm is None, "the embedding is not a plain table")
    require(len(blocks) and getattr(body.config, "is_causal", True), "the model is not causal")
    norms: list[Tensor] = []

    def norm(module: Any, size: int) -> Tensor:
        kin(module, "RMSNorm", known)
        require(module.weight.shape == (size,), "a norm spans several heads")
        require(module.variance_epsilon == body.norm.variance_epsilon, "the norms differ in their epsilon")
        weight: Tensor = module.weight
        return weight

    for block in blocks:
        kin(block, "DecoderLayer", known)
        kin(block.self_attn, "Attention", known)
        kin(block.mlp, "MLP", known)
    first = blocks[0].self_attn
    (words, hidden), head_size = embedding.weight.shape, first.head_dim
    query_width, key_width = body.config.num_attention_heads * head_size, body.config.num_key_value_heads * head_size
    intermediate = body.config.intermediate_size
    layers = []
    for index, block in enumerate(blocks):
        attention, mlp = block.self_attn, block.mlp
        require(type(mlp.act_fn) in (nn.SiLU, SiLUActivation), "the activation is not SiLU")
        settings = attention.head_dim, attention.scaling, attention.layer_idx, attention.is_causal
        require(settings == (head_size, first.scaling, index, True), "the layers differ in their attention")
        norms += [norm(block.input_layernorm, hidden), norm(block.post_attention_layernorm, hidden)]
        norms_heads = "Qwen3" in kin(attention, "Attention", known)
        weights = [
            *linear(attention.q_proj, query_width, hidden),
            *linear(attention.k_proj, key_width, hidden),
            *linear(attention.v_proj, key_width, hidden),
            *linear(attention.o_proj, hidden, query_width),
            *linear(mlp.gate_proj, intermediate, hidden),
            *linear(mlp.up_proj, intermediate, hidden),
            *linear(mlp.down_proj, hidden, intermediate),
            *norms[-2:],
            *(norm(getattr(attention, name), head_size) if norms_heads else None for name in ("q_norm", "k_norm")),
        ]
        layers.append(Layer(weights, window_of(body.config, index, body_kin)))
    norms.append(norm(body.norm, hidden))
    head = linear(model.lm_head, words, hidden)

    dtype = embedding.weight.dtype
    require(dtype in (torch.bfloat16, torch.float16), "the model is in neither bf16 nor fp16")
    require(not torch.is_autocast_enabled() or torch.get_autocast_dtype("cuda") == dtype, "autocast has another type")
    for weight in (embedding.weight, norms[-1], *head, *(weight for layer in layers for weight in layer.weights)):
        is_usable = weight is None or (weight.dtype == dtype and weight.is_contiguous() and weight.data_ptr() % 16 == 0)
        require(is_usable, "a weight has another type, or is not contiguous and aligned")
    require(2 * len(body.rotary_emb.inv_freq) == head_size, "only part of a head is rotated")
    sizes = {
        "LAYERS": len(layers),
        "HIDDEN": hidden,
        "INTERMEDIATE": intermediate,
        "VOCABULARY": words,
        "HEADS": query_width // head_size,
        "KV_HEADS": key_width // head_size,
        "HEAD_SIZE": head_size,
    }
    return Llama(
        layers, embedding.weight, head, norms, body.rotary_emb, sizes, body.norm.variance_epsilon, first.scaling
    )
