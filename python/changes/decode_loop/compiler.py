"""Compiles CUDA C++ with the NVRTC that comes with PyTorch, and keeps the machine code in the user's cache folder.

NVRTC takes over SIGINT and SIGTERM as it compiles, and exits on either. A script that saves its work on those would
lose it, so this file runs as a process of its own: compiler.py LIBNVRTC FILE TARGET OPTION…
"""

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

DIGEST_BYTES = 32


class CompileError(RuntimeError):
    pass


@functools.cache
def nvrtc() -> tuple[str, str]:
    """Its path and its version."""
    import torch

    if torch.version.cuda is None:
        raise CompileError("this PyTorch is not built for CUDA")
    name = f"libnvrtc.so.{torch.version.cuda.partition('.')[0]}"
    beside_torch = Path(torch.__file__).parent.parent.glob(f"nvidia/*/lib/{name}")
    try:
        library = ctypes.CDLL(str(next(beside_torch, name)))
        mapped = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    except OSError as error:
        raise CompileError(f"PyTorch's NVRTC was not found ({error})") from error
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    path = next((line[line.index("/") :] for line in mapped if f"/{name}" in line), name)
    return path, f"{major.value}.{minor.value}"


def compiled(source: Path, options: list[str]) -> bytes:
    path, version = nvrtc()
    try:
        result = subprocess.run([sys.executable, "-I", "-S", __file__, path, source, *options], capture_output=True)
    except OSError as error:
        raise CompileError(f"no process could be started to compile {source.name} ({error})") from error
    if result.returncode:
        log = " ".join(result.stderr.decode(errors="replace").split())[:600] or "the compiler was stopped"
        raise CompileError(f"PyTorch's CUDA {version} cannot compile {source.name}: {log}")
    return result.stdout


def machine_code(source: Path, target: str, options: list[str]) -> bytes:
    """`target` is such as sm_90a. The headers beside the source may be included."""
    texts = [(path.name, path.read_bytes()) for path in (source, *sorted(source.parent.glob("*.cuh")))]
    digest = hashlib.sha256(repr((texts, target, options, nvrtc()[1])).encode()).hexdigest()[:32]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    path = Path(os.environ.get("WARPSIGHT_CACHE") or caches / "warpsight", "cubins", f"{digest}.cubin")
    with contextlib.suppress(OSError):
        # The driver takes no length, so it would read past the end of a file that was cut short.
        stored = path.read_bytes()
        if stored[:DIGEST_BYTES] == hashlib.sha256(stored[DIGEST_BYTES:]).digest():
            return stored[DIGEST_BYTES:]
    code = compiled(source, [target, *options])
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Several ranks may compile at once, so the file appears by rename.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, path.name).write_bytes(hashlib.sha256(code).digest() + code)
            os.replace(Path(scratch, path.name), path)
    return code


def require_target(library: ctypes.CDLL, target: str) -> None:
    count, wanted = ctypes.c_int(), int(target.removeprefix("sm_").rstrip("a"))
    library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    library.nvrtcGetSupportedArchs(known)
    if wanted not in known:
        other = "an older" if wanted < min(known) else "a newer"
        sys.exit(f"it has no target for a card of compute capability {wanted / 10}; install a PyTorch for {other} CUDA")


def main(library_path: str, source_path: str, target: str, *more_options: str) -> None:
    """Writes the machine code to the standard output."""
    # NVRTC opens this library by name, and its folder may be on no search path.
    for builtins in Path(library_path).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    library, program, source = ctypes.CDLL(library_path), ctypes.c_void_p(), Path(source_path)
    require_target(library, target)
    headers = list(source.parent.glob("*.cuh"))
    options = [f"-arch={target}", "-std=c++17", *more_options]

    def strings(texts: list[bytes]) -> object:
        return (ctypes.c_char_p * len(texts))(*texts)

    def read(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{part}")(program, content)
        return content.raw

    texts, names = strings([each.read_bytes() for each in headers]), strings([each.name.encode() for each in headers])
    text = source.read_text("utf-8-sig", "replace").encode()
    library.nvrtcCreateProgram(ctypes.byref(program), text, os.fsencode(source.name), len(headers), texts, names)
    if library.nvrtcCompileProgram(program, len(options), strings([option.encode() for option in options])):
        sys.exit(read("ProgramLog").rstrip(b"\0").decode(errors="replace"))
    sys.stdout.buffer.write(read("CUBIN"))


if __name__ == "__main__":
    main(*sys.argv[1:])
