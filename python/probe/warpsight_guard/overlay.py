"""A view of the whole file system, in which every write lands in a layer that is thrown away.

Each writable mount gets an overlay; devices and the kernel's own file systems are bound read-only. Without privileges
the kernel refuses an overlay on a folder that has a mount beneath it. Such a folder is *split*: it is rebuilt in the
layer, with an overlay on each subfolder and each file *pinned*, that is, bound read-only in its place.
"""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
import time
from collections.abc import Iterator

from . import linux
from .linux import MS_BIND, MS_REC, Mount, mount
from .spec import Spec, is_within

KERNEL_KINDS = {"proc", "sysfs", "devtmpfs", "devpts", "autofs", "mqueue", "hugetlbfs", "nsfs", "rpc_pipefs"}
SHARED_MEMORY = "/dev/shm"
# The other subfolders of a split folder get their overlay when they are first written.
MOST_EAGER_SUBFOLDERS = 64
PREPARING_S = 0.5


@contextlib.contextmanager
def short_names(*paths: str) -> Iterator[list[str]]:
    """Names without the commas and colons that a mount's options cannot hold."""
    with contextlib.ExitStack() as stack:
        names = []
        for path in paths:
            descriptor = os.open(path, os.O_PATH)
            stack.callback(os.close, descriptor)
            names.append(f"/proc/self/fd/{descriptor}")
        yield names


def pin(source: str, target: str) -> None:
    if not os.path.lexists(target):
        os.close(os.open(target, os.O_CREAT, 0o600))
    mount(source, target, None, MS_BIND)
    linux.make_read_only(target)


class Overlay:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.is_privileged = spec, linux.is_first_user_namespace()
        self.root = f"{spec.folder}/root"
        # The real files stay within the supervisor's reach after it has entered the view.
        self.real = f"/proc/self/fd/{os.open('/', os.O_PATH)}"
        self.layers = f"{self.real}{spec.folder}/layers"
        self.mounts: list[Mount] = []
        automounts = any(each.kind == "autofs" and not is_within(each.path, "/proc") for each in linux.mounts())
        # Root's overlay needs the supervisor only for large files, unless mounts will appear later.
        self.sees_all_writes = spec.supervised and (automounts or not self.is_privileged)
        self.wanted = {os.path.realpath(path) for path in (spec.cwd, spec.env.get("HOME") or "/")}

    def build(self) -> None:
        # Where the supervisor can close them to writes, mounts that appear later, as automounts do, are let in.
        mount(None, "/", None, MS_REC | (linux.MS_SLAVE if self.sees_all_writes else linux.MS_PRIVATE))
        self.mounts = linux.mounts()
        for folder in (self.root, self.layers):
            os.mkdir(folder)
        if not self.holds_layers():
            mount("tmpfs", self.layers, "tmpfs", 0)
            if not self.holds_layers():
                raise OSError(f"neither {self.spec.folder} nor memory can hold an overlay's layer")
        self.place("/")
        memory = os.path.realpath(SHARED_MEMORY)
        if os.access(memory, os.W_OK) and not os.access(self.root + memory, os.W_OK):
            mount("tmpfs", self.root + memory, "tmpfs", 0)
        mount("proc", f"{self.root}/proc", "proc", sum(linux.MOUNT_FLAGS.values()))
        for folder in self.spec.live:
            pin(folder, self.root + folder)
        for folder in self.spec.doors:
            mount(folder, self.root + folder, None, MS_BIND)

    def enter(self) -> None:
        os.chroot(self.root)
        os.chdir("/")

    def holds_layers(self) -> bool:
        """NFS and a container's own overlay cannot, and some file systems fail only when a folder is made anew."""
        lower, merged = tempfile.mkdtemp(dir=self.layers), tempfile.mkdtemp(dir=self.layers)
        os.mkdir(f"{lower}/folder")
        try:
            self.mount_layers(lower, self.new_layer(lower, self.layers), merged)
            try:
                os.rmdir(f"{merged}/folder")
                os.mkdir(f"{merged}/folder")
            finally:
                linux.unmount(merged)
        except OSError:
            return False
        return True

    def new_layer(self, lower: str, place: str) -> str:
        layer = tempfile.mkdtemp(dir=place)
        os.mkdir(f"{layer}/work")
        self.make_like(lower, f"{layer}/upper")
        return layer

    def make_like(self, original: str, folder: str) -> None:
        facts = os.stat(original)
        os.makedirs(folder, exist_ok=True)
        if self.is_privileged:
            os.chown(folder, facts.st_uid, facts.st_gid)
        os.chmod(folder, stat.S_IMODE(facts.st_mode) | (0 if self.is_privileged else stat.S_IRWXU))

    def mount_layers(self, lower: str, layer: str, target: str) -> None:
        # `volatile` saves a sync of the whole disk at the end. The others let root rename without copying.
        extras = ["volatile,redirect_dir=on,metacopy=on", "redirect_dir=on"]
        first, second = extras if self.is_privileged else ["volatile,userxattr", "userxattr"]
        with short_names(lower, f"{layer}/upper", f"{layer}/work") as names:
            options = "lowerdir={},upperdir={},workdir={},index=off".format(*names)
            try:
                mount("overlay", target, "overlay", 0, f"{options},{first}")
            except OSError:
                mount("overlay", target, "overlay", 0, f"{options},{second}")

    def cover(self, path: str, target: str, written: str | None = None) -> None:
        """Mounts an overlay of the real `path`, beneath which the folder `written` is about to be written."""
        lower, place = self.real + path, self.layers
        if path == os.path.realpath(SHARED_MEMORY):
            # Shared memory stays memory, which CUDA can pin, and stays as small as it is.
            room = os.statvfs(lower)
            size = f"size={room.f_blocks * room.f_frsize}"
            if not os.listdir(lower):
                return mount("tmpfs", target, "tmpfs", 0, size)
            place = tempfile.mkdtemp(dir=self.layers)
            mount("tmpfs", place, "tmpfs", 0, size)
        layer = self.new_layer(lower, place)
        if not self.is_privileged:
            self.prepare_foreign_folders(path, f"{layer}/upper", written)
        self.mount_layers(lower, layer, target)

    def prepare_foreign_folders(self, top: str, upper: str, written: str | None) -> None:
        """Without privileges, an overlay cannot copy a folder of another owner or group, so those are made for it."""
        for wanted in {*self.wanted, written or top}:
            folder = top
            for name in os.path.relpath(wanted, top).split("/") if is_within(wanted, top) else []:
                folder = os.path.normpath(f"{folder}/{name}")
                with contextlib.suppress(OSError):
                    self.make_like(self.real + folder, f"{upper}/{os.path.relpath(folder, top)}")
        is_projects = is_within(self.spec.cwd, top) and is_foreign(os.stat(self.real + self.spec.cwd))
        folders = [written, top] if written else [self.spec.cwd] if is_projects else []
        deadline_s = time.monotonic() + PREPARING_S
        for folder in folders:
            with contextlib.suppress(OSError), os.scandir(self.real + folder) as entries:
                self.make_like(self.real + folder, f"{upper}/{os.path.relpath(folder, top)}")
                for entry in entries:
                    if time.monotonic() > deadline_s:
                        return
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}/{entry.name}")

    def beneath(self, path: str) -> list[Mount]:
        return [each for each in self.mounts if each.path != path and is_within(each.path, path)]

    def takes_writes(self, path: str) -> bool:
        holders = [each for each in self.mounts if each.is_reachable and is_within(path, each.path)]
        is_kernels = is_within(path, "/dev", "/proc", "/sys") and not is_within(path, SHARED_MEMORY)
        return not (is_kernels or any(each.kind in KERNEL_KINDS or "ro" in each.options for each in holders[-1:]))

    def place(self, path: str) -> None:
        """Puts `path` and all beneath it into the view."""
        target, inner = self.root + path, self.beneath(path)
        reachable = [each.path for each in inner if each.is_reachable]
        if self.takes_writes(path) and os.path.isdir(path):
            try:
                self.cover(path, target)
            except OSError:
                if inner and os.access(path, os.R_OK | os.X_OK) and not self.is_privileged:
                    return self.split(path)
            else:
                return self.place_outermost(reachable)
        self.bind_read_only(path)
        self.place_outermost([each for each in reachable if self.takes_writes(each)])

    def place_outermost(self, paths: list[str]) -> None:
        placed: list[str] = []
        for path in paths:
            if not is_within(path, *placed):
                placed.append(path)
                self.place(path)

    def bind_read_only(self, path: str) -> None:
        mount(path, self.root + path, None, MS_BIND | MS_REC)
        for each in [path, *(inner.path for inner in self.beneath(path) if inner.is_reachable)]:
            try:
                linux.make_read_only(self.root + each)
            except OSError:
                # What cannot be reached, such as a mount whose server is gone, cannot be written either.
                if os.access(f"{self.root}{each}", os.W_OK):
                    raise

    def split(self, path: str) -> None:
        folder = tempfile.mkdtemp(dir=self.layers)
        self.make_like(path, folder)
        mount(folder, self.root + path, None, MS_BIND)
        entries = list(os.scandir(path))
        are_few = sum(entry.is_dir(follow_symlinks=False) for entry in entries) <= MOST_EAGER_SUBFOLDERS
        for entry in entries:
            target = self.root + entry.path
            try:
                if entry.is_symlink():
                    os.symlink(os.readlink(entry.path), target)
                elif not entry.is_dir():
                    pin(entry.path, target)
                else:
                    os.mkdir(target)
                    is_wanted = any(is_within(each, entry.path) for each in self.wanted) or self.beneath(entry.path)
                    (self.place if are_few or is_wanted else self.bind_read_only)(entry.path)
            except OSError:
                # An entry may vanish meanwhile, or be closed to this user.
                if os.access(entry.path, os.X_OK if os.path.isdir(entry.path) else os.F_OK):
                    raise


def is_foreign(facts: os.stat_result) -> bool:
    """A user namespace shows every other owner and group as nobody."""
    return 65534 in (facts.st_uid, facts.st_gid)
