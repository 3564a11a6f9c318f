"""What src/trial/guard/warden.ts asks for, and the events that go back to it."""

from __future__ import annotations

import json
import os
from types import SimpleNamespace

# A file above this size is never copied.
LARGE_BYTES = 128 * 2**20


class Spec(SimpleNamespace):
    mode: str  # overlay, landlock or none
    supervised: bool
    command: list[str]
    cwd: str
    env: dict[str, str]
    plan: str  # A file that stays locked for as long as the guard lives.
    folder: str  # The run's own. The guard keeps its layers here.
    doors: list[str]  # Folders that the command really writes.
    live: list[str]  # Folders that it reads while warpsight writes them.
    shadowed: list[str]  # Variables that name a folder which the command may write in the shadow.
    network: str  # open, isolated (a namespace) or filtered
    peers: list[str]  # Addresses of the job's other nodes.
    addresses: list[str]  # This machine's.
    hostnames: list[str]
    probe: str
    startedS: float
    join: int | None  # A process in the guard that another task of this node has set up.


def tell(event: str, **facts: object) -> None:
    line = (json.dumps({"event": event, **facts}) + "\n").encode()
    while line:
        line = line[os.write(1, line) :]


def is_within(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def write(path: str, text: str, mode: str = "w") -> None:
    with open(path, mode + "b") as file:
        file.write(os.fsencode(text))
