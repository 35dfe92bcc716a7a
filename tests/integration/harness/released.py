"""What the archives in released/ hold, for the script that makes a store's and for its tests."""

import struct
from pathlib import Path

from . import ROOT, agent, receive_exactly
from .trees import FalseAgent

ARCHIVES = ROOT / "tests/integration/released"
# A workspace and its journal name their folder, so an archive is always unpacked here.
PLACE = Path("/scratch/released")

SENT = {"edited": "0", "gone": "0", "deep/kept": "0", "link": "-> edited"}
SYNCED = {"edited": "1", "added": "2", "deep/kept": "0", "link": "-> edited"}
REVIEWED = SYNCED | {"added": "3", "deep/new": "4"}

FILL_VOLUME = """cd /d; echo text >file; mkfifo pipe; ln -s file link; mkdir -m 700 folder
    chown -h 7:8 *; chmod 400 file"""
LIST_VOLUME = "cd /d; stat -c '%n %u:%g %a %F' *; cat link"
FILLED_VOLUME = """file 7:8 400 regular file
folder 7:8 700 directory
link 7:8 777 symbolic link
pipe 7:8 644 fifo
text"""

# The image has no program, which keeps it small, so each guest is lent one in its memory.
BUSYBOX = "/dev/shm/busybox"
FETCH = "wget -qO- --no-check-certificate https://api.test"


def run_busybox(sandbox, script, *options):
    sandbox.wick.output("cp", "/bin/busybox", f"{sandbox.id}:{BUSYBOX}")
    return sandbox.wick("exec", *options, sandbox.id, BUSYBOX, "sh", "-c", script)


def split_messages(data):
    while data:
        kind, length = struct.unpack_from("<II", data)
        yield kind, data[: 8 + length]
        data = data[8 + length :]


class Playback(FalseAgent):
    """Says what an agent once said, but for acknowledgements, which depend on timing."""

    def _serve(self):
        while True:
            with self.listener.accept()[0] as host:
                receive_exactly(host, len("CONNECT 52\n"))
                said = [data for kind, data in split_messages(self.output) if kind != agent.ACK]
                host.sendall(b"OK 1\n" + b"".join(said))
                while host.recv(65536):
                    pass
