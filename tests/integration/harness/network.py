"""A network namespace with one TAP device in it, and no route onward."""

import socket
import subprocess
import sys

from . import TIMEOUT

HOST, GUEST = "192.0.2.1", "192.0.2.2"

# Makes a TCP socket in the namespace for each byte that it is sent.
SOCKET_MAKER = """
import socket
pair = socket.socket(fileno=0)
while pair.recv(1):
    with socket.socket() as made:
        socket.send_fds(pair, [b"."], [made.fileno()])
"""


class Network:
    def __init__(self):
        self._pair, theirs = socket.socketpair()
        self._pair.settimeout(TIMEOUT)
        with theirs:
            command = ["unshare", "-rn", sys.executable, "-S", "-c", SOCKET_MAKER]
            self._holder = subprocess.Popen(command, stdin=theirs)
        self.socket().close()
        self.path = f"/proc/{self._holder.pid}/ns/net"
        self.prefix = ["nsenter", "-t", str(self._holder.pid), "-U", "-n", "--preserve-credentials"]
        self.ip("tuntap add tap0 mode tap", f"address add {HOST}/24 dev tap0", "link set tap0 up")

    def ip(self, *commands):
        command = [*self.prefix, "/bin/ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands), text=True, check=True)

    def socket(self):
        self._pair.send(b".")
        made = socket.socket(fileno=socket.recv_fds(self._pair, 1, 1)[1][0])
        made.settimeout(TIMEOUT)
        return made

    def listen(self, port):
        listener = self.socket()
        listener.bind((HOST, port))
        listener.listen()
        return listener

    def close(self):
        self._pair.close()
        self._holder.wait()
