"""Builds the kernels in cu/ for the current card, and launches them."""

from __future__ import annotations

import ctypes
from pathlib import Path

import torch

from . import compiler, driver
from .giving_way import GiveWay

SOURCES = Path(__file__).with_name("cu")


class Kernel:
    """A kernel whose one parameter is a struct, loaded on the current card."""

    def __init__(self, file_name: str, entry: str, defines: dict[str, int]) -> None:
        major, minor = torch.cuda.get_device_capability()
        options = ["-default-device", *(f"-D{name}={defines[name]}" for name in sorted(defines))]
        self.shared_bytes = defines.get("SHARED_BYTES", 0)
        try:
            code = compiler.machine_code(SOURCES / file_name, f"sm_{major}{minor}{'a' if major == 9 else ''}", options)
            self.function = driver.load(code, entry, self.shared_bytes)
        except compiler.CompileError as error:
            raise GiveWay(str(error)) from error
        except RuntimeError as error:
            raise GiveWay(f"the driver does not take {file_name} ({error})") from error

    def launch(self, parameter: ctypes.Structure, blocks: int, threads: int, cooperative: bool = False) -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(parameter))
        arguments = self.function, blocks, 1, 1, threads, 1, 1, self.shared_bytes, stream, parameters
        if cooperative:
            driver.call("cuLaunchCooperativeKernel", *arguments)
        else:
            driver.call("cuLaunchKernel", *arguments, None)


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
