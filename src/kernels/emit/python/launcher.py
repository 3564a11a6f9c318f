"""Makes the launches that a .cu file lists at its end, through the driver.

Encoding a launch's arguments takes longer than the launch. PyTorch hands out the same addresses step after step, so
the encoded launches are kept by their addresses. They hold no more than those, and so never go stale.
"""

import ctypes
import functools
import operator
import struct
from typing import Any

from . import driver

# A number, "rows", or an operation's name with two more sizes.
Size = int | str | list[Any]
# A launch's CUlaunchConfig, its kernel and its arguments.
Encoded = tuple[bytes, ctypes.c_void_p, "ctypes.Array[ctypes.c_char_p]"]

OPERATIONS = {"plus": operator.add, "times": operator.mul, "dividedUp": lambda a, b: -(-a // b)}
BUFFERS = "a", "b", "up", "c", "bias", "group_ends", "workspace"
KEPT_CALLS = 2048
MAP_BYTES = 128
SWIZZLE_128_BYTES = 3
# A CUlaunchAttribute that lets a kernel start before the one ahead of it ends.
DEPENDENT = ctypes.create_string_buffer(struct.pack("I4xI", 6, 1), 72)


def value_of(size: Size, rows: int) -> int:
    if isinstance(size, list):
        result: int = OPERATIONS[size[0]](value_of(size[1], rows), value_of(size[2], rows))
        return result
    return rows if isinstance(size, str) else size


@functools.lru_cache(4 * KEPT_CALLS)
def tensor_map(address: int, *form: int) -> bytes:
    """Takes what `Launcher::tensor_map` does in the .cu file."""
    type_code, matrices, rows, columns, pitch_bytes, box_rows, box_columns, promotion = form
    room = ctypes.create_string_buffer(2 * MAP_BYTES)
    start = -ctypes.addressof(room) % MAP_BYTES
    sizes, strides = struct.pack("3Q", columns, rows, matrices), struct.pack("2Q", pitch_bytes, rows * pitch_bytes)
    box, every_element = struct.pack("3I", box_columns, box_rows, 1), struct.pack("3I", 1, 1, 1)
    matrix = type_code, 3, ctypes.c_void_p(address), sizes, strides
    tiling = box, every_element, 0, SWIZZLE_128_BYTES, promotion, 0
    driver.call("cuTensorMapEncodeTiled", ctypes.byref(room, start), *matrix, *tiling)
    return room.raw[start : start + MAP_BYTES]


def argument_bytes(argument: dict[str, Any], addresses: dict[str, int], rows: int) -> bytes:
    at = [addresses[buffer] + value_of(offset_bytes, rows) for buffer, offset_bytes in argument["pointers"]]
    sizes = [size if type(size) is int else value_of(size, rows) for size in argument["sizes"]]
    if argument["kind"] == "tensorMap":
        return tensor_map(*at, *sizes)
    if argument["kind"] == "product":
        return struct.pack("5Q2q4if4x", *at, *sizes, 1)
    return bytes(MAP_BYTES) if argument["kind"] == "noMap" else struct.pack("Q", *at, *sizes)


class Launcher:
    """One variant of a file, on one card."""

    def __init__(self, code: bytes, plan: dict[str, Any], device: int) -> None:
        self.code, self.plan, self.context, card = code, plan, ctypes.c_void_p(), ctypes.c_int()
        driver.call("cuDeviceGet", ctypes.byref(card), device)
        driver.call("cuDevicePrimaryCtxRetain", ctypes.byref(self.context), card)
        cuda = driver.library()
        self.enter, self.leave, self.launch = cuda.cuCtxPushCurrent_v2, cuda.cuCtxPopCurrent_v2, cuda.cuLaunchKernelEx
        self.encoded = functools.lru_cache(KEPT_CALLS)(self.encode)

    @functools.cached_property
    def functions(self) -> list[ctypes.c_void_p]:
        return [driver.load(self.code, each["entry"], each["sharedBytes"]) for each in self.plan["launches"]]

    def workspace_bytes(self, rows: int) -> int:
        return value_of(self.plan["workspaceBytes"], rows)

    def encode(self, rows: int, stream: int, *buffers: int) -> list[Encoded]:
        addresses, launches = dict(zip(BUFFERS, buffers, strict=True)), []
        for function, each in zip(self.functions, self.plan["launches"], strict=True):
            shape = value_of(each["blocks"], rows), 1, 1, each["threads"], 1, 1, each["sharedBytes"]
            config = struct.pack("7I2QI4x", *shape, stream, ctypes.addressof(DEPENDENT), each["dependent"])
            arguments = [argument_bytes(argument, addresses, rows) for argument in each["args"]]
            launches.append((config, function, (ctypes.c_char_p * len(arguments))(*arguments)))
        return launches

    def run(self, *call: int) -> None:
        """Takes the rows, the stream and the addresses of BUFFERS, with 0 for those that the product lacks."""
        # The thread's current card may be another, and a new thread has none.
        if status := self.enter(self.context):
            raise driver.error_of("cuCtxPushCurrent", status)
        try:
            for config, function, arguments in self.encoded(*call):
                if status := self.launch(config, function, arguments, None):
                    raise driver.error_of("cuLaunchKernelEx", status)
        finally:
            self.leave(None)
