"""Answers the system calls that seccomp holds: reads their arguments, and asks the guard of the files or the network.

It guards against accidents, not against a program that races it on purpose.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import time
from typing import NamedTuple

from . import entry
from .linux import AT_FDCWD
from .network import Network
from .seccomp import WRITING, Call, Listener
from .spec import Spec, tell
from .writes import AT_REMOVEDIR, Answer, Files, Refusal, Write

PATH_MAX = 4096
AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x400, 0x1000
MOST_REFUSALS_TOLD = 1000
RETELL_S = 5
TENSOR_MEMORY = re.compile(rb"(/dev/shm/torch_[\d_]+)\0")


class Shape(NamedTuple):
    """Which arguments of a call hold what. A place is those of a folder's descriptor and of a path."""

    kind: str
    place: tuple[int | None, int | None]
    follows: bool = False
    flags: int | None = None
    source: tuple[int | None, int] | None = None


PLAIN, AT, DESCRIPTOR = (None, 0), (0, 1), (0, None)
SHAPES = {
    name: shape
    for names, shape in {
        "open": Shape("open", PLAIN, True, 1),
        "creat": Shape("open", PLAIN, True),
        "openat": Shape("open", AT, True, 2),
        "truncate": Shape("truncate", PLAIN, True),
        "chdir": Shape("enter", PLAIN, True),
        "fchdir": Shape("enter", DESCRIPTOR, True),
        "mkdir mknod": Shape("create", PLAIN),
        "mkdirat mknodat": Shape("create", AT),
        "symlink": Shape("create", (None, 1)),
        "symlinkat": Shape("create", (1, 2)),
        "unlink rmdir": Shape("remove", PLAIN),
        "unlinkat": Shape("remove", AT, flags=2),
        "rename": Shape("rename", (None, 1), source=PLAIN),
        "renameat": Shape("rename", (2, 3), source=AT),
        "renameat2": Shape("rename", (2, 3), flags=4, source=AT),
        "link": Shape("link", (None, 1), source=PLAIN),
        "linkat": Shape("link", (2, 3), flags=4, source=AT),
        "chmod chown utime utimes setxattr removexattr": Shape("describe", PLAIN, True),
        "lchown lsetxattr lremovexattr": Shape("describe", PLAIN),
        "fchmod fchown fsetxattr fremovexattr": Shape("describe", DESCRIPTOR, True),
        "fchmodat futimesat": Shape("describe", AT, True),
        "fchmodat2 utimensat": Shape("describe", AT, True, 3),
        "fchownat": Shape("describe", AT, True, 4),
    }.items()
    for name in names.split()
}


class Supervisor:
    def __init__(self, spec: Spec, files: Files, descriptor: int, turn: int) -> None:
        self.spec, self.files, self.listener = spec, files, Listener(descriptor)
        self.network = Network(spec, files)
        self.told_s: dict[str, float] = {}
        # Under srun each task has a supervisor, and they change one view or shadow.
        self.turn = turn

    def serve_one(self) -> None:
        try:
            held = self.listener.receive()
        except OSError:
            return  # Its process has ended.
        try:
            code = 0 if self.answer(held) else None
        except Refusal as refusal:
            code = refusal.code
            self.report(refusal)
        except OSError as error:
            code = error.errno or errno.EIO
        with contextlib.suppress(OSError):
            self.listener.answer(held, code)

    def report(self, refusal: Refusal) -> None:
        """Once, but for a connection, where it matters that the script keeps trying."""
        now_s, told_s = time.monotonic(), self.told_s.get(refusal.what)
        is_due = told_s is None or (refusal.reason == "network" and now_s > told_s + RETELL_S)
        if is_due and len(self.told_s) < MOST_REFUSALS_TOLD:
            self.told_s[refusal.what] = now_s
            tell("refused", reason=refusal.reason, what=refusal.what)

    def answer(self, held: Call) -> Answer:
        if held.name == "set_tid_address":
            # The C library makes this call once, when a program starts.
            with contextlib.suppress(OSError):
                entry.program_started(self.spec, held.process)
            return None
        if held.name == "listen":
            self.network.listens(held.process, held.args[0])
            return None
        memory = os.open(f"/proc/{held.process}/mem", os.O_RDONLY)
        try:
            if self.is_loaders(held, memory):
                return None
            if held.name in SHAPES:
                fcntl.flock(self.turn, fcntl.LOCK_EX)
                return self.answer_for_files(held, memory)
            address, size = held.args[1:3] if held.name == "connect" else held.args[4:6]
            self.network.connects(held.process, os.pread(memory, min(size & 0xFFFF, 128), address))
            return None
        finally:
            fcntl.flock(self.turn, fcntl.LOCK_UN)
            os.close(memory)

    def is_loaders(self, held: Call, memory: int) -> bool:
        """A loader's worker makes and removes shared memory for every tensor, so that is answered first."""
        is_made = held.name == "openat" and held.args[2] & os.O_EXCL
        address = held.args[1 if held.name.endswith("at") else 0]
        if not (is_made or held.name in ("unlink", "unlinkat")):
            return False
        tensor = TENSOR_MEMORY.match(os.pread(memory, 80, address))
        return tensor is not None and self.files.may_share(tensor[1].decode())

    def answer_for_files(self, held: Call, memory: int) -> Answer:
        def name_at(place: tuple[int | None, int | None]) -> str:
            folder = AT_FDCWD if place[0] is None else ctypes.c_int(held.args[place[0]]).value
            address = 0 if place[1] is None else held.args[place[1]]
            name = os.fsdecode(os.pread(memory, PATH_MAX, address).partition(b"\0")[0]) if address else ""
            if not name and folder == AT_FDCWD:
                raise FileNotFoundError(errno.ENOENT, "no path")
            base = f"/proc/{held.process}/" + ("cwd" if folder == AT_FDCWD else f"fd/{folder}")
            return os.path.join(base, name)

        def path_at(place: tuple[int | None, int | None], follows: bool) -> str:
            name = name_at(place)
            # A slash at the end makes the kernel follow a link, even where it otherwise would not.
            follows = follows or (name.endswith("/") and kind == "describe")
            return self.files.resolve(name, follows, held.process)

        kind, place, follows, flags_at, source = SHAPES[held.name]
        flags = 0 if flags_at is None else held.args[flags_at] & 0xFFFFFFFF
        flags |= AT_REMOVEDIR if held.name == "rmdir" else 0
        empties = held.name == "creat" or (kind == "truncate" and held.args[1] == 0)
        if kind == "open" and held.name != "creat" and not flags & WRITING:
            self.files.lists(os.path.realpath(name_at(place)))
            return None
        if kind == "open":
            empties = empties or bool(flags & os.O_TRUNC)
            if flags & os.O_TMPFILE == os.O_TMPFILE:
                return self.files.answer(Write("create", f"{path_at(place, True)}/(a file without a name)"))
            if flags & os.O_CREAT and flags & os.O_EXCL:
                kind, follows = "create", False
            elif held.name != "creat" and not flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC):
                kind = "create"
        elif kind == "describe" and flags & AT_SYMLINK_NOFOLLOW:
            follows = False
        origin = (
            path_at(source, kind == "link" and bool(flags & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH))) if source else None
        )
        return self.files.answer(Write(kind, path_at(place, follows), origin, empties, flags))
