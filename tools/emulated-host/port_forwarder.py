"""Accept calls on a loopback port, and pass them to QEMU's one at a time.

QEMU listens with a backlog of one, so of two handshakes at once, one can be reset.

    port_forwarder.py PORT QEMU_ADDRESS READY_FILE
"""

import contextlib
import signal
import socket
import subprocess
import sys
from pathlib import Path


def serve(listener: socket.socket, inner: tuple[str, int]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        caller = listener.accept()[0]
        with caller, contextlib.suppress(ConnectionError), socket.create_connection(inner) as qemu:
            for end in (caller, qemu):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fds = [caller.fileno(), qemu.fileno()]
            ends = [f"FD:{fd},shut-down" for fd in fds]
            subprocess.Popen(["socat", "-lf/dev/null", "-t600", *ends], pass_fds=fds)


def main(port: int, address: str, ready: Path) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        sys.exit(f"kvm-host: publish port {port}: {error.strerror}; choose another")
    ready.touch()
    serve(listener, (address, port))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
