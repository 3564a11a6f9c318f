"""Times cuBLAS on random products through PyTorch, for fitting and checking the planner.

    python scripts/measure_gemm.py OUT.csv COUNT SEED

A row is the median of 9 calls: kernel time from the profiler, summed where a call has two kernels,
with the operands taken in turn from a pool far larger than L2, in bursts too short to meet the power cap.
"""

import csv
import json
import math
import random
import statistics
import sys
import tempfile
import time
from typing import NamedTuple

import torch

TYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "tf32": torch.float32,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
}
POOL_ELEMENTS = 2**30
CALLS = 9
SHAPES_PER_TRACE = 200


class Shape(NamedTuple):
    dtype: str
    layout: str
    m: int
    n: int
    k: int
    batch: int


def random_shape(rng: random.Random) -> Shape:
    def size(least: int, most: int, unit: int) -> int:
        value = math.exp(rng.uniform(math.log(least), math.log(most)))
        return max(unit, round(value / unit) * unit)

    while True:
        dtype = rng.choices(list(TYPES), [50, 8, 17, 16, 9])[0]
        layout = "NT" if dtype == "fp8" else rng.choice(["NT", "NT", "NN", "TN"])
        unit = 16 if dtype == "fp8" else rng.choice([1, 8, 64, 64, 64, 128, 256])
        if dtype != "fp8" and rng.random() < 0.12:
            batch, m, n, k = size(2, 2048, 2), size(16, 2048, unit), size(32, 2048, unit), size(32, 2048, unit)
        else:
            few_rows = rng.random() < 0.25
            m = size(1, 128, 16 if dtype == "fp8" else 1) if few_rows else size(128, 32768, unit)
            batch, n, k = 1, size(128, 49152, unit), size(64, 32768, unit)
        flops_limit = 3e11 if dtype == "fp32" or unit == 1 else 1.5e12
        if 2 * batch * m * n * k <= flops_limit and batch * (m * k + n * k + m * n) <= POOL_ELEMENTS // 2:
            return Shape(dtype, layout, m, n, k, batch)


class Pool:
    """Random values, handed out in turn so that no operand is still in L2."""

    def __init__(self) -> None:
        values = torch.randn(POOL_ELEMENTS, device="cuda")
        self.values = {dtype: values.to(dtype) for dtype in set(TYPES.values())}
        self.offset = 0

    def take(self, shape: Shape, rows: int, columns: int, transposed: bool) -> torch.Tensor:
        count = shape.batch * rows * columns
        start = self.offset if self.offset + count <= POOL_ELEMENTS else 0
        self.offset = (start + count + 4095) // 4096 * 4096
        flat = self.values[TYPES[shape.dtype]][start : start + count]
        stacked = flat.view(shape.batch, columns, rows).mT if transposed else flat.view(shape.batch, rows, columns)
        return stacked if shape.batch > 1 else stacked[0]


def run_burst(shape: Shape, pool: Pool, one: torch.Tensor) -> None:
    torch.backends.cuda.matmul.allow_tf32 = shape.dtype == "tf32"
    started = time.perf_counter()
    for _ in range(CALLS):
        a = pool.take(shape, shape.m, shape.k, shape.layout[0] == "T")
        b = pool.take(shape, shape.k, shape.n, shape.layout[1] == "T")
        if shape.dtype == "fp8":
            torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16)
        else:
            (torch.bmm if shape.batch > 1 else torch.mm)(a, b)
    one.fill_(1)  # marks the end of this shape's kernels
    torch.cuda.synchronize()
    time.sleep(min(0.05, 3 * (time.perf_counter() - started)))


def measure(shapes: list[Shape], pool: Pool) -> list[list[object]]:
    one = torch.ones((), device="cuda")
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        time.sleep(0.1)
        for shape in shapes:
            run_burst(shape, pool, one)
        time.sleep(0.1)
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        with open(f"{folder}/trace.json") as trace:
            kernels = [event for event in json.load(trace)["traceEvents"] if event.get("cat") == "kernel"]
    kernels.sort(key=lambda kernel: kernel["ts"])
    ends = [index for index, kernel in enumerate(kernels) if "FillFunctor" in kernel["name"]]

    rows: list[list[object]] = []
    for shape, start, end in zip(shapes, [-1, *ends][:-1], ends, strict=True):
        burst = kernels[start + 1 : end]
        each = len(burst) // CALLS
        times_us = [sum(kernel["dur"] for kernel in burst[call * each :][:each]) for call in range(CALLS)]
        main = max(burst[:each], key=lambda kernel: kernel["dur"])
        name = main["name"].removeprefix("void ").removeprefix("cutlass::Kernel2<").split(">")[0].split("<")[0]
        rows.append([*shape, round(statistics.median(times_us), 2), each, "x".join(map(str, main["args"]["grid"])), name[:110]])
    return rows


def main(path: str, count: int, seed: int) -> None:
    rng = random.Random(seed)
    pool = Pool()
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Shape._fields, "time_us", "kernels", "grid", "kernel"])
        for first in range(0, count, SHAPES_PER_TRACE):
            writer.writerows(measure([random_shape(rng) for _ in range(min(SHAPES_PER_TRACE, count - first))], pool))
            file.flush()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
