"""Finds the .cu files in this folder, builds each kernel with PyTorch's NVRTC when it is first used, and launches it."""

import functools
import hashlib
import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from . import compiler
from .launcher import Launcher

MARK = "// warpsight: "
PLAN_MARK = "// launches: "
MEASURED = Path(__file__).with_name("measured.json")
TYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "tf32": torch.float32,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
}
_TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}


class FusedGemm(NamedTuple):
    """C [m, n] = A [m, k] @ B [k, n]. The size that is 0 is the layer's rows, which come at run time."""

    m: int
    n: int
    k: int
    dtype: str
    layout: str
    bias: bool = False
    groups: int = 0
    gate: str | None = None

    def with_rows(self, rows: int) -> "FusedGemm":
        return self._replace(m=self.m or rows, k=self.k or rows)

    def split(self) -> tuple["FusedGemm", int]:
        """The product with its rows left open, and those. A weight's gradient sums over them."""
        return (self._replace(k=0), self.k) if self.layout == "TN" else (self._replace(m=0), self.m)


@dataclass(frozen=True)
class Kernel:
    path: Path
    digest: str
    product: FusedGemm
    rows: range
    # The rows that its file was asked or tuned for.
    own_rows: int | None
    variant: int
    group_rows: tuple[int, ...]
    capability: tuple[int, ...]
    target: str
    # Its launches, as JSON.
    plan: str

    @property
    def key(self) -> str:
        return f"{self.digest}-{self.variant}"


def _read(path: Path) -> list[Kernel]:
    source = path.read_bytes()
    first_line, *lines = source.decode("utf-8-sig", "replace").split("\n")
    if not first_line.startswith(MARK):
        return []
    about = json.loads(first_line[len(MARK) :])
    plans = [line[len(PLAN_MARK) :] for line in lines if line.startswith(PLAN_MARK)]
    if len(plans) != len(about["variants"]):
        raise ImportError(f"{path} does not list the launches of each variant at its end; emit it again")
    groups = tuple(about["groups"] or ())
    sizes = (about[name] for name in ("m", "n", "k", "dtype", "layout", "bias"))
    product, _ = FusedGemm._make((*sizes, len(groups), about["gate"])).split()
    return [
        Kernel(
            path=path,
            digest=hashlib.sha256(source).hexdigest()[:32],
            product=product,
            rows=range(first, last + 1),
            own_rows=about["ownRows"],
            variant=variant,
            group_rows=groups,
            capability=tuple(map(int, about["computeCapability"].split("."))),
            target=about["target"],
            plan=plans[variant],
        )
        for variant, (first, last) in enumerate(about["variants"])
    ]


KERNELS = [kernel for path in sorted(Path(__file__).parent.glob("*.cu")) for kernel in _read(path)]


def build(kernel: Kernel) -> bytes:
    return compiler.machine_code(kernel.path, kernel.target, [f"-DVARIANT={kernel.variant}"])


def build_all(some: Iterable[Kernel]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, some))


@functools.cache
def launcher_of(kernel: Kernel, device: int) -> Launcher:
    return Launcher(build(kernel), json.loads(kernel.plan), device)


def type_name(dtype: torch.dtype) -> str:
    if dtype != torch.float32:
        return _TYPE_NAMES.get(dtype, "")
    # From PyTorch 2.9, reading allow_tf32 raises once fp32_precision has been set.
    matmul = torch.backends.cuda.matmul
    allowed = matmul.fp32_precision == "tf32" if torch.__version__ >= "2.9" else matmul.allow_tf32
    return "tf32" if allowed else "fp32"


def output_type(dtype: torch.dtype) -> torch.dtype:
    return torch.bfloat16 if dtype == torch.float8_e4m3fn else dtype


def is_transposed(matrix: Tensor) -> bool:
    return matrix.stride(-2) == 1 and matrix.stride(-1) != 1


def read_measured() -> dict[str, dict[str, float]]:
    """By card and kernel, PyTorch's time over the kernel's, as check.py found it."""
    measured: dict[str, dict[str, float]] = json.loads(MEASURED.read_bytes()) if MEASURED.exists() else {}
    return measured


@functools.cache
def usable_on(device: int) -> list[Kernel]:
    """The kernels for this card, but for those that were measured to be slower than PyTorch on it."""
    capability = torch.cuda.get_device_capability(device)
    ratios = read_measured().get(torch.cuda.get_device_name(device), {})
    return [kernel for kernel in KERNELS if kernel.capability == capability and ratios.get(kernel.key, 1) >= 1]


@functools.lru_cache(4096)
def kernel_for(product: FusedGemm, device: int) -> Kernel | None:
    wanted, rows = product.split()
    fitting = [kernel for kernel in usable_on(device) if kernel.product == wanted and rows in kernel.rows]
    return max(fitting, key=lambda kernel: kernel.own_rows == rows, default=None)


def find(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    group_ends: Tensor | None = None,
    up: Tensor | None = None,
    gate: str | None = None,
) -> Kernel | None:
    """The kernel for a @ b on their card, with each as it lies in memory."""
    (m, k), n = a.shape, b.shape[-1]
    groups = 0 if group_ends is None else b.shape[0]
    # The kernel takes bare pointers, so whatever does not fit is left to PyTorch, which also words the error.
    expected = [
        (b, a.dtype, (groups, k, n) if groups else (k, n)),
        (up, a.dtype, (k, n)),
        (bias, output_type(a.dtype), (n,)),
        (group_ends, torch.int32, (groups,)),
    ]
    fits = all(t is None or (t.device, t.dtype, t.shape) == (a.device, dtype, shape) for t, dtype, shape in expected)
    if not (fits and a.is_cuda and m * n * k > 0 and (up is None or is_transposed(up))):
        return None
    layout = "".join("T" if is_transposed(matrix) else "N" for matrix in (a, b))
    return kernel_for(FusedGemm(m, n, k, type_name(a.dtype), layout, bias is not None, groups, gate), a.get_device())


def _packed(matrix: Tensor) -> Tensor:
    stored = (matrix.mT if is_transposed(matrix) else matrix).contiguous()
    return stored.clone() if stored.data_ptr() % 16 else stored


def launch(
    kernel: Kernel,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    group_ends: Tensor | None = None,
    up: Tensor | None = None,
) -> Tensor:
    device = a.get_device()
    launcher = launcher_of(kernel, device)
    rows = a.shape[1 if kernel.product.layout == "TN" else 0]
    output = a.new_empty((a.shape[0], b.shape[-1]), dtype=output_type(a.dtype))
    workspace_bytes = launcher.workspace_bytes(rows)
    tensors = (
        *(None if matrix is None else _packed(matrix) for matrix in (a, b, up)),
        output,
        *(None if vector is None else vector.contiguous() for vector in (bias, group_ends)),
        a.new_empty(workspace_bytes, dtype=torch.uint8) if workspace_bytes else None,
    )
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    launcher.run(rows, torch._C._cuda_getCurrentRawStream(device), *addresses)
    return output
