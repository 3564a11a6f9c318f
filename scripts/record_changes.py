"""Records public model architectures before and after the changes that warpsight advises.

    python scripts/record_changes.py OUT_FOLDER whisper:bf16 whisper:bf16+compile ...

A run is MODEL:CHANGE+CHANGE. It writes RUN.json.gz, and adds the median step without the profiler to times.csv.
Weights and inputs are random.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
import torchvision
import transformers

Loss = Callable[[torch.nn.Module], torch.Tensor]
Changes = set[str]


def vision(name: str, batch: int, changes: Changes) -> tuple[torch.nn.Module, Loss]:
    layout = torch.channels_last if "channels-last" in changes else torch.contiguous_format
    model = torchvision.models.get_model(name).to(memory_format=layout)
    images = torch.randn(batch, 3, 224, 224).to(memory_format=layout)
    labels = torch.randint(1000, (batch,))
    return model, lambda net: F.cross_entropy(net(images), labels)


def language(config: transformers.PretrainedConfig, batch: int, length: int, changes: Changes) -> tuple[torch.nn.Module, Loss]:
    tokens = torch.randint(3, 30000, (batch, length))
    inputs = {"input_ids": tokens, "labels": tokens}
    options = {"attn_implementation": "sdpa" if "sdpa" in changes else "eager"}
    config.use_cache = False
    if "pad" in changes:
        config.vocab_size = -(-config.vocab_size // 64) * 64
    kind = transformers.AutoModelForCausalLM
    if config.model_type == "whisper":
        kind = transformers.AutoModelForSpeechSeq2Seq
        inputs = {"input_features": torch.randn(batch, 80, 3000, dtype=torch.bfloat16), "labels": tokens}
    elif config.model_type == "roberta":
        kind = transformers.AutoModelForMaskedLM
    elif config.model_type == "mixtral":
        options["experts_implementation"] = "grouped_mm" if "grouped" in changes else "eager"
    return kind.from_config(config, **options), lambda net: net(**inputs).loss


def build(name: str, changes: Changes) -> tuple[torch.nn.Module, Loss]:
    layers = {"num_hidden_layers": 4, "num_attention_heads": 16}
    if name == "neox":
        return language(transformers.GPTNeoXConfig(hidden_size=2048, intermediate_size=8192, **layers), 4, 1024, changes)
    if name == "gemma":
        sizes = {"hidden_size": 2048, "intermediate_size": 8192, "head_dim": 128, "vocab_size": 64000}
        return language(transformers.GemmaConfig(**sizes, **layers), 4, 2048, changes)
    if name == "roberta":
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "max_position_embeddings": 514}
        return language(transformers.RobertaConfig(**sizes, **layers), 32, 512, changes)
    if name == "whisper":
        sizes = {"d_model": 768, "encoder_ffn_dim": 3072, "decoder_ffn_dim": 3072}
        heads = {"encoder_attention_heads": 12, "decoder_attention_heads": 12}
        return language(transformers.WhisperConfig(**sizes, **heads), 8, 448, changes)
    if name == "mixtral":
        sizes = {"hidden_size": 1024, "intermediate_size": 1024, "num_local_experts": 32, "num_key_value_heads": 16}
        return language(transformers.MixtralConfig(**sizes, **layers), 4, 1024, changes)
    return vision(name, 64, changes)


def prepare(run: str) -> Callable[[], None]:
    name, _, listed = run.partition(":")
    changes = set(listed.split("+"))
    with torch.device("cuda"):
        model, loss_of = build(name, changes)
    if "bf16" in changes:
        model.to(torch.bfloat16)
    torch.set_float32_matmul_precision("high" if "tf32" in changes else "highest")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True if "fused" in changes else None)
    net = torch.compile(model) if "compile" in changes else model

    def step() -> None:
        with torch.autocast("cuda", dtype=torch.bfloat16, enabled="autocast" in changes):
            loss = loss_of(net)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


def measure(step: Callable[[], None], folder: str, run: str) -> None:
    seconds = []
    for _ in range(12):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    with torch.profiler.profile(record_shapes=True, schedule=torch.profiler.schedule(wait=0, warmup=2, active=3, repeat=1)) as profile:
        for _ in range(5):
            step()
            profile.step()
    profile.export_chrome_trace(f"{folder}/{run.replace(':', '.')}.json.gz")
    with open(f"{folder}/times.csv", "a") as times:
        print(run, round(1e6 * statistics.median(seconds[3:])), sep=",", file=times)


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        measure(prepare(wanted), sys.argv[1], wanted)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
