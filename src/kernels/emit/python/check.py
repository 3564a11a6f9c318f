"""Checks each kernel in this folder against fp64, then times it against PyTorch. Exits with 1 if one is wrong."""

import importlib.util
import itertools
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Optional

import torch
from torch import Tensor

# The folder may have a name that cannot be imported.
_spec = importlib.util.spec_from_file_location("emitted", Path(__file__).with_name("__init__.py"))
assert _spec and _spec.loader
emitted = sys.modules["emitted"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(emitted)
kernels = emitted.kernels

Operands = tuple[Tensor, Tensor, Optional[Tensor], Optional[Tensor]]
Product = Callable[[Tensor, Tensor, Optional[Tensor], Optional[Tensor]], Tensor]

# For the largest error of any output, as a share of the largest output.
TOLERANCE = {"bf16": 8e-3, "fp16": 2e-3, "tf32": 2e-3, "fp32": 1e-4, "fp8": 3e-2}
BURST_US = 2000
ROUNDS = 15


def random_operands(kernel: "kernels.Kernel") -> Operands:
    m, n, k, type_name, layout, has_bias, groups = kernel.key
    dtype = kernels.TYPES[type_name]

    def uniform(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
        return (2 * torch.rand(shape, device="cuda") - 1).to(dtype)

    stack = [groups] if groups else []
    a = uniform(k, m).mT if layout[0] == "T" else uniform(m, k)
    b = uniform(*stack, n, k).mT if layout[1] == "T" else uniform(*stack, k, n)
    ends = torch.tensor(list(itertools.accumulate(kernel.group_rows)), dtype=torch.int32, device="cuda")
    return a, b, uniform(n, dtype=kernels.output_type(dtype)) if has_bias else None, ends if groups else None


def reference(kernel: "kernels.Kernel", a: Tensor, b: Tensor, bias: Optional[Tensor]) -> Tensor:
    pairs = zip(a.split(list(kernel.group_rows)), b) if kernel.group_rows else [(a, b)]
    exact = torch.cat([rows.double() @ weights.double() for rows, weights in pairs])
    return exact if bias is None else exact + bias


def pytorch_product(kernel: "kernels.Kernel") -> Product:
    one = torch.ones((), device="cuda")
    if kernel.group_rows:
        return lambda a, b, bias, ends: torch._grouped_mm(a, b, ends)
    if kernel.key[3] == "fp8":
        return lambda a, b, bias, ends: torch._scaled_mm(a, b, one, one, bias, None, torch.bfloat16, True)
    return lambda a, b, bias, ends: torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    elapsed_ms = start.elapsed_time(end)
    # A rest keeps the card under its power cap.
    time.sleep(5 * elapsed_ms / 1000)
    return 1000 * elapsed_ms


def times_us(products: list[Product], sets: list[Operands]) -> list[float]:
    """Medians of graph replays taken in turn, over operands that rotate past L2."""

    def captured(product: Product, calls: int) -> torch.cuda.CUDAGraph:
        product(*sets[0])
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for call in range(calls):
                product(*sets[call % len(sets)])
        return graph

    calls = min(256, max(2, round(2 * BURST_US / replay_us(captured(products[0], 2)))))
    graphs = [captured(product, calls) for product in products]
    rounds = [[replay_us(graph) / calls for graph in graphs] for _ in range(ROUNDS)]
    return [statistics.median(samples) for samples in zip(*rounds)]


def check(kernel: "kernels.Kernel") -> bool:
    torch.backends.cuda.matmul.allow_tf32 = kernel.key[3] == "tf32"
    sets = [random_operands(kernel)]
    a, b, bias, _ = sets[0]

    def ours(a: Tensor, b: Tensor, bias: Optional[Tensor], ends: Optional[Tensor]) -> Tensor:
        return kernels.launch(kernel, a, b, bias, ends)

    exact = reference(kernel, a, b, bias)
    # PyTorch hands this memory out again, so an output that is never written stays NaN.
    torch.full_like(exact, torch.nan, dtype=kernels.output_type(a.dtype))
    error = ((ours(*sets[0]) - exact).abs().max() / exact.abs().max()).item()
    if not error <= TOLERANCE[kernel.key[3]]:
        print(f"{kernel.path.name}: WRONG, with an error of {error:.1e}")
        return False

    l2_bytes = torch.cuda.get_device_properties(a.device).L2_cache_size
    sets += [random_operands(kernel) for _ in range(min(255, 4 * l2_bytes // (a.nbytes + b.nbytes)))]
    torch.cuda.synchronize()
    theirs = pytorch_product(kernel)
    try:
        theirs(*sets[0])
    except RuntimeError:
        print(f"{kernel.path.name}: error {error:.1e}, {times_us([ours], sets)[0]:.1f} us; PyTorch cannot run it")
        return True
    own_us, pytorch_us = times_us([ours, theirs], sets)
    print(f"{kernel.path.name}: error {error:.1e}, {own_us:.1f} us, PyTorch {pytorch_us:.1f} us, {pytorch_us / own_us:.2f}x")
    return True


def main() -> int:
    capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
    unfit = [kernel for kernel in kernels.KERNELS.values() if kernel.capability != capability]
    if unfit or not kernels.KERNELS:
        print(f"{unfit[0].path.name} needs a GPU for {unfit[0].target}" if unfit else "no kernels here", file=sys.stderr)
        return 2
    with ThreadPoolExecutor() as pool:
        list(pool.map(kernels.build, kernels.KERNELS.values()))
    return 0 if all([check(kernel) for kernel in kernels.KERNELS.values()]) else 1


if __name__ == "__main__":
    sys.exit(main())
