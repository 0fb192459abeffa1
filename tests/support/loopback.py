"""Gives a process a network that has only loopback.

torchrun's store listens on every interface, whatever address it is given, and asks no password.

usage: loopback.py COMMAND...
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
REFUSED = "torchrun needs a network namespace to stay on loopback, and this machine grants none"


def unshare(as_user: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(CLONE_NEWNET | (CLONE_NEWUSER if as_user else 0)) != 0:
        raise PermissionError(REFUSED)
    if as_user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def can_unshare(as_user: bool) -> bool:
    """A child tries, since a namespace that turns out to be useless cannot be left."""
    if (child := os.fork()) == 0:
        try:
            unshare(as_user)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def enter() -> bool:
    """For this process, which must have one thread, and its children. False if it is refused."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return True
    for as_user in (False, True):
        if can_unshare(as_user):
            unshare(as_user)
            return True
    return False


if __name__ == "__main__":
    if not enter():
        sys.exit(REFUSED)
    os.execvp(sys.argv[1], sys.argv[1:])
