"""Compiles the kernels in cu/ with the NVRTC that comes with PyTorch, and launches them through the driver."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import torch

from .giving_way import GiveWay

SOURCES = Path(__file__).with_name("cu")
MAX_DYNAMIC_SHARED_BYTES = 8  # The driver's number for this attribute of a kernel.


@functools.cache
def nvrtc() -> ctypes.CDLL:
    if torch.version.cuda is None:
        raise GiveWay("this PyTorch is not built for CUDA")
    name = f"libnvrtc.so.{torch.version.cuda.partition('.')[0]}"
    for path in Path(torch.__file__).parent.parent.glob(f"nvidia/*/lib/{name}"):
        # NVRTC opens this library by name, and its folder is on no search path.
        for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(path))
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise GiveWay(f"PyTorch's NVRTC was not found ({error})") from error


def nvrtc_version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def strings(texts: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*texts)


def compiled(sources: dict[str, bytes], file_name: str, options: list[str]) -> bytes:
    library, program = nvrtc(), ctypes.c_void_p()
    headers = len(sources), strings(list(sources.values())), strings([name.encode() for name in sources])
    library.nvrtcCreateProgram(ctypes.byref(program), sources[file_name], file_name.encode(), *headers)

    def read(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{part}")(program, content)
        return content.raw

    try:
        if library.nvrtcCompileProgram(program, len(options), strings([option.encode() for option in options])):
            log = read("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise GiveWay(f"NVRTC {nvrtc_version()} cannot compile {file_name} with {options[0]}: {log}")
        return read("CUBIN")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def machine_code(file_name: str, target: str, defines: dict[str, int]) -> bytes:
    """Kept in the user's cache folder, by a digest of the sources, the options and the compiler."""
    sources = {path.name: path.read_bytes() for path in sorted(SOURCES.glob("*.cu*"))}
    options = [f"-arch={target}", "-std=c++17", *(f"-D{name}={value}" for name, value in defines.items())]
    digest = hashlib.sha256(repr((sources, file_name, options, nvrtc_version())).encode()).hexdigest()[:32]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = Path(os.environ.get("WARPSIGHT_CACHE") or caches / "warpsight", "decode", f"{digest}.cubin")
    with contextlib.suppress(OSError):
        # The driver takes no length, so it would read past the end of a file that was cut short.
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = compiled(sources, file_name, options)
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
