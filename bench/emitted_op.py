"""The emitted op as a user meets it. Needs a build, a Hopper GPU, PyTorch and Transformers.

    python3 bench/emitted_op.py FOLDER [host] [small] [decoder] [gated]

host: the host's time for one call, against F.linear.
small: products of few rows in a graph, against F.linear: behind their like, and behind a kernel of PyTorch's.
decoder: one decoding step of a Llama of 1B weights at batches of 1 to 256, in eager mode and in a CUDA graph.
gated: the gate and up products with SwiGLU, against torch.compile.
"""

import copy
import functools
import importlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

BATCHES = [1, 2, 4, 8, 16, 32, 48, 64, 100, 128, 200, 256]
CONTEXT = 64
# The layers of `gemm table` with the fewest rows.
SMALL = """2x1024x3072 2x2304x2304 8x3072x3072 8x3840x1280 8x4096x1024 8x9216x3072 24x4096x2304 48x3072x768 48x3072x1024
    48x3456x1152 80x5120x1280 100x3072x768 100x3072x1024 128x1024x3072 160x1152x4608 160x1600x1600"""
GATED = [(8192, 8192, 2048), (4096, 14336, 4096), (4096, 3072, 1024), (256, 14336, 4096), (16, 14336, 4096)]


def emitted(folder: Path, *commands: str) -> ModuleType:
    cli = Path(__file__).parent.parent / "dist/cli.js"
    for command in commands:
        arguments = ["gemm", "emit", *command.split(), "--gpu", "h100", "--force", "--out", str(folder)]
        subprocess.run(["node", str(cli), *arguments], check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, str(folder.parent))
    return importlib.import_module(folder.name)


def uniform(*shape: int) -> Tensor:
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16).uniform_(-1, 1)


def medians_us(rivals: list[Callable[[], object]], time_us: Callable[[Callable[[], object]], float]) -> list[float]:
    rounds = [[time_us(rival) for rival in rivals] for _ in range(16)]
    return [statistics.median(samples) for samples in zip(*rounds[1:], strict=True)]


def host_us(work: Callable[[], object], calls: int = 200) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        work()
    return 1e6 * (time.perf_counter() - started) / calls


def wall_us(work: Callable[[], object]) -> float:
    def finish() -> None:
        work()
        torch.cuda.synchronize()

    return host_us(finish, 1)


def replay_us(replay: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    replay()
    start.record()
    replay()
    end.record()
    end.synchronize()
    elapsed_ms: float = start.elapsed_time(end)
    # A rest keeps the card under its power cap.
    time.sleep(5 * elapsed_ms / 1000)
    return 1000 * elapsed_ms


def captured(work: Callable[[], object]) -> Callable[[], None]:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def decoder_ops(folder: Path) -> ModuleType:
    return emitted(folder / "decoder_ops", "2048x2048 512x2048 2048x8192 128256x2048", "8192x2048 --gated")


def host(folder: Path) -> None:
    ops = emitted(folder / "host_ops", "16x2048x2048")
    for shape, trains in [((16, 2048), False), ((16, 1, 2048), False), ((16, 2048), True)]:
        x, weight = uniform(*shape), uniform(2048, 2048).requires_grad_(trains)
        theirs, ours = medians_us([functools.partial(f, x, weight) for f in (F.linear, ops.linear)], host_us)
        case = f"{shape}{', with autograd' * trains}"
        print(f"host, {case}: F.linear {theirs:.1f} us, op {ours:.1f} us, {ours / theirs:.2f}x")


@torch.no_grad()
def small(folder: Path) -> None:
    ops = emitted(folder / "small_ops", f"{SMALL} --no-gradients")
    ops.kernels.build_all(kernel for kernel in ops.kernels.KERNELS if kernel.own_rows in kernel.rows)
    ratios = []
    for shape in SMALL.split():
        m, n, k = map(int, shape.split("x"))
        sets = [(uniform(m, k), uniform(n, k)) for _ in range(2 + 200_000_000 // (2 * (m + n) * k))]

        def burst(linear: Callable[..., object], writes_input: bool, sets: list[tuple[Tensor, Tensor]] = sets) -> None:
            for x, weight in sets:
                linear(x.neg_() if writes_input else x, weight)

        # The last case only writes the inputs, and its time is taken off the others that do.
        cases = [*itertools.product((F.linear, ops.linear), (False, True)), (lambda *_: None, True)]
        replays = [captured(functools.partial(burst, *case)) for case in cases]
        theirs, theirs_behind, ours, ours_behind, writing = medians_us([*replays], replay_us)
        ratios.append((theirs / ours, (theirs_behind - writing) / (ours_behind - writing)))
        print(f"small {shape}: op {ours / len(sets):.1f} us, {ratios[-1][0]:.2f}x; behind PyTorch {ratios[-1][1]:.2f}x")
    alike, behind = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"small: geometric mean {alike:.3f} behind its like, {behind:.3f} behind PyTorch")


@torch.no_grad()
def decoder(folder: Path) -> None:
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    ops = decoder_ops(folder)
    ops.kernels.build_all(kernel for kernel in ops.kernels.KERNELS if kernel.rows[0] <= max(BATCHES))
    sizes: dict[str, Any] = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "vocab_size": 128256,
    }
    config = LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8)
    with torch.device("cuda"):
        plain = LlamaForCausalLM(config).bfloat16().eval()
    patched, wide = copy.deepcopy(plain), copy.deepcopy(plain).float()
    print(f"patched {ops.patch(patched)} layers")

    def stepper(model: LlamaForCausalLM, tokens: Tensor, past: Tensor) -> Callable[[], Tensor]:
        positions = torch.full_like(tokens, CONTEXT)
        mask = torch.ones(len(tokens), 1, 1, CONTEXT + 1, dtype=torch.bool, device="cuda")
        cache: Any = DynamicCache(config=config)
        for layer in range(config.num_hidden_layers):
            cache.update(past, past, layer)

        def decode() -> Tensor:
            # Each step starts from the same context.
            for each in cache.layers:
                each.keys = each.values = past
            logits: Tensor = model(tokens, mask, positions, cache).logits
            return logits

        return decode

    for batch in BATCHES:
        tokens, past = torch.randint(config.vocab_size, (batch, 1), device="cuda"), uniform(batch, 8, CONTEXT, 64)
        steps = [stepper(model, tokens, past) for model in (plain, patched)]
        exact = stepper(wide, tokens, past.float())()
        errors = [((step() - exact).norm() / exact.norm()).item() for step in steps]
        eager = medians_us([*steps], wall_us)
        graph = medians_us([captured(step) for step in steps], replay_us)
        print(
            f"batch {batch:3}: eager {eager[0]:.0f} to {eager[1]:.0f} us, {eager[0] / eager[1]:.2f}x;",
            f"graph {graph[0]:.0f} to {graph[1]:.0f} us, {graph[0] / graph[1]:.2f}x;",
            f"logits' error against fp32 {errors[0]:.4f} to {errors[1]:.4f}",
        )


@torch.no_grad()
def gated(folder: Path) -> None:
    ops = emitted(folder / "gated_ops", " ".join("x".join(map(str, shape)) for shape in GATED) + " --gated")
    ops.kernels.build_all(kernel for kernel in ops.kernels.KERNELS if kernel.own_rows in kernel.rows)

    def stacked(x: Tensor, weight: Tensor) -> Tensor:
        gate, up = F.linear(x, weight).chunk(2, -1)
        return F.silu(gate) * up

    rivals = [torch.compile(stacked, dynamic=False), lambda x, weight: ops.gated(x, *weight.chunk(2))]
    ratios = []
    for m, n, k in GATED:
        sets = [(uniform(m, k), uniform(2 * n, k)) for _ in range(2 + 200_000_000 // (2 * (m + 2 * n) * k))]

        def burst(rival: Callable[[Tensor, Tensor], Tensor], sets: list[tuple[Tensor, Tensor]] = sets) -> None:
            for operands in sets:
                rival(*operands)

        theirs, ours = medians_us([captured(functools.partial(burst, rival)) for rival in rivals], replay_us)
        ratios.append(theirs / ours)
        print(f"gated {m}x{n}x{k}: op {ours / len(sets):.1f} us, {ratios[-1]:.2f}x as fast as torch.compile")
    print(f"gated: geometric mean {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (host, small, decoder, gated)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]).resolve())
