"""Keeps a run from reaching any server but its own: by a namespace with only loopback, or else call by call."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import ipaddress
import os
import re
import socket
import struct

from .overlay import pin
from .spec import Spec, is_within, read, write
from .writes import Files, Refusal

SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, IFF_UP = 0x8914, 0x8916, 0x891C, 1
DNS_PORT = 53
LISTENING, UNCONNECTED = "0A", "07"
# Servers on this machine that only answer questions about users and hosts, or that serve the GPU.
SERVICES = (
    *("/run/nscd", "/run/nslcd", "/var/lib/sss/pipes", "/run/systemd/userdb", "/run/systemd/resolve"),
    *("/run/nvidia-persistenced", "/run/nvidia-fabricmanager", "/tmp/nvidia-mps"),
)
# These would run a program outside the guard, so they stay closed even where the network is open.
STARTS_PROGRAMS = re.compile(r"/tmux-|/screen/|docker|podman|containerd|/bus$|/dbus/|/systemd/private")


def set_up_namespace(spec: Spec, root: str) -> None:
    """Ranks find each other by this machine's name or address, so both lead to loopback."""

    def address(text: str) -> bytes:
        return struct.pack("H2x4s16x", socket.AF_INET, socket.inet_aton(text))

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        for index, text in enumerate(each for each in spec.addresses if "." in each and each[:4] != "127."):
            alias = struct.pack("16s", f"lo:{index}".encode())
            fcntl.ioctl(control, SIOCSIFADDR, alias + address(text))
            fcntl.ioctl(control, SIOCSIFNETMASK, alias + address("255.255.255.255"))
    if os.path.exists("/etc/hosts"):
        write(f"{spec.folder}/hosts", f"127.0.0.1 localhost {' '.join(spec.hostnames)}\n{read('/etc/hosts')}")
        pin(f"{spec.folder}/hosts", root + os.path.realpath("/etc/hosts"))


class Network:
    def __init__(self, spec: Spec, files: Files) -> None:
        self.spec, self.files = spec, files
        self.services = [*SERVICES, spec.env.get("CUDA_MPS_PIPE_DIRECTORY") or SERVICES[-1]]
        self.listeners = f"{spec.doors[0]}/listeners"
        write(self.listeners, "", "a")

    def listens(self, process: int, descriptor: int) -> None:
        if self.spec.network == "filtered":
            write(self.listeners, f"{os.stat(f'/proc/{process}/fd/{descriptor}').st_ino}\n", "a")

    def connects(self, process: int, address: bytes) -> None:
        """Raises where the connection may not be made."""
        family = struct.unpack_from("H", address.ljust(2, b"\0"))[0]
        if family == socket.AF_UNIX and address[2:3].strip(b"\0"):
            name = os.fsdecode(address[2:].partition(b"\0")[0])
            self.connects_locally(self.files.resolve(os.path.join("/proc/self/cwd", name), True, process))
        elif family in (socket.AF_INET, socket.AF_INET6) and self.spec.network != "open":
            address = address.ljust(24, b"\0")
            host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
            host, port = getattr(host, "ipv4_mapped", None) or host, struct.unpack_from("!H", address, 2)[0]
            is_here = host.is_loopback or host.is_unspecified or str(host) in self.spec.addresses
            if not self.may_connect(str(host), port, is_here):
                # The C library connects without sending, only to learn which of a name's addresses has a route.
                if port in (0, 0xFFFF):
                    raise OSError(errno.ENETUNREACH, "no route")
                what = "a name server" if port == DNS_PORT else f"{host}, port {port}"
                raise Refusal("network", what, errno.ECONNREFUSED if is_here else errno.ENETUNREACH)

    def connects_locally(self, path: str) -> None:
        if self.files.is_users_socket(path):
            if not is_within(path, *self.services) and (self.spec.network != "open" or STARTS_PROGRAMS.search(path)):
                raise Refusal("socket", path, errno.ECONNREFUSED)
            self.files.reach(path)

    def may_connect(self, host: str, port: int, is_here: bool) -> bool:
        if self.spec.network == "isolated":
            return is_here and port != DNS_PORT
        if port == DNS_PORT or host in self.spec.peers or (is_here and "127.0.0.1" in self.spec.peers):
            return True
        if not is_here:
            return False
        servers = sockets_on(port, "tcp", LISTENING) or sockets_on(port, "udp", UNCONNECTED)
        return set(servers) <= set(read(self.listeners).split())


def sockets_on(port: int, protocol: str, state: str) -> list[str]:
    """Their inodes."""
    rows = []
    for table in (protocol, f"{protocol}6"):
        with contextlib.suppress(FileNotFoundError):
            rows += [line.split() for line in read(f"/proc/net/{table}").splitlines()[1:]]
    return [row[9] for row in rows if row[3] == state and row[1].endswith(f":{port:04X}")]
