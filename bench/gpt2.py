"""A GPT-2 training step, from trace to `gemm tune` to the emitted op to `diff`. Needs a build, a GPU and PyTorch.

    python3 bench/gpt2.py FOLDER
"""

import importlib
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, TOKENS = 50257, 768, 12, 12, 8, 1024


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attend, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.attend(self.first_norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.project(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))


def warpsight(*args: object) -> None:
    subprocess.run(["node", Path(__file__).parent.parent / "dist/cli.js", *map(str, args)], check=True)


def use_fp32_head(model: nn.Module) -> None:
    """The reference for the losses: the same bf16 inputs and output, with the sums in fp32."""
    head = model[-1][-1]

    def forward(x: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):
            return F.linear(x.bfloat16().float(), head.weight.bfloat16().float()).bfloat16()

    head.forward = forward


def train(trace: Path, prepare: Optional[Callable[[nn.Module], object]] = None) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        words, places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(TOKENS, WIDTH)
        head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH), head)
        tokens = torch.randint(VOCABULARY, (BATCH, TOKENS + 1))
    words.weight = head.weight
    nn.init.normal_(places.weight, std=0.02)
    model = nn.ModuleList([words, places, body])
    if prepare:
        prepare(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    def step() -> tuple[float, float]:
        started = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            logits = body(words(tokens[:, :-1]) + places.weight)
            loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item(), 1000 * (time.perf_counter() - started)

    losses, times_ms = zip(*(step() for _ in range(20)))
    print(f"{trace.name}: step {statistics.median(times_ms[5:]):.1f} ms; losses {' '.join(f'{x:.4f}' for x in losses[::4])}", flush=True)
    schedule = torch.profiler.schedule(wait=0, warmup=2, active=4, repeat=1)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profiler:
        for _ in range(6):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(trace))


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    before, after = folder / "before.json.gz", folder / "after.json.gz"
    train(before)
    warpsight("gemm", "tune", "--from", before, "--out", folder / "fast_ops")
    sys.path.insert(0, str(folder))
    train(after, importlib.import_module("fast_ops").patch)
    train(folder / "reference.json.gz", use_fp32_head)
    warpsight("diff", before, after)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
