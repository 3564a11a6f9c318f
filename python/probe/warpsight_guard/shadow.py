"""Where a command runs under Landlock, which can refuse a write but cannot send it elsewhere.

The shadow repeats the real tree under the run's folder, with a *stand-in*, a symbolic link, for each real file. Just
before a write, the stand-ins on its path give way: a folder's to a folder of stand-ins, and a file's to a copy.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
import tempfile

from . import landlock, linux
from .overlay import SHARED_MEMORY
from .spec import LARGE_BYTES, Spec, is_within, read
from .writes import DONE, Answer, Files, Refusal, Write, lstat

# The start of a stand-in's target, which tells it from a link of the script's own.
STAND_IN = "/./"
# os.walk and find do not follow a folder's stand-in. So folders are laid out at the start, up to the first number of
# entries, and then when their parent is listed, up to the second.
MOST_EAGER_ENTRIES, MOST_ENTRIES = 5000, 200_000
LEFT_WHOLE = {".git", "node_modules", "__pycache__", "site-packages", "conda-meta"}
# A program finds its project by resolving its own path, and git takes no link for its HEAD. So these are copied.
PROGRAM_ENDINGS, LARGEST_PROGRAM_BYTES = (".py", ".sh", ".bash", ".slurm", ".sbatch", "/HEAD"), 2**20
RENAME_EXCHANGE = 2


def shared_memory_list(spec: Spec) -> str:
    """The file that names what the run has made in /dev/shm."""
    return f"{spec.folder}/shared-memory"


def real_path(path: str) -> str | None:
    """What a stand-in stands for."""
    with contextlib.suppress(OSError):
        target = os.readlink(path)
        return target[len(STAND_IN) - 1 :] if target.startswith(STAND_IN) else None
    return None


class Shadow(Files):
    sees_all_writes = True

    def __init__(self, spec: Spec) -> None:
        self.spec, self.root = spec, f"{spec.folder}/shadow"
        self.project = spec.cwd
        self.writable = [self.root, *spec.doors]
        self.in_shared_memory: set[str] = set()
        self.list = os.open(shared_memory_list(spec), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.listed: set[str] = set()
        self.entry_count = 0
        self.can_rename = landlock.version() >= 2

    def build(self) -> None:
        os.mkdir(self.root)
        self.fill(self.root, "/")
        for folder in (self.project, *(os.path.realpath(self.spec.env[name]) for name in self.spec.shadowed)):
            self.unfold_down_to(folder)
        folders = [self.root + self.project]
        for folder in folders:
            folders.extend(self.unfold_subfolders(folder, MOST_EAGER_ENTRIES))

    def lists(self, folder: str) -> None:
        if is_within(folder, self.root + self.project.rstrip("/")) and folder not in self.listed:
            self.listed.add(folder)
            self.unfold_subfolders(folder, MOST_ENTRIES)

    def unfold_subfolders(self, folder: str, most_entries: int) -> list[str]:
        unfolded = []
        for entry in entries(folder):
            real = entry.is_symlink() and entry.name not in LEFT_WHOLE and real_path(entry.path)
            if real and os.path.isdir(real) and not self.is_left_whole(real):
                room = max(0, most_entries - self.entry_count)
                count = len(entries(real, room + 1))
                if count <= room:
                    self.entry_count += count
                    self.unfold(entry.path, real)
                    unfolded.append(entry.path)
        return unfolded

    def unfold_down_to(self, path: str) -> None:
        folder = ""
        for name in filter(None, path.split("/")):
            folder = f"{folder}/{name}"
            if not os.path.isdir(folder):
                return
            # Its parent may be a folder that can be passed but not listed.
            if not os.path.lexists(self.root + folder):
                os.symlink(STAND_IN + folder[1:], self.root + folder)
            if real_path(self.root + folder):
                self.unfold(self.root + folder, folder)

    def is_left_whole(self, real: str) -> bool:
        """Python environments stay in place, since compiled code is cached by their paths."""
        is_environment = any(os.path.exists(f"{real}/{name}") for name in ("pyvenv.cfg", "conda-meta"))
        ours = (self.spec.probe, os.path.dirname(self.spec.folder), *self.spec.doors, *self.spec.live)
        return is_environment or is_within(real, *ours, "/proc", "/sys", "/dev")

    def moved(self, text: str) -> str:
        """An argument or a variable, with the paths that lie in the project turned to the shadow."""

        def move(match: re.Match[str]) -> str:
            folders = itertools.accumulate(match[2].split("/")[1:], os.path.join, initial=self.project)
            stays = any(map(self.is_left_whole, itertools.islice(folders, 1, None)))
            return match[0] if stays else self.root + self.project + match[2]

        typed = self.spec.env.get("PWD", "")
        names = {self.project, *([typed] if typed[:1] == "/" and os.path.realpath(typed) == self.project else [])}
        pattern = rf"(?<![\w./-])({'|'.join(map(re.escape, names))})(?![\w.-])((?:/[^\s:;,'\"]*)?)"
        return text if self.project == "/" else re.sub(pattern, move, text)

    def fill(self, folder: str, real: str) -> None:
        for entry in entries(real):
            path = f"{folder}/{entry.name}"
            with contextlib.suppress(FileNotFoundError, PermissionError):
                if entry.is_symlink():
                    target = os.readlink(entry.path)
                    is_in_shadow = os.path.exists(self.root + target) or not os.path.exists(target)
                    os.symlink(self.root + target if target[0] == "/" and is_in_shadow else target, path)
                elif self.is_program(entry):
                    shutil.copy2(entry.path, path)
                else:
                    os.symlink(STAND_IN + entry.path[1:], path)

    def is_program(self, entry: os.DirEntry[str]) -> bool:
        is_named_so = entry.path.endswith(PROGRAM_ENDINGS) and is_within(entry.path, self.project)
        return is_named_so and entry.is_file() and entry.stat().st_size <= LARGEST_PROGRAM_BYTES

    def unfold(self, stand_in: str, real: str) -> None:
        folder = tempfile.mkdtemp(dir=self.spec.folder)
        self.fill(folder, real)
        os.chmod(folder, stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)
        try:
            # In one step, since other processes may be reading there.
            linux.call("renameat2", linux.AT_FDCWD, folder, linux.AT_FDCWD, stand_in, RENAME_EXCHANGE)
        except (OSError, AttributeError):
            os.unlink(stand_in)
            os.rename(folder, stand_in)

    def link_target(self, path: str, is_last: bool) -> str | None:
        real = real_path(path) if is_within(path, *self.writable) else None
        if real is None:
            return super().link_target(path, is_last)
        if os.path.isdir(real):
            self.unfold(path, real)
        return None

    def is_users_socket(self, socket: str) -> bool:
        return os.path.exists(socket) and bool(real_path(socket) or not self.is_writable(socket))

    def is_writable(self, path: str) -> bool:
        is_shared = path.startswith(f"{SHARED_MEMORY}/")
        return is_within(path, *self.writable) or (is_shared and self.may_share("/".join(path.split("/")[:4])))

    def may_share(self, path: str) -> bool:
        """Landlock can only open all of /dev/shm, so here the run is held to what it made itself."""
        if path not in self.in_shared_memory:
            if os.access(path, os.F_OK, follow_symlinks=False):
                self.in_shared_memory.update(read(shared_memory_list(self.spec)).split("\0"))
            else:
                os.write(self.list, os.fsencode(f"{path}\0"))
                self.in_shared_memory.add(path)
        return path in self.in_shared_memory

    def answer(self, write: Write) -> Answer:
        path, facts = write.path, lstat(write.path)
        is_stream = facts and (stat.S_ISCHR(facts.st_mode) or stat.S_ISFIFO(facts.st_mode))
        if write.kind == "enter" or is_within(path, "/proc") or (write.kind == "open" and is_stream):
            return None
        if facts:
            fails_anyway = write.kind in ("create", "link")
        else:
            fails_anyway = write.kind in ("remove", "describe", "truncate") or not lstat(os.path.dirname(path))
        if fails_anyway:
            return None
        for each in filter(None, (path, write.source)):
            if not self.is_writable(each):
                raise Refusal("outside", each, errno.EXDEV if write.kind == "link" else errno.EACCES)
        if write.kind == "rename" and write.source and not self.can_rename and not write.flags:
            os.rename(write.source, path)
            return DONE
        changed = write.source if write.kind == "link" else path
        real = real_path(changed) if changed and write.kind in ("open", "truncate", "describe", "link") else None
        return self.copy_up(changed, real, write) if changed and real else None

    def copy_up(self, stand_in: str, real: str, write: Write) -> Answer:
        if not os.path.isfile(real):
            if write.kind == "open" and not os.path.isdir(real) and not write.empties:
                return None
            raise Refusal("outside", real, errno.EACCES)
        if os.path.getsize(real) > LARGE_BYTES and not write.empties:
            if write.kind == "link":
                os.symlink(os.readlink(stand_in), write.path)
            elif write.kind != "describe":
                raise Refusal("large", real, errno.EFBIG)
            return DONE
        descriptor, copy = tempfile.mkstemp(dir=self.spec.folder)
        os.close(descriptor)
        (shutil.copymode if write.empties else shutil.copy2)(real, copy)
        os.chmod(copy, os.stat(copy).st_mode | (stat.S_IWUSR if os.access(real, os.W_OK) else 0))
        os.rename(copy, stand_in)
        return None


def entries(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(itertools.islice(found, most))
    except OSError:
        return []
