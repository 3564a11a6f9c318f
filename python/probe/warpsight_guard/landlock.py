"""Has the kernel refuse every write outside some folders, with no privileges and no namespace."""

from __future__ import annotations

import os
import struct

from .linux import call

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PATH_BENEATH = 1
WRITE_FILE, REMOVE_AND_MAKE, REFER, TRUNCATE = 1 << 1, 0b111111111 << 4, 1 << 13, 1 << 14
SCOPE_SIGNAL = 1 << 1


def version() -> int:
    return call("syscall", CREATE_RULESET, None, 0, 1)


def restrict(folders: list[str]) -> None:
    """Devices and /proc may be written too, but nothing there made or removed."""
    known = version()
    on_files = WRITE_FILE | (TRUNCATE if known >= 3 else 0)
    everything = on_files | REMOVE_AND_MAKE | (REFER if known >= 2 else 0)
    # A wrapper's `pkill python` must not end the user's other work.
    handled = struct.pack("QQQ", everything, 0, SCOPE_SIGNAL if known >= 6 else 0)
    ruleset = call("syscall", CREATE_RULESET, handled, len(handled), 0)
    for folder, rights in [("/dev", on_files), ("/proc", on_files), *((each, everything) for each in folders)]:
        if os.path.isdir(folder):
            descriptor = os.open(folder, os.O_PATH)
            call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    call("syscall", RESTRICT_SELF, ruleset, 0)
