"""Smooths what the guard would break or slow down in Python. No file's safety rests on it."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import sys
import time
from importlib.machinery import SourceFileLoader
from typing import Any

from .imports import after_import


def install(settings: dict[str, Any]) -> None:
    keep_bytecode(settings["bytecode"], settings["shadow"])
    hold_variables(settings["variables"])
    after_import("multiprocessing.connection", use_unseen_addresses)
    after_import("numpy", map_large_files_privately)
    after_import("torch.utils.file_baton", lock_builds_without_a_file)


def hold_variables(held: dict[str, str]) -> None:
    """A wrapper or the script may name a cache that the run would lose, or a network card that it does not have."""
    plain = os._Environ.__setitem__
    folders = tuple(f"{value}/" for value in held.values())

    def set_variable(environment: Any, name: Any, value: Any) -> None:
        # PyTorch itself puts Triton's cache inside its own.
        is_held = name in held and not str(value).startswith(folders)
        plain(environment, name, held[name] if is_held else value)

    os._Environ.__setitem__ = set_variable
    os.environ.update({name: os.environ[name] for name in held if name in os.environ})


def keep_bytecode(folder: str, shadow: str) -> None:
    """What a run compiles would be thrown away with its other writes, so it is kept in `folder` for the next."""
    get_data, set_data = SourceFileLoader.get_data, SourceFileLoader.set_data

    def kept(path: str) -> str:
        return folder + os.path.abspath(path).removeprefix(shadow)

    def get_kept(loader: SourceFileLoader, path: str) -> bytes:
        if str(path).endswith(".pyc"):
            with contextlib.suppress(OSError):
                return get_data(loader, kept(path))
        return get_data(loader, path)

    def set_kept(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        set_data(loader, kept(path), data, **options)

    SourceFileLoader.get_data, SourceFileLoader.set_data = get_kept, set_kept  # type: ignore[assignment]
    sys.dont_write_bytecode = False


def use_unseen_addresses(module: Any) -> None:
    """With its family, such an address has the size that seccomp.py lets pass."""
    plain = module.Listener.__init__

    def init(listener: Any, address: Any = None, family: Any = None, backlog: int = 1, authkey: Any = None) -> None:
        # Any user can reach an abstract address, so only a listener that asks for a key gets one.
        if address is None and family is None and authkey and sys.platform == "linux":
            address, family = "\0" + os.urandom(53).hex(), "AF_UNIX"
        plain(listener, address, family, backlog, authkey)

    module.Listener.__init__ = init


def map_large_files_privately(numpy: Any) -> None:
    """np.memmap opens for writing by default, which the guard refuses for a file too large to copy."""
    plain = numpy.memmap.__new__

    @functools.wraps(plain)
    def new(kind: type, filename: Any, dtype: Any = numpy.uint8, mode: str = "r+", *args: Any, **kwargs: Any) -> Any:
        try:
            return plain(kind, filename, dtype, mode, *args, **kwargs)
        except OSError as error:
            if mode not in ("r+", "readwrite") or error.errno not in (errno.EFBIG, errno.EACCES, errno.EROFS):
                raise
        return plain(kind, filename, dtype, "c", *args, **kwargs)

    numpy.memmap.__new__ = staticmethod(new)


def lock_builds_without_a_file(module: Any) -> None:
    """PyTorch's lock file outlives a killed build, and the next build waits for ever. A lock on the folder cannot."""

    def try_acquire(baton: Any) -> bool:
        baton.fd = os.open(os.path.dirname(baton.lock_file_path) or ".", os.O_RDONLY)
        # NFS takes no such lock on a folder.
        with contextlib.suppress(OSError):
            fcntl.flock(baton.fd, fcntl.LOCK_EX)
        # The user's own run may be building.
        while os.path.exists(baton.lock_file_path):
            time.sleep(baton.wait_seconds)
        return True

    module.FileBaton.try_acquire = try_acquire
    module.FileBaton.release = lambda baton: os.close(baton.fd)
