"""Makes the writes work that an overlay would refuse, and refuses those that it would answer by copying a large file.

All of this happens inside the view, so a mistake here cannot reach a real file.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from pathlib import PurePath

from . import linux
from .overlay import SHARED_MEMORY, Overlay, is_foreign, pin, short_names
from .spec import LARGE_BYTES, is_within
from .writes import AT_REMOVEDIR, DONE, Answer, Files, Refusal, Write, lstat

# When its folder is renamed, a file above this size is pinned in the new place instead of being copied there.
LARGEST_MOVED_BYTES = 2**22
RENAME_NOREPLACE = 1


def is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def is_pinned(path: str) -> bool:
    is_file = os.path.isfile(path) and not os.path.islink(path)
    return is_file and is_read_only(path) and not is_read_only(os.path.dirname(path))


class OverlayWrites(Files):
    def __init__(self, overlay: Overlay) -> None:
        self.overlay, self.spec = overlay, overlay.spec
        self.prepared: set[str] = set()
        self.sees_all_writes = overlay.sees_all_writes
        self.covered: list[str] = []

    def reach(self, socket: str) -> None:
        # An overlay shows a socket, but does not lead to its server.
        if not is_read_only(socket):
            pin(self.overlay.real + socket, socket)

    def is_users_socket(self, socket: str) -> bool:
        facts = lstat(socket)
        return bool(facts and stat.S_ISSOCK(facts.st_mode) and self.is_original(facts))

    def is_original(self, facts: os.stat_result) -> bool:
        return facts.st_ctime < self.spec.startedS

    def is_larger(self, path: str, size_bytes: int) -> bool:
        facts = lstat(path)
        return bool(facts and stat.S_ISREG(facts.st_mode) and facts.st_size > size_bytes and self.is_original(facts))

    def answer(self, write: Write) -> Answer:
        path, facts = write.path, lstat(write.path)
        is_kernels = is_within(path, "/dev", "/proc", "/sys") and not is_within(path, SHARED_MEMORY)
        if facts and stat.S_ISBLK(facts.st_mode):
            raise Refusal("outside", path, errno.EACCES)
        if is_kernels or (is_within(path, *self.spec.doors) and not write.source):
            return None
        is_folder = bool(facts and stat.S_ISDIR(facts.st_mode))
        if write.kind == "enter":
            self.prepare(path if is_folder else "/")
            return None
        if write.kind == "create" and facts:
            return None
        self.prepare(os.path.dirname(path))
        if write.source:
            self.prepare(os.path.dirname(write.source))
            return self.rename(write) if write.kind == "rename" else self.link(write.source, path)
        if not facts:
            return None
        if write.kind == "remove":
            self.unmount_for_removal(path)
            # The caller may hold a descriptor of the folder from before that was covered.
            if is_within(path, *self.covered):
                (os.rmdir if write.flags & AT_REMOVEDIR else os.unlink)(path)
                return DONE
        elif self.is_larger(path, LARGE_BYTES) and not write.empties:
            if write.kind == "describe":
                return DONE
            raise Refusal("large", path, errno.EFBIG)
        elif is_pinned(path) or self.cannot_be_copied_up(path, facts):
            self.copy_up(path, write.empties)
        return None

    def cannot_be_copied_up(self, path: str, facts: os.stat_result) -> bool:
        is_others = not self.overlay.is_privileged and is_foreign(facts) and self.is_original(facts)
        return is_others and stat.S_ISREG(facts.st_mode) and os.access(path, os.W_OK)

    def prepare(self, folder: str) -> None:
        """Gives a folder an overlay of its own, if it takes writes in reality and not yet in the view."""
        if folder in self.prepared or is_within(folder, *self.spec.doors):
            return
        seen, real = lstat(folder), lstat(self.overlay.real + folder)
        if not (seen and real):
            return
        if os.path.samestat(seen, real) and not is_read_only(folder):
            # It was mounted after the view was built.
            mount_point = folder
            while not linux.is_mount(mount_point):
                mount_point = os.path.dirname(mount_point)
            linux.make_read_only(mount_point)
        top: str | None = None
        for each in map(str, (folder, *PurePath(folder).parents)):
            if not self.is_blocked(each):
                break
            top = each if os.access(self.overlay.real + each, os.W_OK) else top
        if top:
            # If this fails, so does the write, and the kernel says why.
            with contextlib.suppress(OSError):
                self.cover(top, folder)
        self.prepared.add(folder)

    def cover(self, top: str, written: str) -> None:
        inner = [each.path for each in linux.mounts() if each.is_reachable and is_within(each.path, top)]
        inner = [path for path in inner if path != top]
        with short_names(*inner) as names:
            self.overlay.cover(top, top, written)
            for path, name in zip(inner, names):
                linux.mount(name, path, None, linux.MS_BIND)
        self.covered.append(top)

    def is_blocked(self, folder: str) -> bool:
        if self.overlay.is_privileged:
            return is_read_only(folder)
        try:
            # This changes nothing, but makes the overlay copy the folder up.
            os.chown(folder, -1, -1)
        except OSError as error:
            return error.errno in (errno.EROFS, errno.EOVERFLOW)
        return False

    def copy_up(self, path: str, empties: bool) -> None:
        descriptor, copy = tempfile.mkstemp(dir=os.path.dirname(path))
        os.close(descriptor)
        (shutil.copymode if empties else shutil.copy2)(path, copy)
        self.unmount_for_removal(path)
        os.rename(copy, path)

    def unmount_for_removal(self, path: str) -> None:
        is_guards_mount = os.path.isdir(path) and linux.is_mount(path) and not linux.is_mount(self.overlay.real + path)
        if is_pinned(path):
            linux.unmount(path)
        elif is_guards_mount and not os.listdir(path):
            linux.unmount(path)
            # What the mount hid was removed above it.
            shutil.rmtree(path)
            os.mkdir(path)

    def link(self, source: str, path: str) -> Answer:
        facts = lstat(source)
        if os.path.lexists(path) or not facts:
            return None
        if self.is_larger(source, LARGE_BYTES):
            pin(source, path)
            return DONE
        if is_pinned(source) or self.cannot_be_copied_up(source, facts):
            self.copy_up(source, empties=False)
        return None

    def rename(self, write: Write) -> Answer:
        assert write.source
        is_allowed = not write.flags or (write.flags == RENAME_NOREPLACE and not os.path.lexists(write.path))
        if not is_allowed or write.source == write.path or not os.path.lexists(write.source):
            return None
        self.move(write.source, write.path)
        return DONE

    def move(self, source: str, target: str) -> None:
        self.unmount_for_removal(target)
        if is_pinned(source) or (not self.overlay.is_privileged and self.is_larger(source, LARGEST_MOVED_BYTES)):
            if os.path.lexists(target):
                os.unlink(target)
            pin(source, target)
            self.unmount_for_removal(source)
            return os.unlink(source)
        try:
            return os.rename(source, target)
        except OSError as error:
            is_guards = error.errno in (errno.EXDEV, errno.EOVERFLOW, errno.EBUSY)
            if not is_guards or linux.is_mount(self.overlay.real + source) or is_within(target, source):
                raise
        if os.path.isdir(source) and not os.path.islink(source):
            if os.path.lexists(target):
                os.rmdir(target)
            os.mkdir(target)
            self.prepare(source)
            for name in os.listdir(source):
                self.move(f"{source}/{name}", f"{target}/{name}")
            self.unmount_for_removal(source)
            return os.rmdir(source)
        if os.path.lexists(target):
            os.unlink(target)
        shutil.copy2(source, target, follow_symlinks=False)
        os.unlink(source)
