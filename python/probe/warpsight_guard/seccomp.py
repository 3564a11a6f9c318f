"""Has the kernel hold certain system calls of the command until the supervisor has answered them."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
from typing import NamedTuple

from .linux import call

# Each call's number on x86-64 and on Arm, which lacks the older ones.
_NUMBERS = """
    open 2 -; creat 85 -; openat 257 56; openat2 437 437; truncate 76 45; chdir 80 49; fchdir 81 50
    mkdir 83 -; mkdirat 258 34; mknod 133 -; mknodat 259 33; symlink 88 -; symlinkat 266 36
    unlink 87 -; unlinkat 263 35; rmdir 84 -; rename 82 -; renameat 264 38; renameat2 316 276; link 86 -; linkat 265 37
    chmod 90 -; fchmod 91 52; fchmodat 268 53; fchmodat2 452 452; chown 92 -; fchown 93 55; lchown 94 -; fchownat 260 54
    utime 132 -; utimes 235 -; futimesat 261 -; utimensat 280 88
    setxattr 188 5; lsetxattr 189 6; fsetxattr 190 7; removexattr 197 14; lremovexattr 198 15; fremovexattr 199 16
    setxattrat 463 463; removexattrat 466 466; file_setattr 469 469; io_uring_setup 425 425; ioctl 16 29
    connect 42 203; sendto 44 206; listen 50 201; set_tid_address 218 96; seccomp 317 277
"""
_MACHINES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}
# These would pass the supervisor by. Their callers fall back on the older calls.
_ABSENT = ("openat2", "io_uring_setup", "setxattrat", "removexattrat", "file_setattr")
_ALWAYS_SEEN = ("creat", "truncate", "listen", "set_tid_address")
# A loader connects to its worker for every tensor. The probe's shim gives that address this size, which passes.
UNSEEN_ADDRESS_BYTES = 109
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHATTR_REQUESTS = (0x40086602, 0x401C5820)

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_X32_CALLS = 0x40000000
_SET_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")

Instruction = tuple[int, int, int, int]


class Call(NamedTuple):
    id: int
    process: int
    name: str
    args: tuple[int, ...]


def _numbers() -> dict[str, int]:
    if os.uname().machine not in _MACHINES:
        raise OSError(f"system calls cannot be supervised on {os.uname().machine}")
    column = _MACHINES[os.uname().machine][0]
    rows = [row.split() for row in _NUMBERS.strip().replace("\n", ";").split(";")]
    return {row[0]: int(row[column]) for row in rows if row[column] != "-"}


def _verdict(name: str, sees_all_writes: bool, sees_listings: bool) -> list[Instruction]:
    def load(index: int) -> Instruction:
        return (_LOAD, 0, 0, 16 + 8 * index)

    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    if name in _ABSENT:
        return [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    if name in ("open", "openat"):
        unseen = (_IF_ANY_BIT, 2, 0, 0 if sees_all_writes else os.O_EXCL)
        seen = (_IF_ANY_BIT, 0, 1, WRITING | (os.O_DIRECTORY if sees_listings else 0))
        return [load(1 if name == "open" else 2), unseen, seen, notify, allow]
    if name == "connect":
        return [load(2), (_IF_EQUAL, 1, 0, UNSEEN_ADDRESS_BYTES), notify, allow]
    if name == "sendto":
        return [load(5), (_IF_EQUAL, 1, 0, 0), notify, allow]
    if name == "ioctl":
        first, second = _CHATTR_REQUESTS
        refuse = (_RETURN, 0, 0, _FAIL | errno.EOPNOTSUPP)
        return [load(1), (_IF_EQUAL, 1, 0, first), (_IF_EQUAL, 0, 1, second), refuse, allow]
    return [notify if sees_all_writes or name in _ALWAYS_SEEN else allow]


def install(sees_all_writes: bool, sees_listings: bool) -> int:
    """Filters this process and all that it starts. Gives the descriptor on which their calls arrive."""
    numbers = _numbers()
    seccomp = numbers.pop("seccomp")
    absent = (_RETURN, 0, 0, _FAIL | errno.ENOSYS)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _MACHINES[os.uname().machine][1]), absent]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), absent]
    # The GPU's driver is spoken to by ioctl, so that is looked up first.
    for name in sorted(numbers, key=lambda name: name != "ioctl"):
        verdict = _verdict(name, sees_all_writes, sees_listings)
        program += [(_IF_EQUAL, 0, len(verdict), numbers[name]), *verdict]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    try:
        return call("syscall", seccomp, _SET_FILTER, _SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE, header)
    except OSError:
        # Before Linux 5.19 a signal may interrupt a call that is being answered.
        return call("syscall", seccomp, _SET_FILTER, _SPEC_ALLOW | _NEW_LISTENER, header)


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.names = {number: name for name, number in _numbers().items()}
        try:
            # Since Linux 6.6 the two sides can hand one core back and forth, which is several times as fast.
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)
        except OSError:
            return

    def receive(self) -> Call:
        message = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(self.descriptor, _RECEIVE, message)
        number, process, _, kind, _, _, *args = _NOTIFICATION.unpack(message)
        return Call(number, process, self.names[kind], tuple(args))

    def answer(self, held: Call, code: int | None) -> None:
        """None lets the kernel go on. Otherwise the call ends with this errno, or with success for 0."""
        fcntl.ioctl(self.descriptor, _SEND, struct.pack("=QqiI", held.id, 0, -(code or 0), code is None))
