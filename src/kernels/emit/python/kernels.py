"""Finds the .cu files in this folder, builds each with nvcc when it is first used, and launches it."""

import ctypes
import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Optional

import torch
from torch import Tensor

MARK = "// warpsight: "
TYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "tf32": torch.float32,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
}

# m, n, k, the type, the layout, whether there is a bias, and the number of groups or 0.
Key = tuple[int, int, int, str, str, bool, int]


@dataclass(frozen=True)
class Kernel:
    path: Path
    key: Key
    group_rows: tuple[int, ...]
    capability: tuple[int, ...]
    target: str
    workspace_bytes: int
    constant_b: bool


def _read(path: Path) -> Optional[Kernel]:
    first_line = path.read_text(encoding="utf-8").partition("\n")[0]
    if not first_line.startswith(MARK):
        return None
    about = json.loads(first_line[len(MARK) :])
    rows = tuple(about["groups"] or ())
    key = (about["m"], about["n"], about["k"], about["dtype"], about["layout"], about["bias"], len(rows))
    capability = tuple(map(int, about["computeCapability"].split(".")))
    return Kernel(path, key, rows, capability, about["target"], about["workspaceBytes"], about["constantB"])


KERNELS = {kernel.key: kernel for kernel in map(_read, sorted(Path(__file__).parent.glob("*.cu"))) if kernel}


def _nvcc() -> str:
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin")
    if not nvcc:
        raise RuntimeError("nvcc is needed to build these kernels once: put it on the PATH, or set CUDA_HOME")
    return nvcc


def build(kernel: Kernel) -> Path:
    """The shared library, which is kept under the user's cache folder by a digest of its source."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warpsight"
    folder = Path(os.environ.get("WARPSIGHT_CACHE") or cache) / "emitted"
    library = folder / f"{hashlib.sha256(kernel.path.read_bytes()).hexdigest()[:32]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # Several ranks may build at once, so the file appears by rename.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # nvcc passes paths through a shell, so it gets a copy under a plain name.
            shutil.copyfile(kernel.path, Path(scratch) / "kernel.cu")
            target = f"-gencode=arch={kernel.target.replace('sm', 'compute')},code={kernel.target}"
            command = [_nvcc(), "-std=c++17", target, "-shared", "-Xcompiler", "-fPIC", "kernel.cu", "-o", "kernel.so"]
            result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if result.returncode != 0:
                raise RuntimeError(f"{kernel.path} did not compile:\n{result.stderr}")
            os.replace(Path(scratch) / "kernel.so", library)
    return library


@functools.cache
def _entry(kernel: Kernel) -> Callable[..., Optional[bytes]]:
    entry = ctypes.CDLL(str(build(kernel))).warpsight_matmul
    entry.argtypes = [ctypes.c_void_p] * 6 + [ctypes.c_int, ctypes.c_void_p]
    entry.restype = ctypes.c_char_p
    return entry


def type_name(dtype: torch.dtype) -> str:
    if dtype == torch.float32:
        return "tf32" if torch.backends.cuda.matmul.allow_tf32 else "fp32"
    return next((name for name, known in TYPES.items() if known == dtype), "")


def output_type(dtype: torch.dtype) -> torch.dtype:
    return torch.bfloat16 if dtype == torch.float8_e4m3fn else dtype


def is_transposed(matrix: Tensor) -> bool:
    return matrix.stride(-2) == 1 and matrix.stride(-1) != 1


def find(a: Tensor, b: Tensor, bias: Optional[Tensor], group_ends: Optional[Tensor]) -> Optional[Kernel]:
    """The kernel for a @ b on their card, with each as it lies in memory."""
    layout = "".join("T" if is_transposed(matrix) else "N" for matrix in (a, b))
    groups = 0 if group_ends is None else b.shape[0]
    kernel = KERNELS.get((a.shape[0], b.shape[-1], a.shape[1], type_name(a.dtype), layout, bias is not None, groups))
    # The kernel takes bare pointers, so whatever does not fit is left to PyTorch, which also words the error.
    expected = [
        (b, a.dtype, (*([groups] if groups else []), a.shape[1], b.shape[-1])),
        (bias, output_type(a.dtype), (b.shape[-1],)),
        (group_ends, torch.int32, (groups,)),
    ]
    fits = all(t is None or (t.device, t.dtype, t.shape) == (a.device, dtype, shape) for t, dtype, shape in expected)
    usable = kernel and fits and a.is_cuda and torch.cuda.get_device_capability(a.device) == kernel.capability
    return kernel if usable else None


def _packed(matrix: Tensor) -> Tensor:
    stored = (matrix.mT if is_transposed(matrix) else matrix).contiguous()
    return stored.clone() if stored.data_ptr() % 16 else stored


def launch(kernel: Kernel, a: Tensor, b: Tensor, bias: Optional[Tensor], group_ends: Optional[Tensor]) -> Tensor:
    with torch.cuda.device(a.device):
        stored_a, stored_b = _packed(a), _packed(b)
        if kernel.constant_b and stored_b.data_ptr() != b.data_ptr():
            # The copy is fresh, not constant. Any ordinary kernel in between makes sure that it has landed.
            stored_b[..., :1, :1].clone()
        output = a.new_empty((a.shape[0], b.shape[-1]), dtype=output_type(a.dtype))
        workspace = a.new_empty(kernel.workspace_bytes, dtype=torch.uint8) if kernel.workspace_bytes else None
        vectors = [None if vector is None else vector.contiguous() for vector in (bias, group_ends)]
        pointers = [None if t is None else t.data_ptr() for t in (stored_a, stored_b, output, *vectors, workspace)]
        error = _entry(kernel)(*pointers, a.device.index, torch.cuda.current_stream().cuda_stream)
    if error:
        raise RuntimeError(f"{kernel.path.name}: {error.decode()}")
    return output
