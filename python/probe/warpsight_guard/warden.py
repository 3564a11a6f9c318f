"""Sets the guard up, and leaves nothing of a run behind.

warpsight writes the spec to standard input, and closes that to end the run. The kernel closes it too if warpsight is
killed, so the run ends the same way then. This process stays outside the view, where it can remove the layers. Its
child, the keeper, enters the guard and starts the command.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import shutil
import signal
import sys
import time

from . import command, linux, network
from .overlay import SHARED_MEMORY, Overlay
from .overlay_writes import OverlayWrites
from .shadow import Shadow, shared_memory_list
from .spec import Spec, read, tell, write
from .writes import Files

LONGEST_ENDING_S = 60
OUTPUT_BYTES = 2**18
# While this descriptor is open, the janitor leaves warpsight's scratch folder alone.
JANITORS_INPUT = 3


def namespaces(spec: Spec) -> list[str]:
    # CUDA's multi-process service reaches its clients through the machine's IPC.
    has_mps = os.path.isdir(spec.env.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps")
    return ["mnt", *([] if has_mps else ["ipc"]), *(["net"] if spec.network == "isolated" else [])]


def join_namespaces(process: int, names: list[str]) -> None:
    for descriptor in [os.open(f"/proc/{process}/ns/{name}", os.O_RDONLY) for name in names]:
        linux.call("setns", descriptor, 0)
        os.close(descriptor)


def become_privileged(spec: Spec) -> None:
    """In a user namespace, unless this is root. The next child is the first process of a PID namespace."""
    if spec.join:
        return join_namespaces(spec.join, ["pid"] if linux.can_administer() else ["user", "pid"])
    if not linux.can_administer():
        user, group = os.geteuid(), os.getegid()
        linux.unshare("user")
        write("/proc/self/setgroups", "deny")
        write("/proc/self/uid_map", f"{user} {user} 1")
        write("/proc/self/gid_map", f"{group} {group} 1")
    linux.unshare("pid")


def enter_overlay(spec: Spec) -> Files:
    if spec.join:
        join_namespaces(spec.join, namespaces(spec))
    else:
        linux.unshare(*namespaces(spec))
    overlay = Overlay(spec)
    if not spec.join:
        overlay.build()
        if spec.network == "isolated":
            network.set_up_namespace(spec, overlay.root)
    overlay.enter()
    if not spec.join:
        # Programs take a process's number to be unique on its machine: torchrun tells its nodes apart by it.
        with contextlib.suppress(OSError):
            first = int.from_bytes(os.urandom(4), "little") % (int(read("/proc/sys/kernel/pid_max")) // 2)
            write("/proc/sys/kernel/ns_last_pid", str(first + 1))
    files = OverlayWrites(overlay)
    files.prepare(spec.cwd)
    return files


def enter_shadow(spec: Spec) -> Files:
    shadow = Shadow(spec)
    if not spec.join:
        shadow.build()
    spec.command = [shadow.moved(word) for word in spec.command]
    moved = {name: shadow.moved(value) for name, value in spec.env.items() if name != "HOME"}
    moved.update({name: shadow.root + os.path.realpath(spec.env[name]) for name in spec.shadowed})
    # An AF_UNIX path holds about a hundred characters, and multiprocessing puts its sockets in TMPDIR.
    short = f"{SHARED_MEMORY}/warpsight-{os.urandom(4).hex()}"
    with contextlib.suppress(OSError):
        if "TMPDIR" in spec.shadowed and shadow.may_share(short):
            os.symlink(moved["TMPDIR"], short)
            moved["TMPDIR"] = short
    spec.cwd = shadow.root + spec.cwd
    spec.env = {**spec.env, **moved, "PWD": spec.cwd}
    return shadow


def keep(spec: Spec, output: int) -> None:
    try:
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        os.makedirs(spec.folder, exist_ok=True)
        turn = os.open(f"{spec.folder}/turn", os.O_RDWR | os.O_CREAT)
        # This process's number as the machine knows it, which the node's other tasks join.
        process = int(os.readlink("/proc/self")) if sys.platform == "linux" else os.getpid()
        enter = {"overlay": enter_overlay, "landlock": enter_shadow}.get(spec.mode)
        files = enter(spec) if enter else Files()
        tell("ready", process=process)
        command.follow(spec, files, output, turn)
    except BaseException as error:
        tell("failed", stage="guard", cause=str(error) or repr(error))
    finally:
        os._exit(1)


def end_processes(keeper: int) -> None:
    """With SIGKILL, since scripts answer gentler signals by saving. A card's memory is free only once they are gone."""
    deadline_s = time.monotonic() + LONGEST_ENDING_S
    doomed = [*linux.descendants(os.getpid()), keeper]
    while time.monotonic() < deadline_s:
        for process in doomed:
            with contextlib.suppress(OSError):
                os.kill(process, signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.01)
        doomed = linux.descendants(os.getpid())


def remove(path: str) -> None:
    """Also folders that were made read-only. Links are never followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
        for folder, names, _ in os.walk(path):
            for each in [folder, *(f"{folder}/{name}" for name in names)]:
                if not os.path.islink(each):
                    with contextlib.suppress(OSError):
                        os.chmod(each, 0o700)
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.unlink(path)


def read_tail(printed: int, tail: bytearray) -> None:
    tail += os.read(printed, OUTPUT_BYTES)
    del tail[:-OUTPUT_BYTES]


def main() -> None:
    spec = Spec(**json.loads(sys.stdin.buffer.readline()))
    fcntl.flock(os.open(spec.plan, os.O_RDWR), fcntl.LOCK_EX)
    os.set_inheritable(JANITORS_INPUT, False)
    # A scheduler signals every process of a job. warpsight hears it too, and ends the run in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        if spec.mode == "overlay":
            become_privileged(spec)
        (is_alive, lives), (printed, output) = os.pipe(), os.pipe()
        keeper = os.fork()
    except OSError as error:
        return tell("failed", stage="guard", cause=f"no namespace could be made ({error.strerror})")
    if keeper == 0:
        keep(spec, output)
    os.close(lives)
    tail = bytearray()
    while select.select([sys.stdin, is_alive, printed], [], [])[0] == [printed]:
        read_tail(printed, tail)
    end_processes(keeper)
    while select.select([printed], [], [], 0)[0]:
        read_tail(printed, tail)
    with contextlib.suppress(OSError):
        free_bytes = shutil.disk_usage(os.path.dirname(spec.folder)).free
        tell("over", output=tail.decode(errors="replace"), freeBytes=free_bytes)
    if not spec.join:
        with contextlib.suppress(FileNotFoundError):
            for path in set(read(shared_memory_list(spec)).split("\0")[:-1]):
                remove(path)
        remove(spec.folder)
