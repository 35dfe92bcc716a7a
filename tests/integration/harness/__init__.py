"""What the tests drive the real programs with."""

import os
import re
import time
from pathlib import Path

ARCH = os.uname().machine
PAGE = os.sysconf("SC_PAGESIZE")


def on_this(**choices):
    """The value for this architecture."""
    return choices[ARCH]


ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"
WICK = BUILD / "wick"
VMM = BUILD / "wick-vmm"
KERNEL = BUILD / on_this(x86_64="guest/vmlinux", aarch64="guest/Image")
INITRD = BUILD / "guest/initrd"
IMAGE = BUILD / "tests/probe.ext4"

# Every wait is for an event. This limit only turns a hang into a failure.
SLOWNESS = 4 if os.environ.get("WICK_EMULATED_HOST") else 1
TIMEOUT = 30 * SLOWNESS


def wait_for(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def examples(page, kind="sh"):
    """The code blocks of a page of the manual."""
    return re.findall(rf"```{kind}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def receive_exactly(connection, count):
    data = bytearray()
    while len(data) < count:
        piece = connection.recv(count - len(data))
        if not piece:
            raise ConnectionResetError("the peer closed the connection")
        data += piece
    return bytes(data)


def receive_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))
