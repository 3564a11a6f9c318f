"""A card for decode_loop's tests where there is none: its kernels' source runs on the CPU, and graphs are replayed."""

import contextlib
import ctypes
import functools
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from fake_graphs import FakeGraph

from changes.decode_loop import capture, cuda
from changes.decode_loop.giving_way import GiveWay

CAN_EMULATE = bool(shutil.which("g++")) and platform.machine() == "x86_64"
LAUNCHER = """
#include "instructions.cuh"
#include "{file_name}"
extern "C" bool launch(const void* parameter, int blocks, int threads, bool is_cooperative) {{
  return emulator::launch({entry}, parameter, blocks, threads, is_cooperative);
}}
"""


@functools.cache
def emulated_kernel(file_name, entry, **defines):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(cuda.SOURCES, folder, dirs_exist_ok=True)
        shutil.copy(Path(__file__).with_name("emulator") / "instructions.cuh", folder)
        Path(folder, "launcher.cpp").write_text(LAUNCHER.format(file_name=file_name, entry=entry))
        options = ["-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-fno-gnu-unique", "-shared", "-fPIC"]
        options += [f"-D{name}={value}" for name, value in defines.items()]
        subprocess.run(["g++", *options, "-Wl,-Bsymbolic", "launcher.cpp", "-o", "kernel.so"], cwd=folder, check=True)
        library = ctypes.CDLL(f"{folder}/kernel.so")
    library.launch.restype = ctypes.c_bool

    def launch(parameter, blocks, threads, cooperative=False):
        assert library.launch(ctypes.byref(parameter), blocks, threads, cooperative), f"{entry} hangs"

    return SimpleNamespace(launch=launch)


def no_kernel(*_, **__):
    raise GiveWay("this card has no compiler")


@contextlib.contextmanager
def capturing(graph):
    graph.capture_begin()
    try:
        # Transformers asks whether a graph is being captured, and then does not look at the mask's values.
        with mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: True):
            yield [torch.cuda.Stream() for _ in range(capture.STREAMS)]
    finally:
        graph.capture_end()


@contextlib.contextmanager
def fake_card(has_kernels, sms=3):
    class Idle(contextlib.nullcontext):
        def __init__(self, *_):
            super().__init__()

        def wait_stream(self, *_):
            return self

        wait_event = record_event = record = synchronize = wait_stream

    card = SimpleNamespace(major=9, multi_processor_count=sms, total_memory=2**34)
    idle = dict.fromkeys(["Stream", "stream", "Event", "device", "current_stream"], Idle) | {"CUDAGraph": FakeGraph}
    with (
        mock.patch.multiple(torch.cuda, get_device_properties=lambda _: card, current_device=lambda: 0, **idle),
        mock.patch.object(cuda, "kernel", emulated_kernel if has_kernels else no_kernel),
        mock.patch.object(capture, "capturing", capturing),
        mock.patch.object(torch.Tensor, "is_cuda", True, create=True),
    ):
        yield
