"""Writes a kernel's machine code to the standard output. Usage: compiler.py LIBNVRTC FILE OPTION…

This is a process of its own because NVRTC takes over SIGINT and SIGTERM as it compiles, and exits on either. A script
that saves its work on those would lose it.
"""

import ctypes
import sys
from pathlib import Path


def main(library_path: str, source_path: str, *options: str) -> None:
    # NVRTC opens this library by name, and its folder may be on no search path.
    for builtins in Path(library_path).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc, program, source = ctypes.CDLL(library_path), ctypes.c_void_p(), Path(source_path)
    headers = list(source.parent.glob("*.cuh"))

    def strings(texts: list[bytes]) -> object:
        return (ctypes.c_char_p * len(texts))(*texts)

    def read(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, content)
        return content.raw

    texts, names = strings([each.read_bytes() for each in headers]), strings([each.name.encode() for each in headers])
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), len(headers), texts, names
    )
    if nvrtc.nvrtcCompileProgram(program, len(options), strings([option.encode() for option in options])):
        sys.exit(read("ProgramLog").rstrip(b"\0").decode(errors="replace"))
    sys.stdout.buffer.write(read("CUBIN"))


if __name__ == "__main__":
    main(*sys.argv[1:])
