"""Takes the place of a sandbox's guest, and sends its wick-fs whatever a replaced kernel could."""

import ctypes
import itertools
import os
import signal
import socket
import struct
from pathlib import Path

from . import TIMEOUT, receive_exactly
from .wick import children

LOOKUP, SETATTR, SYMLINK, MKNOD, MKDIR, UNLINK, RENAME, LINK = 1, 4, 6, 8, 9, 10, 12, 13
OPEN, READ, WRITE, CREATE = 14, 15, 16, 35
FRAME, HEADER, REPLY = struct.Struct("<4I"), struct.Struct("<IIQQ16x"), struct.Struct("<IiQ")
PIDFD_GETFD = 438


def monitor_of(keeper):
    """Older kernels name the process after a descriptor."""
    programs = {Path(f"/proc/{pid}/exe").readlink().name: pid for pid in children(keeper)}
    return programs["wick-vmm"]


def peer_of(connection):
    return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def take_device_socket(monitor):
    """The monitor's other stream socket from its keeper is that of its API, on descriptor 3."""
    pidfd = os.pidfd_open(monitor)
    links = [link for link in Path(f"/proc/{monitor}/fd").iterdir() if int(link.name) > 3]
    for link in (link for link in links if os.readlink(link).startswith("socket:")):
        copy = socket.socket(
            fileno=ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd, int(link.name), 0)
        )
        if copy.type == socket.SOCK_STREAM and not copy.getsockname() and peer_of(copy):
            os.close(pidfd)
            return copy
        copy.close()
    raise AssertionError("the monitor has no file server")


class FalseKernel:
    def __init__(self, sandbox):
        self.monitor = monitor_of(sandbox.keeper)
        os.kill(self.monitor, signal.SIGSTOP)
        self.socket, self.uniques = take_device_socket(self.monitor), itertools.count(1 << 40)
        self.socket.settimeout(TIMEOUT)

    def close(self):
        self.socket.close()
        os.kill(self.monitor, signal.SIGCONT)

    def call(self, opcode, node, fixed=b"", *names):
        """Raises OSError for an error."""
        body = fixed + b"".join(os.fsencode(name) + b"\0" for name in names)
        request = HEADER.pack(HEADER.size + len(body), opcode, next(self.uniques), node) + body
        self.socket.sendall(FRAME.pack(1 << 20, len(request), 0, 8192) + request)
        tag = None
        while tag != 1 << 20:  # the real guest's agent may get a reply too
            tag, size, _, _ = FRAME.unpack(receive_exactly(self.socket, FRAME.size))
            reply = receive_exactly(self.socket, size)
        if error := -REPLY.unpack_from(reply)[1]:
            raise OSError(error, os.strerror(error))
        return reply[REPLY.size :]

    def entry(self, opcode, node, fixed, *names):
        return struct.unpack_from("<Q", self.call(opcode, node, fixed, *names))[0]

    def find(self, *names, node=1):
        for name in names:
            node = self.entry(LOOKUP, node, b"", name)
        return node

    def open(self, node, flags):
        try:
            self.call(OPEN, node, struct.pack("<II", flags, 0))
        except OSError:  # the first try may only ask for a second
            self.call(OPEN, node, struct.pack("<II", flags, 0))

    def read(self, node):
        self.open(node, os.O_RDONLY)
        return self.call(READ, node, struct.pack("<QQI20x", 1, 0, 4096))

    def write(self, node, flags=os.O_WRONLY):
        self.open(node, flags)
        self.call(WRITE, node, struct.pack("<QQI20x", 1, 0, 7) + b"planted")

    def create(self, parent, name, mode=0o644):
        return self.entry(CREATE, parent, struct.pack("<IIQ", os.O_WRONLY, mode, 0), name)

    def chmod(self, node, mode):
        self.call(SETATTR, node, struct.pack("<I64xI16x", 1, mode))

    def rename(self, parent, name, new_parent, new_name):
        self.call(RENAME, parent, struct.pack("<Q", new_parent), name, new_name)
