"""Starts the command inside a guard that has been set up, and follows it until it ends."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import time

from . import entry, landlock, linux, seccomp
from .overlay import SHARED_MEMORY
from .shadow import Shadow
from .spec import Spec, tell
from .supervisor import Supervisor
from .writes import Files

POLL_S = 0.05
LOOK_EVERY_S = 0.5
# A wrapper may ask a Python of its own for PyTorch's version. One that stays for longer is the training.
LONGEST_UNENTERED_S = 5
# A wrapper that ends with `python train.py &` leaves a process, which has this long to import PyTorch.
LONGEST_IMPORT_S = 20


def confine(spec: Spec, files: Files, channel: socket.socket) -> None:
    if spec.mode == "overlay":
        # Root could otherwise mount a real disk again.
        linux.prctl(linux.PR_CAPBSET_DROP, linux.CAP_SYS_ADMIN)
    if spec.mode != "none" or spec.supervised:
        linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    if isinstance(files, Shadow):
        landlock.restrict([*files.writable, SHARED_MEMORY])
    if spec.supervised:
        socket.send_fds(channel, [b"+"], [seccomp.install(files.sees_all_writes, isinstance(files, Shadow))])


def become_command(spec: Spec, output: int, files: Files, channel: socket.socket) -> None:
    """Sends the supervisor its listener, and the cause if the command cannot be started."""
    stage = "guard"
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(output, stream)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.chdir(spec.cwd)
        confine(spec, files, channel)
        stage = "command"
        if spec.command:
            os.execvpe(spec.command[0], spec.command, spec.env)
        # With no command this is a check of the guard, which must let the folder be written.
        os.close(os.open(".warpsight-check", os.O_WRONLY | os.O_CREAT))
        os._exit(0)
    except BaseException as error:
        channel.send(f"{stage}:{getattr(error, 'strerror', None) or error}".encode())
    finally:
        os._exit(1)


def follow(spec: Spec, files: Files, output: int, turn: int) -> None:
    """Never returns: a node's other ranks may still need the guard, so the warden ends this process."""
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    child = os.fork()
    if child == 0:
        become_command(spec, output, files, theirs)
    watch, poller, supervisor = Watch(child), select.poll(), None
    poller.register(ours, select.POLLIN)
    while True:
        for descriptor, events in poller.poll(1e3 * POLL_S):
            if descriptor == ours.fileno():
                message, descriptors, *_ = socket.recv_fds(ours, 4096, 1)
                if descriptors:
                    supervisor = Supervisor(spec, files, descriptors[0], turn)
                    poller.register(descriptors[0], select.POLLIN)
                else:
                    stage, _, cause = message.decode().partition(":")
                    tell("failed", stage=stage, cause=cause)
            elif supervisor and events & select.POLLIN:
                supervisor.serve_one()
            else:
                poller.unregister(descriptor)
        if not select.select([ours], [], [], 0)[0]:
            watch.look()


class Watch:
    def __init__(self, child: int) -> None:
        self.child = child
        self.code: int | None = None
        self.ended_s = self.looked_s = time.monotonic()
        self.unentered_s: dict[int, float] = {}
        self.is_entered = self.is_told = False

    def look(self) -> None:
        now_s, has_children = time.monotonic(), self.reap()
        if self.is_told:
            return
        if self.code is None:
            self.ended_s = now_s
        is_over = self.code is not None and (self.code != 0 or not has_children)
        if not is_over and (self.code == 0 or not self.is_entered) and now_s > self.looked_s + LOOK_EVERY_S:
            self.looked_s = now_s
            found = entry.with_pytorch(linux.descendants(os.getpid()))
            self.is_entered |= any(found.values())
            is_over = self.code == 0 and not found and (self.is_entered or now_s > self.ended_s + LONGEST_IMPORT_S)
            for process in [] if self.is_entered else found:
                if now_s > self.unentered_s.setdefault(process, now_s) + LONGEST_UNENTERED_S:
                    self.is_told = True
                    return tell("unentered", obstacle=entry.obstacle(process))
        if is_over and self.code is not None:
            self.is_told = True
            tell("ended", code=self.code if self.code >= 0 else signal.Signals(-self.code).name)

    def reap(self) -> bool:
        """Gives whether any process is left."""
        with contextlib.suppress(ChildProcessError):
            while True:
                process, status = os.waitpid(-1, os.WNOHANG)
                if process == 0:
                    return True
                if process == self.child:
                    self.code = os.waitstatus_to_exitcode(status)
        return False
