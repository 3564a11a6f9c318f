"""Builds each kernel in this folder, checks it against fp64, and times it against PyTorch.

The ratios go to measured.json, and the op then leaves to PyTorch the rows at which PyTorch was faster on this card.
Exits with 1 if a kernel is wrong.
"""

import importlib.util
import itertools
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import torch
from torch import Tensor

if TYPE_CHECKING:
    from . import kernels, ops
else:
    # The folder may have a name that cannot be imported.
    _spec = importlib.util.spec_from_file_location("emitted", Path(__file__).with_name("__init__.py"))
    emitted = sys.modules["emitted"] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(emitted)
    kernels, ops = emitted.kernels, emitted.ops


class Operands(NamedTuple):
    a: Tensor
    b: Tensor
    bias: Tensor | None
    group_ends: Tensor | None
    up: Tensor | None


Implementation = Callable[[Operands], Tensor]

# For the largest error of any output, as a share of the largest output.
TOLERANCE = {"bf16": 8e-3, "fp16": 2e-3, "tf32": 2e-3, "fp32": 1e-4, "fp8": 3e-2}
BURST_US = 600
MOST_CALLS = 64
ROUNDS = 7
# A range that goes on further is tried at this many rows.
MOST_ROWS_TRIED = 8192


def random_sets(kernel: kernels.Kernel, rows: int, count: int) -> list[Operands]:
    m, n, k, type_name, layout, has_bias, groups, gate = kernel.product.with_rows(rows)
    dtype = kernels.TYPES[type_name]

    def uniform(*shape: int, is_turned: bool = False, dtype: torch.dtype = dtype) -> list[Tensor]:
        size = math.prod(shape)
        # Each one starts on a cache line, as it would if it were allocated alone.
        values = torch.empty(count, math.ceil(size / 256) * 256, device="cuda").uniform_(-1, 1).to(dtype)
        stored = (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape
        return [each[:size].view(stored).mT if is_turned else each[:size].view(stored) for each in values]

    a = uniform(m, k, is_turned=layout[0] == "T")
    b = uniform(*([groups] if groups else []), k, n, is_turned=layout[1] == "T")
    up = uniform(k, n, is_turned=True) if gate else None
    bias = uniform(n, dtype=kernels.output_type(dtype))[0] if has_bias else None
    ends = torch.tensor([*itertools.accumulate(kernel.group_rows)], dtype=torch.int32, device="cuda")
    return [Operands(a[i], b[i], bias, ends if groups else None, up[i] if up else None) for i in range(count)]


def reference(kernel: kernels.Kernel, given: Operands) -> Tensor:
    a, b = given.a.double(), given.b.double()
    if kernel.group_rows:
        return torch.cat([rows @ weights for rows, weights in zip(a.split(list(kernel.group_rows)), b, strict=True)])
    if kernel.product.gate and given.up is not None:
        return ops.ACTIVATIONS[kernel.product.gate](a @ b) * (a @ given.up.double())
    return a @ b if given.bias is None else a @ b + given.bias


def pytorch_product(kernel: kernels.Kernel) -> Implementation:
    one, gate = torch.ones((), device="cuda"), kernel.product.gate
    if kernel.group_rows:
        return lambda x: torch._grouped_mm(x.a, x.b, x.group_ends)
    if kernel.product.dtype == "fp8":
        return lambda x: torch._scaled_mm(x.a, x.b, one, one, x.bias, None, torch.bfloat16, True)
    if gate:
        return lambda x: ops.ACTIVATIONS[gate](x.a @ x.b) * (x.a @ cast(Tensor, x.up))
    return lambda x: torch.mm(x.a, x.b) if x.bias is None else torch.addmm(x.bias, x.a, x.b)


def replay_us(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    elapsed_ms: float = start.elapsed_time(end)
    # A rest keeps the card under its power cap.
    time.sleep(2 * elapsed_ms / 1000)
    return 1000 * elapsed_ms


def times_us(products: list[Implementation], sets: list[Operands]) -> list[float]:
    """Medians of graph replays taken in turn, over operands that rotate past L2."""

    def captured(product: Implementation, calls: int) -> torch.cuda.CUDAGraph:
        product(sets[0])
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for call in range(calls):
            product(sets[call % len(sets)])
        graph.capture_end()
        return graph

    calls = max(2, len(sets), min(MOST_CALLS, round(2 * BURST_US / replay_us(captured(products[0], 2)))))
    graphs = [captured(product, calls) for product in products]
    rounds = [[replay_us(graph) / calls for graph in graphs] for _ in range(ROUNDS)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def ratio_at(kernel: kernels.Kernel, rows: int) -> float:
    """PyTorch's time over the kernel's. It is 0 where the kernel is wrong, and 1 where PyTorch cannot run."""
    title = f"{kernel.path.name}, {rows} row{'s' * (rows > 1)}"
    given = random_sets(kernel, rows, 1)[0]

    def ours(operands: Operands) -> Tensor:
        return kernels.launch(kernel, *operands)

    exact = reference(kernel, given)
    # PyTorch hands this memory out again, so an output that is never written stays NaN.
    torch.full_like(exact, torch.nan, dtype=kernels.output_type(given.a.dtype))
    error = ((ours(given) - exact).abs().max() / exact.abs().max()).item()
    if not error <= TOLERANCE[kernel.product.dtype] * (2 if kernel.product.gate else 1):
        print(f"{title}: WRONG, with an error of {error:.1e}")
        return 0

    l2_bytes = torch.cuda.get_device_properties(given.a.device).L2_cache_size
    sets = random_sets(kernel, rows, min(MOST_CALLS, 1 + 3 * l2_bytes // (given.a.nbytes + given.b.nbytes)))
    theirs = pytorch_product(kernel)
    try:
        theirs(given)
    except RuntimeError:
        print(f"{title}: error {error:.1e}, {times_us([ours], sets)[0]:.1f} us; PyTorch cannot run it")
        return 1
    own_us, their_us = times_us([ours, theirs], sets)
    print(f"{title}: error {error:.1e}, {own_us:.1f} us, PyTorch {their_us:.1f} us, {their_us / own_us:.2f}x")
    return their_us / own_us


def measure(kernel: kernels.Kernel) -> float:
    """The lower ratio of its range's two ends, or the ratio at the rows that it was asked for."""
    torch.set_float32_matmul_precision("high" if kernel.product.dtype == "tf32" else "highest")
    first, last = kernel.rows[0], min(kernel.rows[-1], max(kernel.rows[0], MOST_ROWS_TRIED))
    own = {kernel.own_rows} if kernel.own_rows and kernel.own_rows in kernel.rows else set()
    ratios = {rows: ratio_at(kernel, rows) for rows in sorted({first, last, *own})}
    torch.cuda.empty_cache()
    return min(ratios[rows] for rows in own) if own and all(ratios.values()) else min(ratios.values())


def main() -> int:
    capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else None
    unfit = [kernel for kernel in kernels.KERNELS if kernel.capability != capability]
    if unfit or not kernels.KERNELS:
        cause = f"{unfit[0].path.name} needs a GPU for {unfit[0].target}" if unfit else "no kernels here"
        print(cause, file=sys.stderr)
        return 2
    try:
        kernels.build_all(kernels.KERNELS)
    except kernels.compiler.CompileError as error:
        print(error, file=sys.stderr)
        return 2
    # Graphs cannot be captured on the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        ratios = {kernel.key: round(measure(kernel), 3) for kernel in kernels.KERNELS}
    slower = sum(ratio < 1 for ratio in ratios.values())
    print(f"{len(ratios) - slower} of {len(ratios)} kernels are faster than PyTorch, which gets the others' rows.")
    try:
        measured = {**kernels.read_measured(), torch.cuda.get_device_name(): ratios}
        kernels.MEASURED.write_text(json.dumps(measured, indent=1) + "\n", encoding="utf-8")
    except OSError as error:
        print(f"The ratios could not be kept, so every kernel stays in use: {error}", file=sys.stderr)
    return 0 if all(ratios.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
