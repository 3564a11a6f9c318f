"""Gets the probe into every Python of a run, and notices one that it could not get into."""

from __future__ import annotations

import contextlib
import os
import re
import struct

from .spec import Spec, read, tell

# A variable of spaces, in which a starting Python's new PYTHONPATH is written.
ROOM = b"WARPSIGHT_ROOM="
PYTHONPATH = b"PYTHONPATH="
# Each has a server start the work, beyond the guard's reach.
DELEGATES = {"srun", "sbatch", "salloc", "pdsh", "qsub", "bsub"}
DELEGATING_COMMANDS = {"docker": {"run", "exec", "compose", "start"}, "kubectl": {"run", "exec", "apply", "create"}}
# Among /proc/PID/stat's fields that follow the name.
START_OF_STACK = 25
WORD = struct.Struct("P")


def arguments(process: int) -> list[str]:
    return read(f"/proc/{process}/cmdline").split("\0")[:-1]


def program_started(spec: Spec, process: int) -> None:
    name = os.path.basename(os.readlink(f"/proc/{process}/exe"))
    if re.match(r"python|pypy|platform-python", name):
        put_probe_on_path(os.fsencode(spec.probe), process)
        command = arguments(process)
        if any(re.search("torchrun|torch.distributed|accelerate|deepspeed", word) for word in command[:3]):
            tell("launcher", command=command)
    elif name in DELEGATES or DELEGATING_COMMANDS.get(name, set()) & set(arguments(process)):
        os.kill(process, 9)
        tell("delegated", program=name)


def put_probe_on_path(probe: bytes, process: int) -> None:
    """A wrapper may have replaced PYTHONPATH. Python has not read it yet, so its environment is changed in place.

    The stack begins with the number of arguments, pointers to those, a null, and pointers to the variables.
    """
    with open(f"/proc/{process}/environ", "rb") as file:
        variables = file.read().split(b"\0")[:-1]
    room, path = (next((i for i, v in enumerate(variables) if v.startswith(n)), None) for n in (ROOM, PYTHONPATH))
    theirs = b"" if path is None else variables[path][len(PYTHONPATH) :]
    if room is None or theirs.split(b":")[0] == probe:
        return
    wanted = PYTHONPATH + b":".join(filter(None, (probe, theirs)))
    if len(ROOM + wanted) >= len(variables[room]):
        return
    stack = int(read(f"/proc/{process}/stat").rpartition(")")[2].split()[START_OF_STACK])
    with open(f"/proc/{process}/mem", "r+b", buffering=0) as memory:

        def word_at(address: int) -> int:
            return int(WORD.unpack(os.pread(memory.fileno(), WORD.size, address))[0])

        pointers = stack + WORD.size * (word_at(stack) + 2)
        room_at = word_at(pointers + WORD.size * room)
        if os.pread(memory.fileno(), len(ROOM), room_at) == ROOM:
            # The room keeps its length, for the programs that this one starts.
            wanted_at = room_at + len(variables[room]) - len(wanted)
            os.pwrite(memory.fileno(), wanted, wanted_at)
            os.pwrite(memory.fileno(), WORD.pack(wanted_at), pointers + WORD.size * (room if path is None else path))


def with_pytorch(processes: list[int]) -> dict[int, bool]:
    """Those that have loaded PyTorch, and whether each has the probe, which maps the run's plan into its memory."""
    found = {}
    for process in processes:
        with contextlib.suppress(OSError):
            maps = read(f"/proc/{process}/maps")
            if "libtorch_python" in maps:
                found[process] = "/warpsight-plan.json" in maps
    return found


def obstacle(process: int) -> str:
    """What kept the probe out."""
    with contextlib.suppress(OSError):
        for word in arguments(process)[1:]:
            if not word.startswith("-"):
                break
            flag = re.match(r"-[bBdOPqsuvx]*([IES])", word)
            if flag:
                return f"python -{flag[1]}"
        if "WARPSIGHT_PLAN=" not in read(f"/proc/{process}/environ"):
            return "an emptied environment"
    return "a PYTHONPATH of its own"
