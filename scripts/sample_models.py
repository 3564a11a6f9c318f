"""Small models of many kinds, written as people first write them, for record_changes.py. Weights and inputs are random."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Sample:
    build: Callable[[str], nn.Module]
    """Takes the attention's implementation. The model takes the inputs by name, and its output has a `loss` in training."""
    inputs: Callable[[int], Inputs]
    batch: int
    changes: str
    optimizer: str | None = "AdamW"
    correction: str = ""
    """Changes that the plain step has already, and faults that it has."""
    cold_steps: int = 0
    """If set, this many steps are also recorded in a fresh process, under a bare `profile()`."""


def public(name: str, config: str, **sizes: object) -> Callable[[str], nn.Module]:
    def build(attention: str) -> nn.Module:
        import transformers

        kind = getattr(transformers, name)
        settings = getattr(transformers, config)(**sizes)
        model: nn.Module = kind._from_config(settings, attn_implementation=attention if kind._supports_sdpa else "eager")
        return model

    return build


def text(length: int, labelled: bool = True) -> Callable[[int], Inputs]:
    return lambda batch: dict.fromkeys(["input_ids", "labels"][: 1 + labelled], torch.randint(5, 8000, (batch, length)))


def pictures(size: int, labelled: bool = True) -> Callable[[int], Inputs]:
    def make(batch: int) -> Inputs:
        labels = {"labels": torch.randint(100, (batch,))} if labelled else {}
        return {"pixel_values": torch.randn(batch, 3, size, size), **labels}

    return make


def signals(*shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {"values": torch.randn(batch, *shape), "labels": torch.randint(100, (batch,))}


class Classifier(nn.Sequential):
    def forward(self, values: torch.Tensor, labels: torch.Tensor) -> Any:  # type: ignore[override]
        return {"loss": functional.cross_entropy(super().forward(values), labels)}


class Autoencoder(nn.Sequential):
    def forward(self, pixel_values: torch.Tensor) -> Any:
        return {"loss": functional.mse_loss(super().forward(pixel_values).float(), pixel_values)}


class Recurrent(nn.Module):
    def __init__(self, _attention: str) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(10000, 512), nn.Linear(1024, 10000)
        self.cells = nn.LSTM(512, 1024, 2, batch_first=True)

    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> Any:
        logits = self.head(self.cells(self.embedding(input_ids))[0])
        return {"loss": functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


def perceptron(_attention: str) -> nn.Module:
    hidden = [layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.ReLU())]
    return Classifier(nn.Linear(784, 512), *hidden, nn.Linear(512, 100))


def encoder(_attention: str) -> nn.Module:
    layers = [nn.TransformerEncoderLayer(512, 8, batch_first=True) for _ in range(2)]
    return Classifier(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(256, 100))


def audio(_attention: str) -> nn.Module:
    blocks = [layer for width in (80, 512, 512, 512) for layer in (nn.Conv1d(width, 512, 5, padding=2), nn.BatchNorm1d(512), nn.GELU())]
    return Classifier(*blocks, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(512, 100))


def autoencoder(_attention: str) -> nn.Module:
    down = [(nn.Conv2d, 3, 64), (nn.Conv2d, 64, 128), (nn.Conv2d, 128, 256)]
    up = [(nn.ConvTranspose2d, 256, 128), (nn.ConvTranspose2d, 128, 64)]
    blocks = [layer for kind, a, b in (*down, *up) for layer in (kind(a, b, 4, 2, 1), nn.BatchNorm2d(b), nn.LeakyReLU(0.2))]
    return Autoencoder(*blocks, nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Tanh())


FP32 = "enable-tf32 mixed-precision fuse-elementwise cuda-graph"
TRAINED = f"{FP32} fuse-optimizer"
LLAMA = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_key_value_heads": 4, "num_hidden_layers": 2}
RESNET = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512], "num_labels": 100}

SAMPLES = {
    "perceptron": Sample(perceptron, signals(784), 256, f"{TRAINED} remove-sync", "Adam", "reads-loss", cold_steps=30),
    "resnet_inference": Sample(
        public("ResNetForImageClassification", "ResNetConfig", depths=[2, 2, 2, 2], **RESNET),
        pictures(224, labelled=False), 64, f"{FP32} channels-last no-grad", None, cold_steps=10,
    ),
    "llama_generate": Sample(
        public("LlamaForCausalLM", "LlamaConfig", **LLAMA), text(32, labelled=False), 1,
        "choose-attention", None, "bf16 fuse-attention generates", cold_steps=1,
    ),
    "gpt2": Sample(
        public("GPT2LMHeadModel", "GPT2Config", n_layer=2, use_cache=False), text(256), 6,
        f"{TRAINED} keep-cache", correction="fuse-attention empties-cache reads-loss", cold_steps=8,
    ),
    "bert_inference": Sample(
        public("BertModel", "BertConfig", num_hidden_layers=4), text(256, labelled=False), 32,
        FP32, None, "fuse-attention no-grad", cold_steps=1,
    ),
    "roberta": Sample(public("RobertaForMaskedLM", "RobertaConfig", num_hidden_layers=2, vocab_size=16000), text(256), 16, f"{TRAINED} fuse-attention"),
    "vit": Sample(
        public("ViTForImageClassification", "ViTConfig", num_hidden_layers=2, num_labels=100), pictures(224), 48,
        "fuse-elementwise cuda-graph fuse-optimizer fuse-attention", correction="mixed-precision",
    ),
    "llama": Sample(
        public("LlamaForCausalLM", "LlamaConfig", use_cache=False, vocab_size=16000, **LLAMA), text(1024), 4,
        "fuse-elementwise cuda-graph fuse-optimizer fuse-attention", correction="bf16",
    ),
    "resnet": Sample(
        public("ResNetForImageClassification", "ResNetConfig", depths=[1, 1, 1, 1], **RESNET), pictures(224), 96,
        f"{TRAINED} channels-last", "SGD",
    ),
    "lstm": Sample(Recurrent, text(64), 64, "enable-tf32 mixed-precision cuda-graph fuse-optimizer", "Adam"),
    "encoder": Sample(encoder, signals(256, 512), 32, TRAINED, "Adam"),
    "audio": Sample(audio, signals(80, 1000), 48, TRAINED),
    "autoencoder": Sample(autoencoder, pictures(128, labelled=False), 128, f"{TRAINED} channels-last", "Adam"),
}  # fmt: skip
