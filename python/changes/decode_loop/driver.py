"""NVIDIA's driver, through ctypes."""

import ctypes
import functools

MAX_DYNAMIC_SHARED_BYTES = 8  # The driver's number for this attribute of a kernel.


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def error_of(function: str, status: int) -> RuntimeError:
    text = ctypes.c_char_p()
    library().cuGetErrorString(status, ctypes.byref(text))
    return RuntimeError(f"{function}: {(text.value or b'an unknown error').decode()}")


def call(function: str, *arguments: object) -> None:
    status = getattr(library(), function)(*arguments)
    if status:
        raise error_of(function, status)


def load(code: bytes, entry: str, shared_bytes: int) -> ctypes.c_void_p:
    """A kernel in the current context, which may be launched with so much shared memory."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), code)
    call("cuModuleGetFunction", ctypes.byref(function), module, entry.encode())
    call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
    return function
