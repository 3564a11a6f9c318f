"""The system calls that Python has no function for, and the table of mounts."""

from __future__ import annotations

import ctypes
import errno
import os
import re
from typing import Any, NamedTuple

from .spec import read

NAMESPACES = {"user": 0x10000000, "mnt": 0x20000, "ipc": 0x8000000, "net": 0x40000000, "pid": 0x20000000}
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE, MS_SLAVE = 1, 32, 4096, 16384, 1 << 18, 1 << 19
MOUNT_FLAGS = {"nosuid": 2, "nodev": 4, "noexec": 8}
MNT_DETACH = 2
PR_SET_PDEATHSIG, PR_CAPBSET_DROP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 24, 36, 38
CAP_SYS_ADMIN = 21
AT_FDCWD = -100

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: Any) -> int:
    """Calls the C library, and raises what it sets errno to."""
    words = [ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a for a in args]
    result = int(getattr(_libc, function)(*words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def unshare(*namespaces: str) -> None:
    try:
        call("unshare", sum(NAMESPACES[name] for name in namespaces))
    except OSError as error:
        # The kernel's word for a limit on namespaces would read as a full disk.
        if error.errno == errno.ENOSPC:
            raise OSError(errno.EPERM, "the limit on namespaces is reached, or is 0") from None
        raise


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def mount(source: str | None, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    try:
        call("mount", source, target, kind, flags, options)
    except OSError as error:
        raise OSError(error.errno, error.strerror, target) from None


def unmount(target: str) -> None:
    call("umount2", target, MNT_DETACH)


def make_read_only(target: str) -> None:
    # A user namespace may not clear these flags, and statvfs numbers them as mount does.
    kept = os.statvfs(target).f_flag & sum(MOUNT_FLAGS.values())
    mount(None, target, None, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def can_administer() -> bool:
    return bool(int(re.findall(r"CapEff:\s*(\w+)", read("/proc/self/status"))[0], 16) >> CAP_SYS_ADMIN & 1)


def is_first_user_namespace() -> bool:
    return read("/proc/self/uid_map").split() == ["0", "0", "4294967295"]


class Mount(NamedTuple):
    path: str
    kind: str
    options: list[str]
    is_reachable: bool


def mounts() -> list[Mount]:
    """Parents come first. One that is hidden by a later mount, or lies in a closed folder, is not reachable."""
    found = []
    for line in read("/proc/self/mountinfo").split("\n")[:-1]:
        fields = line.split(" ")
        path = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), fields[4])
        kind = fields[fields.index("-", 6) + 1]
        found.append(Mount(path, kind, fields[5].split(","), _mount_id(path) == fields[0]))
    return sorted(found)


def is_mount(path: str) -> bool:
    """Unlike os.path.ismount, this sees a bind mount, and takes a path through a descriptor as it is."""
    return path == "/" or (not os.path.islink(path) and _mount_id(path) not in (None, _mount_id(os.path.dirname(path))))


def _mount_id(path: str) -> str | None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError:
        return None
    try:
        return str(re.findall(r"mnt_id:\s*(\d+)", read(f"/proc/self/fdinfo/{descriptor}"))[0])
    finally:
        os.close(descriptor)


def descendants(root: int) -> list[int]:
    """Those that have not ended."""
    children: dict[int, list[int]] = {}
    ended = set()
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        try:
            state, parent = read(f"/proc/{name}/stat").rpartition(")")[2].split()[:2]
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), []).append(int(name))
        if state == "Z":
            ended.add(int(name))
    found = [root]
    for process in found:
        found.extend(children.get(process, []))
    return [process for process in found[1:] if process not in ended]
