"""Compiles the kernels in cu/ with the NVRTC that comes with PyTorch, and launches them through the driver."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from .giving_way import GiveWay

SOURCES = Path(__file__).with_name("cu")
MAX_DYNAMIC_SHARED_BYTES = 8  # The driver's number for this attribute of a kernel.


@functools.cache
def nvrtc() -> tuple[str, str]:
    """Its path and its version."""
    if torch.version.cuda is None:
        raise GiveWay("this PyTorch is not built for CUDA")
    name = f"libnvrtc.so.{torch.version.cuda.partition('.')[0]}"
    beside_torch = Path(torch.__file__).parent.parent.glob(f"nvidia/*/lib/{name}")
    try:
        library = ctypes.CDLL(str(next(beside_torch, name)))
        mapped = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    except OSError as error:
        raise GiveWay(f"PyTorch's NVRTC was not found ({error})") from error
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    path = next((line[line.index("/") :] for line in mapped if f"/{name}" in line), name)
    return path, f"{major.value}.{minor.value}"


def compiled(file_name: str, options: list[str]) -> bytes:
    path, version = nvrtc()
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("compiler.py"))]
    try:
        result = subprocess.run([*program, path, str(SOURCES / file_name), *options], capture_output=True)
    except OSError as error:
        raise GiveWay(f"no process could be started to compile {file_name} ({error})") from error
    if result.returncode:
        log = " ".join(result.stderr.decode(errors="replace").split())[:300]
        raise GiveWay(f"CUDA {version} cannot compile {file_name} with {options[0]}: {log}")
    return result.stdout


def machine_code(file_name: str, target: str, defines: dict[str, int]) -> bytes:
    """Kept in the user's cache folder, by a digest of the sources, the options and the compiler."""
    sources = {path.name: path.read_bytes() for path in sorted(SOURCES.glob("*.cu*"))}
    options = [
        f"-arch={target}",
        "-std=c++17",
        "-default-device",
        *(f"-D{name}={defines[name]}" for name in sorted(defines)),
    ]
    digest = hashlib.sha256(repr((sources, file_name, options, nvrtc()[1])).encode()).hexdigest()[:32]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = Path(os.environ.get("WARPSIGHT_CACHE") or caches / "warpsight", "decode", f"{digest}.cubin")
    with contextlib.suppress(OSError):
        # The driver takes no length, so it would read past the end of a file that was cut short.
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = compiled(file_name, options)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, path.name).write_bytes(hashlib.sha256(code).digest() + code)
            os.replace(Path(scratch, path.name), path)
    return code


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call_driver(function: str, *arguments: object) -> None:
    status = getattr(driver(), function)(*arguments)
    if status:
        text = ctypes.c_char_p()
        driver().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"{function}: {(text.value or b'an unknown error').decode()}")


class Kernel:
    """A kernel whose one parameter is a struct, loaded on the current card."""

    def __init__(self, file_name: str, entry: str, defines: dict[str, int]) -> None:
        major, minor = torch.cuda.get_device_capability()
        code = machine_code(file_name, f"sm_{major}{minor}{'a' if major == 9 else ''}", defines)
        module, self.function, self.shared_bytes = ctypes.c_void_p(), ctypes.c_void_p(), defines.get("SHARED_BYTES", 0)
        try:
            call_driver("cuModuleLoadData", ctypes.byref(module), code)
            call_driver("cuModuleGetFunction", ctypes.byref(self.function), module, entry.encode())
            call_driver("cuFuncSetAttribute", self.function, MAX_DYNAMIC_SHARED_BYTES, self.shared_bytes)
        except RuntimeError as error:
            raise GiveWay(f"the driver does not take {file_name} ({error})") from error

    def launch(self, parameter: ctypes.Structure, blocks: int, threads: int, cooperative: bool = False) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(parameter))
        arguments = self.function, blocks, 1, 1, threads, 1, 1, self.shared_bytes, stream, parameters
        if cooperative:
            call_driver("cuLaunchCooperativeKernel", *arguments)
        else:
            call_driver("cuLaunchKernel", *arguments, None)


_loaded: dict[object, Kernel | str] = {}


def kernel(file_name: str, entry: str, **defines: int) -> Kernel:
    """Each is built once for a card. So is the reason why it cannot be."""
    key = file_name, torch.cuda.current_device(), *defines.items()
    if key not in _loaded:
        try:
            _loaded[key] = Kernel(file_name, entry, defines)
        except GiveWay as reason:
            _loaded[key] = str(reason)
    found = _loaded[key]
    if isinstance(found, str):
        raise GiveWay(found)
    return found
